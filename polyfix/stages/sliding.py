"""Rewrites a decoder of static shapes so that its cache may be partly empty, and keeps its length from step to step.

The cache fills from its end: a step appends its entries, and drops as many slots from the start. To the model, the
empty slots are the padding of a prompt. That takes a mask, and positions that do not follow from the cache's length.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Tensor, Workspace
from polyfix.authoring.builder import Builder
from polyfix.errors import PolyfixError
from polyfix.facts import Fact, Facts, NodeView
from polyfix.facts.fact import declare
from polyfix.ir import graphs
from polyfix.stages.decoder import MASK, POSITIONS, Decoder

_HIDDEN = -1e4  # FP16 holds it, and its exponential is 0


class Twin:
    """Gives the fact of a tensor in a copy of the model whose cache has one slot less."""

    def __init__(self, model: ir.Model, shorter: Facts) -> None:
        pairs = zip(model.graph, shorter.model.graph, strict=True)
        self._facts = {x: shorter[y] for a, b in pairs for x, y in zip(a.outputs, b.outputs, strict=True)}

    def get(self, value: ir.Value) -> Fact | None:
        return self._facts.get(value)


def keep_length(work: Workspace, decoder: Decoder) -> None:
    """Cut the oldest slots off each cache that the model returns."""
    outputs = {value.name: value for value in work.model.graph.outputs}
    for cache in decoder.caches:
        present = outputs[cache.present]
        if not isinstance(length := work.facts[present].dims[cache.axis], int):
            raise PolyfixError(
                f"The shape of '{cache.present}' cannot be worked out for a cache of {decoder.slots} slots. If the "
                "model's positions end earlier, lower --static-cache."
            )
        if not decoder.slots <= length <= decoder.context:
            way = "Give the step's input with --override-input-shapes."
            raise PolyfixError(
                f"The cache '{cache.name}' of {decoder.slots} slots comes back with {length}, after a step of "
                f"{decoder.tokens}. "
                + (way if length > decoder.slots else "Lower --static-cache to its sliding window.")
            )
        kept, op = work.behind(present, "Identity"), Builder(work)
        declare(kept, Fact(work.facts[present].dtype, decoder.shapes[cache.name]))
        work.return_instead(present, kept)
        last = op.Slice(op.tensor(present), starts=[length - decoder.slots], ends=[length], axes=[cache.axis])
        op.replace(kept.producer(), [last])  # type: ignore[arg-type]


def add_mask(work: Workspace, decoder: Decoder, twin: Twin) -> str | None:
    """Hide the empty slots from each Softmax along the cache. Gives the name of the new input."""
    mask = None
    for view in [NodeView(node, work.facts) for node in work.model.graph if graphs.operator(node) == "Softmax"]:
        scores, shorter = view[0].shape, twin.get(view.node.outputs[0])
        if not scores or shorter is None or not shorter.shape or view.attr("axis") not in (-1, len(scores) - 1):
            continue
        if scores[-1] == decoder.context and shorter.shape[-1] == decoder.context - 1:
            mask, op = mask or _new_input(work, MASK, decoder.context), Builder(work)
            x = op.tensor(view.node.inputs[0])
            op.replace(view.node, op.redo(view, x + (1 - op.tensor(mask).cast(x.dtype)) * _HIDDEN))
    return mask.name if mask else None


def add_positions(work: Workspace, decoder: Decoder, twin: Twin) -> str | None:
    """Have a new input give the positions that the model derives from the cache's length. Gives its name.

    A model that counts its mask, or needs only distances, derives none, and gets no such input.
    """
    positions = None
    for view, index, offsets in list(_position_readers(work, decoder, twin)):
        positions = positions or _new_input(work, POSITIONS, decoder.tokens)
        op = Builder(work)
        inputs = [None if value is None else op.tensor(value) for value in view.node.inputs]
        moved = _from_positions(op, op.tensor(positions), offsets)
        if view.operator == "Slice":
            (axis,) = view.ints("axes") or [0]
            op.replace(view.node, [op.Gather(inputs[0], moved, axis=axis)])
        else:
            inputs[index] = moved
            op.replace(view.node, op.redo(view, *inputs))
    return positions.name if positions else None


def _position_readers(work: Workspace, decoder: Decoder, twin: Twin) -> Iterator[tuple[NodeView, int, np.ndarray]]:
    """Each node that turns the step's positions into numbers for the network, by a Cast or from a table.

    With it come the index of the positions among its inputs, and their offsets from the cache's length. The causal mask
    is made from the same positions, and must keep them. It differs in that it has an axis along the cache.
    """
    facts, seen = work.facts, set()
    live = (node for node in work.model.graph if not all(facts[value].is_constant for value in node.outputs))
    pending = [value for node in live for value in node.inputs]
    while pending:
        value = pending.pop()
        if value is None or (node := value.producer()) is None or node in seen or not facts[value].is_constant:
            continue
        if (shorter := twin.get(value)) is None or shorter.shape != facts[value].shape:
            continue
        seen.add(node)
        view, index = NodeView(node, facts), {"Cast": 0, "Gather": 1, "Slice": 1}.get(graphs.operator(node))
        gives_floats = (dtype := facts[value].dtype) is not None and dtype.is_floating_point()
        if index is not None and gives_floats and (offsets := _offsets(view, index, decoder, twin)) is not None:
            yield view, index, offsets
        else:
            pending += node.inputs


def _offsets(view: NodeView, index: int, decoder: Decoder, twin: Twin) -> np.ndarray | None:
    """What an input's integers are, less the cache's length, if they follow that length one to one."""
    fact, value = view.input(index), view.input_value(index)
    shorter = None if value is None else twin.get(value)
    if fact is None or shorter is None or fact.value is None or shorter.value is None or fact.value.dtype.kind != "i":
        return None
    if not np.array_equal(shorter.value, fact.value - 1):
        return None
    if view.operator != "Slice":
        return fact.value.astype(np.int64) - decoder.slots
    if fact.size != 1 or view.ints("steps") not in (None, [1]):
        return None
    (axis,) = view.ints("axes") or [0]
    rows = view.outputs[0].dims[axis]
    return fact.value.item() - decoder.slots + np.arange(rows, dtype=np.int64) if isinstance(rows, int) else None


def _from_positions(op: Builder, positions: Tensor, offsets: np.ndarray) -> Tensor:
    """The tensor that holds these offsets from the position of the step's first token."""
    tokens, least = positions.static(1), int(offsets.min())
    if np.array_equal(offsets.ravel() - least, np.arange(tokens)):
        shaped = op.Reshape(positions, list(offsets.shape))
        return shaped + least if least else shaped
    return op.Gather(op.Reshape(positions, [tokens]), op.const(0)) + op.const(offsets)


def _new_input(work: Workspace, name: str, length: int) -> ir.Value:
    value, fact = ir.Value(name=work.value_names.claim(name)), Fact(ir.DataType.INT64, (1, length))
    declare(value, fact)
    work.facts[value] = fact
    work.model.graph.inputs.append(value)
    return value
