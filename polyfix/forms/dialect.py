"""All that the rewriter is told of a target: the forms that it cannot take, and what it can do instead."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from polyfix.facts import NodeView, Unknown
from polyfix.forms.form import ANY, Finding, Form, Test
from polyfix.forms.operators import missing_operator


@dataclass(frozen=True, eq=False)
class Limit:
    """A form that the target refuses or, with `misread`, builds and computes wrongly. A blocker has its name.

    `operators` says for each operator whether the limit holds there. Its entry for `ANY` serves all the others.
    `error` is the compiler's own text, which users search for.
    """

    name: str
    form: Form
    test: Test
    cause: str
    operators: Mapping[str, bool]
    error: str = ""
    advice: str = ""
    misread: bool = False

    def covers(self, operator: str) -> bool:
        return self.operators.get(operator, self.operators.get(ANY, False))


@dataclass(frozen=True)
class Refusal:
    limit: Limit
    finding: Finding


# The domain of a local function that only calls a plugin. It stands in for a later function of the same name, on a
# compiler that tells functions apart by name alone. No node calls it, and only that compiler can run it.
STAND_IN_DOMAIN = "polyfix.stand_in"


class Plugins:
    """The plugins that a run has loaded. This class is for a target that has no such thing."""

    exist = False
    replace_functions = False  # whether the compiler takes a plugin over a local function of the same name
    take_shapes = False  # whether an input's values can decide the shape of a plugin's output

    def serves(self, node: ir.Node, model: ir.Model) -> bool:
        return False

    def why_not(self, node: ir.Node) -> str:
        """For a node that only a plugin could serve and none does. Empty for other nodes."""
        return ""

    def other_advice(self, node: ir.Node) -> str:
        """For a missing operator that a plugin of its name could not serve: what to do instead. Else empty."""
        return ""

    def why_not_loaded(self, name: str) -> str:
        """How to get this plugin of polyfix's own. Empty if it is loaded."""
        return "the target takes no plugins"


class Dialect:
    """The attributes have the values of a compiler that lacks nothing. A target overrides those in which it differs."""

    # The opsets that its parser was written for.
    opsets: range = range(7, onnx.defs.onnx_opset_version() + 1)
    # Types that it cannot have as they are: DOUBLE, BFLOAT16, INT64, INT4, or INT8 outside quantization.
    absent_types: frozenset[ir.DataType] = frozenset()
    # Integer types that it computes in 32 bits, or in fewer.
    short_integers: frozenset[ir.DataType] = frozenset()
    # Operators that compute integers as FLOAT, which is exact only up to 16,777,216.
    integers_as_floats: frozenset[str] = frozenset()
    # Whether an integer that overflows stops at the end of its range, and does not wrap around.
    saturates_integers = False
    # Whether it computes FLOAT in FP16, with no infinity.
    computes_in_fp16 = False
    # Whether it has fast kernels for activations that are far less accurate than its floats.
    has_coarse_kernels = False
    # Whether it runs an operator in integers only if each of its float tensors is quantized.
    needs_whole_units = False
    # Whether a Slice can end at a position that was computed from the data. Where it cannot, NonZero makes the size.
    slices_by_data = True
    # Whether it has Loop.
    has_loops = True

    def __init__(self, limits: Iterable[Limit]) -> None:
        self.limits = list(limits)
        self.plugins = Plugins()
        self._by_operator: dict[str, list[Limit]] = {}

    @property
    def is_simulated(self) -> bool:
        """Whether its check runs the model here, and so measures its kernels."""
        return False

    def has_limit(self, form: Form) -> bool:
        return any(limit.form is form for limit in self.limits)

    def fp16_obstacle(self, node: NodeView, reads_half_input: bool) -> str | None:
        """Why `--fp16` must leave this node in FP32, although no limit speaks of it.

        `reads_half_input` says that its first operand is an input of the model that becomes FP16.
        """
        return None

    def refusals(self, node: NodeView, *, on_profile: bool = False) -> list[Refusal]:
        """The limits that the node is over. With `on_profile`, only those whose forms see the profile are asked."""
        if (limits := self._by_operator.get(node.operator)) is None:
            limits = self._by_operator[node.operator] = [each for each in self.limits if each.covers(node.operator)]
        found, types = [], {fact.dtype for fact in (*node.inputs, *node.outputs) if fact is not None} | {None}
        for limit in limits:
            if limit.form.dtype not in types:
                continue
            try:
                answer = (limit.form.sees_profile or not on_profile) and limit.test(node)
            except Unknown:  # what cannot be proven to be over a limit is left to the compiler
                continue
            if answer and not self._has_plugin_for(node, limit):
                finding = answer if isinstance(answer, Finding) else Finding(answer if isinstance(answer, str) else "")
                found.append(Refusal(limit, finding))
        return found

    def _has_plugin_for(self, node: NodeView, limit: Limit) -> bool:
        """An operator outside the standard is not missing if a plugin serves it, so no rule takes its kernel away."""
        is_foreign = bool(node.node.domain) or node.signature is None
        return limit.form is missing_operator and is_foreign and self.plugins.serves(node.node, node.facts.model)
