"""The model under repair, with what every rule needs to know about the run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring.registry import Grade
from polyfix.facts import Facts
from polyfix.options import Options
from polyfix.profile import Profile
from polyfix.targets import Limits, Target
from polyfix.targets.plugins import Plugin, Plugins

CONSTANT_NAME = "polyfix/constant"
_MAX_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Change:
    """One edit by a whole-model rule: to which node or tensor, and what was done.

    `nodes` are those that now round otherwise, for a rule with a tolerance.
    """

    subject: str
    detail: str = ""
    operator: str = ""
    grade: Grade | None = None
    nodes: Sequence[ir.Node] = ()


class Workspace:
    def __init__(
        self,
        model: ir.Model,
        target: Target,
        options: Options,
        profiles: Sequence[Profile] = (),
        plugins: Iterable[Plugin] = (),
    ) -> None:
        self.model, self.target, self.options, self.profiles = model, target, options, profiles
        self.plugins = Plugins(target, plugins)
        self.last_resorts_allowed = False
        self.rewrites_exhausted = False  # only then may a node go to a plugin
        self.limits = Limits(target)
        self.facts = Facts(model)
        self._constants: dict[tuple[np.dtype, tuple[int, ...], bytes], ir.Value] = {}
        self.wanted_opset = 0  # the highest that a rule declined for, where it would have cured a refusal
        self.called_at_first = graphs.called_functions(model)
        self.count_names()

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    def count_names(self) -> None:
        """Needed again after an edit that brings in names without claiming them."""
        scopes = graphs.all_graphs(self.model)
        self.node_names = graphs.Names(node.name for graph in scopes for node in graph)
        self.value_names = graphs.value_names(scopes)

    def learn(self) -> Facts:
        """Facts for the model as it is now, those inside bodies included."""
        self.facts = Facts(self.model)
        self.facts.learn_all(self.model.graph)
        return self.facts

    def constant(self, array: np.ndarray) -> ir.Value:
        """A value that holds the array; equal small ones are shared. `adopt` makes it part of the model."""
        key = (array.dtype, array.shape, array.tobytes()) if array.nbytes <= _MAX_SHARED_BYTES else None
        if key is None or key not in self._constants:
            value = ir.Value(const_value=ir.Tensor(np.array(array, order="C")))
            if key is None:
                return value
            self._constants[key] = value
        return self._constants[key]

    def adopt(self, value: ir.Value) -> ir.Value:
        """Make a constant an initializer of the main graph, where every scope sees it."""
        if not value.is_initializer():
            value.name = self.value_names.claim(value.name or CONSTANT_NAME)
            self.model.graph.initializers.add(value)
        return value
