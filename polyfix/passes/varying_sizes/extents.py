"""The padded stand-ins of one graph's values, and the real length of each padded axis."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx_ir as ir

from polyfix.authoring import Builder, Tensor, Workspace
from polyfix.facts import Dim, NodeView, Sym, symbolic
from polyfix.rules.support.blocks import cut, on_device, positions, unsqueeze, within_budget

_F = TypeVar("_F", bound=Callable[..., Any])

MAX_CAPACITY = 2**24

# A handler gets the `Padder` and the node's inputs as they are in the model. It returns the padded outputs.
HANDLERS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {}


def pads(*operators: str) -> Callable[[_F], _F]:
    def register(handler: _F) -> _F:
        HANDLERS.update(dict.fromkeys(operators, handler))
        return handler

    return register


@dataclass(frozen=True)
class Extent:
    """A varying dimension: its real `length`, an INT64 vector of one element, and the size that it is padded to."""

    length: Tensor
    capacity: Dim


class Padder(Builder):
    """A stand-in has each varying dimension at its capacity. What lies past the real length may be anything."""

    view: NodeView
    is_source: bool

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self.extents: dict[Dim, Extent] = {}
        self._varying: set[symbolic.Atom] = set()
        self.stand_ins: dict[ir.Value, Tensor] = {}
        self._ends: dict[Dim, Tensor] = {}
        self.sized: list[ir.Value] = []  # inputs of sources, whose dimensions the capacities are made of

    def at_hand(self) -> Iterable[ir.Value]:
        inputs = [
            value for value in self.view.node.inputs if value is not None and not self.facts[value].is_informative
        ]
        return [self[self.tensor(value)].value for value in inputs] + self.sized

    def __getitem__(self, x: Tensor) -> Tensor:
        return self.stand_ins.get(x.value, x)

    @property
    def result(self) -> Tensor:
        """The first output of the node at hand, for its facts."""
        return self.tensor(self.view.node.outputs[0])

    def same(self, *inputs: Any, **settings: Any) -> list[Tensor]:
        """The node at hand on the stand-ins of these inputs."""
        return self.redo(self.view, *(self[x] if isinstance(x, Tensor) else x for x in inputs), **settings)

    def capacity(self, dim: Dim) -> Dim:
        return self.extents[dim].capacity if dim in self.extents else dim

    def length(self, dim: Dim) -> Tensor:
        return self.extents[dim].length if dim in self.extents else self.dims([dim])

    def varying_axes(self, x: Tensor) -> list[int]:
        return [axis for axis, dim in enumerate(x.shape) if dim in self.extents]

    def note(self, dim: Dim, length: Tensor, capacity: Dim) -> None:
        self.extents[dim] = Extent(length, capacity)
        self._varying |= {atom for atom in symbolic.roots(dim) - symbolic.roots(capacity) if atom.op != "dim"}

    def note_sizes(self, sizes: Tensor, most: float = math.inf) -> None:
        """Note those of the result's dimensions that are elements of this vector, at the most that they can be."""
        for at, item in enumerate(sizes.fact.items()):
            if item in self.result.shape and item not in self.extents and self.is_varying(item):
                capacity = within_budget(self, int(min(symbolic.bounds(item)[1], most)), MAX_CAPACITY, "rows")
                self.note(item, self.Gather(self.Reshape(sizes, [-1]), [at]), max(capacity, 1))

    def is_varying(self, dim: Dim) -> bool:
        """Whether a number that the node at hand takes as a size may vary. At a source, all unknown ones may."""
        return not symbolic.is_formula(dim) and (self.is_source or bool(symbolic.roots(dim) & self._varying))

    def is_new(self, dim: Dim) -> bool:
        """Whether a dimension of the result has no extent yet, and may vary."""
        if dim in self.extents or symbolic.is_formula(dim):
            return False
        facts = [fact for fact in self.view.inputs if fact is not None]
        given = [each for fact in facts for each in fact.shape or ()]
        given += [each for fact in facts if fact.is_informative and not self.is_source for each in fact.items()]
        fixed = set().union(*(symbolic.roots(each) for each in given if isinstance(each, Sym))) - self._varying
        return any(atom.op != "dim" and atom not in fixed for atom in symbolic.roots(dim))

    def join(self, dim: Dim, parts: Iterable[Dim]) -> None:
        """Note that a dimension of the result is the broadcast of these."""
        parts = [part for part in dict.fromkeys(parts) if part != 1]
        if self.is_new(dim) and any(part in self.extents for part in parts):
            length = functools.reduce(lambda a, b: self.Where(self.Equal(a, 1), b, a), map(self.length, parts))
            self.note(dim, length, functools.reduce(symbolic.maximum, map(self.capacity, parts)))

    def join_shapes(self, *shapes: Iterable[Dim]) -> None:
        """Note that the result's shape is the broadcast of these."""
        for back, dim in enumerate(reversed(self.result.shape), 1):
            self.join(dim, [dims[-back] for dims in map(tuple, shapes) if len(dims) >= back])

    def aligned(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        """The stand-in, made to broadcast against those of this shape. A real length of 1 is repeated."""
        result = self[x]
        for axis, (own, dim) in enumerate(zip(x.shape, shape[len(shape) - x.rank :], strict=True)):
            if own not in (dim, 1) and (own in self.extents or dim in self.extents):
                index = self.Min(positions(self, self.capacity(dim)), self.Max(self.length(own) - 1, 0))
                result = self.Gather(result, index, axis=axis)
        return result

    def is_real(self, shape: Sequence[Dim], axes: Iterable[int] | None = None) -> Tensor | None:
        """The mask of the real elements along these axes, to broadcast against the shape. None if all are."""
        masks = [
            unsqueeze(self, positions(self, extent.capacity) < extent.length, after=len(shape) - 1 - axis)
            for axis in (range(len(shape)) if axes is None else axes)
            if (extent := self.extents.get(shape[axis]))
        ]
        return functools.reduce(operator.and_, masks) if masks else None

    def filled(self, x: Tensor, fill: float, axes: Iterable[int] | None = None) -> Tensor:
        """The stand-in with this number in the padding of these axes."""
        mask = self.is_real(x.shape, axes)
        return self[x] if mask is None else self.masked(self[x], mask, fill)

    def masked(self, x: Tensor, keep: Tensor, fill: float | Tensor) -> Tensor:
        """Where(keep, x, fill), which ONNX Runtime lacks for BOOL."""
        if x.dtype != ir.DataType.BOOL:
            return self.Where(keep, x, fill)
        if isinstance(fill, Tensor):
            return (keep & x) | (~keep & fill)
        return x | ~keep if fill else x & keep

    def real_part(self, x: Tensor) -> Tensor:
        """The stand-in without its padding. All tensors of one length share the node that tells it."""
        result = self[x]
        for axis in self.varying_axes(x):
            if (dim := x.shape[axis]) not in self._ends:
                self._ends[dim] = on_device(self, self.length(dim))
            result = cut(self, result, 0, self._ends[dim], axis)
        return result if result is not self[x] else self.Identity(result)
