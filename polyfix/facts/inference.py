"""The facts of a whole model, learned node by node in the order of execution."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from polyfix.facts import control_flow, symbolic
from polyfix.facts.evaluate import with_values
from polyfix.facts.fact import Fact, Unknown, declared_type
from polyfix.facts.operators import (  # noqa: F401 - they fill TRANSFERS
    contraction,
    contrib,
    elementwise,
    foreign,
    layout,
    ml,
    quantized,
    selection,
    spatial,
)
from polyfix.facts.standard import StandardInference
from polyfix.facts.transfer import TRANSFERS
from polyfix.facts.view import Facts, NodeView
from polyfix.ir import graphs
from polyfix.ir.profile import Bounds

# A branch that never runs may hold shapes that do not fit its operators. Nothing is known of those.
_CONTRADICTIONS = (Unknown, ArithmeticError, IndexError, ValueError)


class Inference(Facts):
    """The facts of a model. With `bounds`, they are proven only within those.

    Dimension names and `value_info` shapes are claims, and are not believed: each dynamic dimension
    of an input is an unknown of its own, and may be 0.
    """

    def __init__(
        self,
        model: ir.Model,
        bounds: Mapping[str, Bounds] | None = None,
        spans: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        inputs = {value: _of_input(value, (bounds or {}).get(value.name or "")) for value in model.graph.inputs}
        super().__init__(model, inputs, spans or {})
        self.bounds_are_reached = bool(bounds) and all(each.is_reached for each in (bounds or {}).values())
        self._standard = StandardInference(self.opsets)

    def learn(self, view: NodeView, visit: Callable[[ir.Graph], None] | None = None) -> None:
        node = view.node
        if bodies := graphs.bodies(node):
            results = self._across(view, bodies, visit or self.learn_all)
        elif node.domain and (function := self.model.functions.get(node.op_identifier())):
            nodes, outputs = graphs.instantiate(function, node)
            self.learn_all(nodes)
            results = [Fact() if value is None else self[value] for value in outputs]
            graphs.detach(nodes)
        else:
            results = self.predict(view)
        for index, value in enumerate(node.outputs):
            fact = results[index] if index < len(results) else Fact()
            if fact.dtype is None and fact.container is None and value.type is not None:
                fact = Fact(value.dtype, fact.shape) if isinstance(value.type, ir.TensorType) else declared_type(value)
            self._known[value] = fact

    def predict(self, view: NodeView) -> list[Fact]:
        transfer = TRANSFERS.get(view.operator) or TRANSFERS.get(graphs.in_any_domain(view.operator))
        if transfer is None:
            results = self._standard(view, shapes=True)
        else:
            try:
                found = transfer(view)
                results = [found] if isinstance(found, Fact) else list(found[: len(view.node.outputs)])
            except _CONTRADICTIONS:
                results = self._standard(view, shapes=False)
        return with_values(view, results)

    def _across(self, view: NodeView, bodies: Sequence[ir.Graph], visit: Callable[[ir.Graph], None]) -> list[Fact]:
        entered = symbolic.mark()
        try:
            control_flow.enter(view)
        except _CONTRADICTIONS:
            self._known.update((value, declared_type(value)) for body in bodies for value in body.inputs)
        for body in bodies:
            visit(body)
        try:
            return control_flow.leave(view, entered)
        except _CONTRADICTIONS:
            return []


def _of_input(value: ir.Value, bounds: Bounds | None) -> Fact:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return declared_type(value)
    if bounds is not None and bounds.of_content:
        elements = np.array(list(map(symbolic.opaque, bounds.lo, bounds.hi)), dtype=object)
        return Fact.of_elements(value.dtype, elements.reshape(value.shape.numpy()))
    dims: list[symbolic.Dim] = []
    for axis, dim in enumerate(value.shape):
        if isinstance(dim, int) and dim >= 0:
            dims.append(dim)
        else:
            name = (isinstance(dim, ir.SymbolicDim) and dim.value) or f"{value.name}[{axis}]"
            ends = () if bounds is None else (bounds.lo[axis], bounds.hi[axis])
            dims.append(symbolic.input_dim(value, axis, name, *ends))
    return Fact(value.dtype, dims)
