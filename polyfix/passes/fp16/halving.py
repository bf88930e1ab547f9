"""Makes the copy of a model in which the chosen units are FP16."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.copy import Copy
from polyfix.passes.fp16.patterns import release
from polyfix.passes.fp16.units import FLOAT, HALF, KEPT_KEY, Layout, Read, Unit, Why, reads_any_type
from polyfix.rules.constants import MAX_FOLDED_ELEMENTS


def converted(layout: Layout, half: Set[Unit], kept: Mapping[Unit, Why]) -> ir.Model:
    copy = Copy(layout.model)
    narrowed = {value for unit in half for value in unit.writes}
    for unit in layout.units:
        node = copy[unit.node]
        if unit not in half:
            node.metadata_props.setdefault(KEPT_KEY, kept[unit].reason.value)
        elif unit.operator == "Cast" and unit.writes:
            node.attributes.add(ir.AttrInt64("to", HALF))
        elif unit.operator == "ConstantOfShape":
            fill = unit.view.attr("value", ir.tensor(np.zeros(1, np.float32)))
            node.attributes.add(ir.AttrTensor("value", _halved(fill)))
    for value in narrowed:
        _declare_half(copy[value])
    for value, reads in layout.reads.items():
        typed = [read for read in reads if not reads_any_type(read)]
        as_half = [read for read in typed if layout.owner.get(read) in half]
        as_float = [read for read in typed if layout.owner.get(read) not in half]
        tensor = layout.constants.get(value)
        if value in narrowed:
            if as_float:
                _redirect(copy, as_float, copy.cast(copy[value], FLOAT))
        elif as_half and tensor is not None and all(_takes_half(layout, half, read) for read in reads):
            _store_half(copy[value], tensor)
        elif as_half and tensor is not None and tensor.size <= MAX_FOLDED_ELEMENTS:
            _redirect(copy, as_half, copy.constant(f"{value.name}/fp16", _halved(tensor), beside=copy[value]))
        elif as_half:
            _redirect(copy, as_half, copy.cast(copy[value], HALF))
    _drop_idle_casts(layout, copy, narrowed)
    return copy.model


def _takes_half(layout: Layout, half: Set[Unit], read: Read) -> bool:
    return layout.owner[read] in half if read in layout.owner else reads_any_type(read)


def _halved(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """It is converted when it is written, and not kept."""

    def compute() -> ir.TensorProtocol:
        array = tensor.numpy().astype(np.float16)
        release(tensor)
        return ir.Tensor(array)

    return ir.LazyTensor(compute, HALF, ir.Shape(tensor.shape.numpy()), name=tensor.name)


def _declare_half(value: ir.Value) -> None:
    if value.type is not None:
        value.type = ir.TensorType(HALF)


def _store_half(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    _declare_half(value)
    if (node := value.producer()) is None:
        value.const_value = _halved(tensor)
    else:
        value.const_value = None
        node.attributes.clear()
        node.attributes.add(ir.AttrTensor("value", _halved(tensor)))


def _redirect(copy: Copy, reads: list[Read], new: ir.Value) -> None:
    for read in reads:
        reader: Any = copy[read.reader]
        if isinstance(reader, ir.Node):
            reader.replace_input_with(read.position, new)
            continue
        old = reader.outputs[read.position]
        reader.outputs[read.position] = new
        if reader is copy.model.graph and old is not new and not old.is_graph_output():  # the port keeps its name
            old.name, new.name = copy.value_names.claim(f"{old.name}/fp16"), old.name
            new.type = ir.TensorType(FLOAT, denotation=old.type.denotation if old.type else None)
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)


def _drop_idle_casts(layout: Layout, copy: Copy, narrowed: Set[ir.Value]) -> None:
    """The model's own casts that now go from FP16 to FP16."""
    for node in graphs.walk(layout.model.graph):
        if graphs.operator(node) == "Cast" and node.inputs[0] in narrowed:
            cast = copy[node]
            if cast.attributes["to"].value == HALF and not cast.outputs[0].is_graph_output():
                cast.outputs[0].replace_all_uses_with(cast.inputs[0])
                cast.graph.remove(cast, safe=True)
