"""Finds the parts of a decoder's interface: its key and value caches, its mask and its positions."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.facts import Facts, symbolic
from polyfix.ir import graphs, profile
from polyfix.ir.traits import PICKING

MASK, POSITIONS = "attention_mask", "position_ids"  # the names of those that polyfix adds

_CARRIERS = PICKING | {"Cast", "Concat"}
_ATTENTION_CACHES = {4: 1, 5: 2}  # the input of the past keys or values, and the output of the present ones
_OF_ENCODER = re.compile("encoder|cross", re.IGNORECASE)


@dataclass(frozen=True)
class Cache:
    """An input that comes back as the output `present`, with the step's entries behind it along `axis`."""

    name: str
    present: str
    axis: int


@dataclass(frozen=True)
class Decoder:
    """A step takes `tokens` new tokens, and a cache of `slots` earlier ones. `shapes` has every input's.

    `is_fixed` says that the export takes a cache of that one length only.
    """

    caches: Sequence[Cache]
    mask: str | None
    positions: str | None
    tokens: int
    slots: int
    shapes: Mapping[str, tuple[int, ...]]
    is_fixed: bool

    @property
    def context(self) -> int:
        return self.slots + self.tokens

    def shorter(self) -> dict[str, tuple[int, ...]]:
        """The shapes with one slot less. What differs between the two depends on the cache's length."""
        axes = {cache.name: cache.axis for cache in self.caches}
        axes |= {self.mask: len(self.shapes[self.mask]) - 1} if self.mask else {}
        return {
            name: tuple(size - (axis == axes.get(name)) for axis, size in enumerate(shape))
            for name, shape in self.shapes.items()
        }


def find_decoder(facts: Facts, context: int, given: Mapping[str, Sequence[int | None]]) -> Decoder:
    """`given` are the shapes that the user set. A batch and a step's length that they leave open are 1."""
    graph = facts.model.graph
    inputs = {value.name or "": value for value in graphs.fed_inputs(graph)}
    for name in given:
        profile.find_input(graph, name, "--override-input-shapes")
    if not (caches := {cache.name: cache for value in inputs.values() for cache in _caches_at(value, facts)}):
        raise PolyfixError(
            "--static-cache finds no cache: no input comes back as an output with more entries behind it. Export the "
            "decoder with its past keys and values, joined by Concat or a standard Attention. If it has a switch such "
            "as use_cache_branch, remove that first, in a run with --freeze-input."
        )
    known = {name: _known_sizes(value, given.get(name)) for name, value in inputs.items()}
    others = [name for name in inputs if name not in caches and known[name] and not _OF_ENCODER.search(name)]
    mask, positions = (next((name for name in others if word in name.lower()), None) for word in ("mask", "position"))
    text = next((name for name in others if name not in (mask, positions) and len(known[name]) > 1), None)
    batch, tokens = (size or 1 for size in (known[text][:2] if text else (1, 1)))
    if context <= tokens:
        raise PolyfixError(f"--static-cache {context} leaves no room for a cache beside a step of {tokens} tokens.")

    # What each axis has to be. The first that is then still open is the batch.
    wanted = {name: {cache.axis: context - tokens} for name, cache in caches.items()}
    wanted |= {text: {1: tokens}} if text else {}
    wanted |= {positions: {-1: tokens}} if positions else {}
    wanted |= {mask: {-1: context} | ({-2: tokens} if len(known[mask]) > 2 else {})} if mask else {}
    shapes = {name: _filled(name, known[name], wanted.get(name), batch, context) for name in inputs}
    first = next(iter(caches.values()))
    is_fixed = isinstance(facts[inputs[first.name]].dims[first.axis], int)
    if is_fixed and not (mask and positions):
        raise PolyfixError(
            "--static-cache cannot leave slots empty in this model: its cache has a fixed length, and it lacks an "
            "input for the mask or for the positions. Export it with both, or with a dynamic length."
        )
    return Decoder(list(caches.values()), mask, positions, tokens, context - tokens, shapes, is_fixed)


def _known_sizes(value: ir.Value, given: Sequence[int | None] | None) -> list[int | None]:
    if given is not None:
        return list(profile.as_sizes(given, f"The new shape of '{value.name}'"))
    dims = [None] if value.shape is None else value.shape
    return [dim if isinstance(dim, int) and dim >= 0 else None for dim in dims]


def _filled(
    name: str, shape: list[int | None], wanted: Mapping[int, int] | None, batch: int, context: int
) -> tuple[int, ...]:
    for axis, size in (wanted or {}).items():
        if shape[axis] not in (None, size):
            raise PolyfixError(
                f"--static-cache {context} needs {size} along axis {axis % len(shape)} of '{name}', which has "
                f"{shape[axis]}. The number counts the cache's slots and the step's own tokens."
            )
        shape[axis] = size
    if None in shape and (wanted or shape[0] is None):
        shape[shape.index(None)] = batch
    if None in shape:
        flag = shlex.quote(f"{name}:[{','.join('N' if size is None else str(size) for size in shape)}]")
        raise PolyfixError(
            f"The input '{name}' is dynamic, and --static-cache sets only the batch and the lengths of the step and of "
            f"caches that grow by it. Give each N a size: --override-input-shapes {flag}"
        )
    return tuple(size or 0 for size in shape)


def _caches_at(source: ir.Value, facts: Facts) -> Iterator[Cache]:
    """The first output that holds this input's elements, and is longer than it along one axis."""
    past, values = facts[source], [source]
    for value in values if past.shape is not None and len(past.shape) > 2 else ():
        present = facts[value]
        if value.is_graph_output() and (node := value.producer()) and graphs.operator(node) == "Attention":
            yield Cache(source.name or "", value.name or "", 2)  # no shape is inferred there while the cache is dynamic
            return
        if value.is_graph_output() and present.shape is not None and present.rank == past.rank:
            grown = [axis for axis, pair in enumerate(zip(past.dims, present.dims, strict=True)) if _grows(*pair)]
            if len(grown) == 1:
                yield Cache(source.name or "", value.name or "", grown[0])
                return
        for node, index in value.uses():
            if graphs.operator(node) == "Attention" and index in _ATTENTION_CACHES:
                values += node.outputs[_ATTENTION_CACHES[index] :][:1]
            elif graphs.operator(node) in _CARRIERS and (index == 0 or node.op_type == "Concat"):
                values += [result for result in node.outputs if result not in values]


def _grows(before: symbolic.Dim, after: symbolic.Dim) -> bool:
    """Behind a Slice to a sliding window, the length is only some other formula of the cache's."""
    if isinstance(before, int):
        return symbolic.bounds(after)[1] > before
    return after != before and symbolic.roots(before) <= symbolic.roots(after)
