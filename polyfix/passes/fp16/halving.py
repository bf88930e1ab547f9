"""Makes the copy of a model in which the chosen units are FP16."""

from __future__ import annotations

from collections.abc import Mapping, Set

import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.copy import Copy
from polyfix.ir.editor import as_type, home
from polyfix.passes.fp16.units import FLOAT, HALF, KEPT_KEY, Layout, Read, Unit, Why, reads_any_type
from polyfix.rules.constants import MAX_FOLDED_ELEMENTS


def converted(layout: Layout, half: Set[Unit], kept: Mapping[Unit, Why]) -> ir.Model:
    copy = Copy(layout.model, "convert-to-fp16")
    narrowed = {value for unit in half for value in unit.writes} | layout.half_inputs
    for unit in layout.units:
        if unit not in half:
            copy[unit.node].metadata_props.setdefault(KEPT_KEY, kept[unit].reason.value)
    for value in narrowed:
        copy.retype(copy[value], HALF)
    for value, reads in layout.reads.items():
        typed = [read for read in reads if not reads_any_type(read)]
        as_half = [read for read in typed if _takes_half(layout, half, read)]
        as_float = [read for read in typed if not _takes_half(layout, half, read)]
        tensor = layout.constants.get(value)
        if value in narrowed:
            if as_float:
                _redirect(copy, as_float, copy.cast(copy[value], FLOAT))
        elif as_half and tensor is not None and all(_takes_half(layout, half, read) for read in reads):
            copy.retype(copy[value], HALF)
        elif as_half and tensor is not None and tensor.size <= MAX_FOLDED_ELEMENTS:
            _redirect(copy, as_half, _stored_beside(copy, copy[value], as_type(tensor, HALF)))
        elif as_half:
            _redirect(copy, as_half, copy.cast(copy[value], HALF))
    _drop_idle_casts(layout, copy, narrowed)
    return copy.model


def _takes_half(layout: Layout, half: Set[Unit], read: Read) -> bool:
    return layout.owner[read] in half if read in layout.owner else reads_any_type(read) or layout.is_half_output(read)


def _stored_beside(copy: Copy, constant: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
    value = ir.Value(name=copy.value_names.claim(f"{constant.name}/fp16"), const_value=tensor)
    if constant.is_graph_output():
        value.type, value.shape = ir.TensorType(HALF), constant.shape
    home(constant).initializers.add(value)
    return value


def _redirect(copy: Copy, reads: list[Read], new: ir.Value) -> None:
    for read in reads:
        if isinstance(reader := copy[read.reader], ir.Node):
            reader.replace_input_with(read.position, new)
        else:
            copy.return_instead(reader.outputs[read.position], new, [read.position])


def _drop_idle_casts(layout: Layout, copy: Copy, narrowed: Set[ir.Value]) -> None:
    """The model's own casts that now go from FP16 to FP16."""
    for node in graphs.walk(layout.model.graph):
        if graphs.operator(node) == "Cast" and node.inputs[0] in narrowed:
            cast = copy[node]
            if cast.attributes["to"].value == HALF and not cast.outputs[0].is_graph_output():
                cast.outputs[0].replace_all_uses_with(cast.inputs[0])
                cast.graph.remove(cast, safe=True)
