"""Values that are the same in every run."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts.evaluate import MAX_EVALUATED_ELEMENTS
from polyfix.forms.form import ANY
from polyfix.forms.initializers import computed_inputs, computed_setting, run_time_setting

MAX_FOLDED_ELEMENTS = 1024
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


@rule(ANY, tidying=True)
def fold_constants(op: Site) -> list[Tensor] | None:
    """Replaces a node by its result where that is provable, as in Shape/Gather/Concat chains over static dimensions.

    Results of over 1,024 elements are left to the compiler. Random operators and Q/DQ nodes are never folded.
    """
    facts = op.view.outputs
    if not all(fact.is_constant and fact.largest_size <= MAX_FOLDED_ELEMENTS for fact in facts):
        return None
    is_byte_cast = op.view.operator == "Cast" and facts[0].dtype in _BYTES  # TensorRT cannot output such a constant
    is_named_constant = (op.view.operator == "Identity" or is_byte_cast) and op.node.outputs[0].is_graph_output()
    if op.view.operator == "Constant" or is_named_constant or any(fact.value is None for fact in facts):
        return None
    return [op.const(fact.value) for fact in facts]


@rule(ANY, cures=[computed_setting, run_time_setting])
def make_initializer(op: Site) -> list[Tensor]:
    """Stores an input that must be an initializer, where its value is provable. At most 4,194,304 elements."""
    values = {}
    for name in computed_inputs(op.view):
        tensor = op.tensor(op.view.input_value(name))
        op.require(tensor.constant.size <= MAX_EVALUATED_ELEMENTS, f"`{name}` is too large to store")
        values[name] = op.const(tensor.constant)
    return op.same(**values)
