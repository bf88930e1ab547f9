"""Inputs to run a model on: the user's, or made-up ones that are valid for it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from polyfix import spill
from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.facts import Dim, symbolic
from polyfix.files.inputs import Feed, read_feeds
from polyfix.ir import graphs, profile
from polyfix.ir.profile import Shape
from polyfix.verify.roles import Role, role, stretches_a_size

Shapes: TypeAlias = dict[str, Shape]

# Without a profile: the size of an input's first dynamic axis, that of the others, and a step that sets those apart.
_SIZES = [(1, 1, 0), (2, 3, 1), (3, 7, 2), (2, 2, 0), (1, 8, 0), (8, 8, 0), (2, 32, 0), (32, 32, 0), (1, 64, 0)]
_SIZES += [(64, 64, 0), (2, 224, 0), (224, 224, 0), (1, 256, 0), (2, 512, 0), (1, 640, 0), (1, 16000, 0)]
_MAX_GUESSED_ELEMENTS = 2**23

# Tried in turn until the model runs: the ranges of floats and of integers that are no index or mask.
FLAVOURS = [((-1.0, 1.0), (0, 4)), ((0.1, 1.0), (1, 4)), ((1.0, 1.0), (1, 1)), ((0.0, 0.0), (0, 0))]
_NEAR_ONE = (0.75, 1.0)  # for a factor of a size. A negative one leaves nothing, and a small divisor far too much


class Sampler:
    """Made before any rewrite, while the model's inputs are still the original's."""

    def __init__(self, work: Workspace) -> None:
        graph, self._options = work.model.graph, work.options
        self._profiles, self._bounds = work.profiles, profile.hull(work.profiles, graph)
        self._inputs = {value.name or "": graphs.copy_value(value) for value in graphs.fed_inputs(graph)}
        self._frozen = {name: work.facts[graph.initializers[name]].value for name in self._options.freeze}
        self._roles = {
            value.name: role(value, work.facts)
            for value in graphs.fed_inputs(graph)
            if isinstance(value.type, ir.TensorType) and value.type.dtype.is_integer()
        }
        floats = (value for value in graphs.fed_inputs(graph) if value.dtype and value.dtype.is_floating_point())
        self._stretching = {value.name for value in floats if stretches_a_size(value, work.facts)}
        for name in self._options.value_ranges.keys() - {"", *self._frozen}:
            profile.find_input(graph, name, "--val-range")
        self._rng = np.random.default_rng(abs(self._options.seed))
        self._drawn = 0

    def obstacle(self) -> str | None:
        """Why no data can be made up."""
        for name, value in self._inputs.items():
            if not isinstance(value.type, ir.TensorType) or value.shape is None:
                return f"the input '{name}' is not a tensor of known rank; give a profile or --load-inputs"
        return None

    @property
    def is_guessing(self) -> bool:
        """Whether some dynamic dimension is in no profile."""
        return any(v.shape and not v.shape.is_static() and k not in self._bounds for k, v in self._inputs.items())

    def plans(self) -> list[tuple[Shapes, Feed]]:
        """Each profile's min, opt and max, with the content of its shape inputs; else a ladder of sizes."""
        points = [{name: three[at] for name, three in each.items()} for each in self._profiles for at in range(3)]
        if not self.is_guessing:
            return [self._plan(point, _SIZES[0]) for point in points or [{}] * 3]
        plans = [self._plan(point, sizes) for sizes in _SIZES for point in points or [{}]]
        if points:  # each point of the profile first, each with other sizes
            plans = [self._plan(point, _SIZES[index % 3]) for index, point in enumerate(points)] + plans
        return [
            (shapes, pinned)
            for index, (shapes, pinned) in enumerate(plans)
            if index < 3
            or all(math.prod(shapes[name]) <= _MAX_GUESSED_ELEMENTS for name in shapes.keys() - self._bounds.keys())
        ]

    def _plan(self, point: Shapes, sizes: tuple[int, int, int]) -> tuple[Shapes, Feed]:
        shapes, pinned = {}, {}
        named: dict[object, int] = {}
        for name in point.keys() & self._inputs.keys():
            value = self._inputs[name]
            if name in self._bounds and self._bounds[name].of_content:
                pinned[name] = np.array(point[name], _numpy_type(value)).reshape(value.shape)  # type: ignore[arg-type]
            else:
                shapes[name] = point[name]
                named.update(zip(value.shape or (), point[name], strict=False))
        first, other, step = sizes
        for name, value in self._inputs.items():
            if name not in shapes:
                dims: list[int] = []
                dynamic = 0
                for dim in value.shape or ():
                    if not isinstance(dim, int):
                        size = other + step * (dynamic - 1) if dynamic else first
                        dim, dynamic = size if dim.value is None else named.setdefault(dim, size), dynamic + 1
                    dims.append(dim if dim >= 0 else first)
                shapes[name] = tuple(dims)
        return shapes, pinned

    def draw(self, plan: tuple[Shapes, Feed], flavour: int = 0) -> Feed:
        shapes, pinned = plan
        self._drawn += 1
        feed = {name: self._tensor(name, shapes, flavour) for name in self._inputs if name not in pinned}
        return feed | pinned | self._frozen

    def _tensor(self, name: str, shapes: Shapes, flavour: int) -> np.ndarray:
        value, shape, rng = self._inputs[name], shapes[name], self._rng
        dtype, is_scalar = _numpy_type(value), math.prod(shape) == 1
        is_float = value.dtype is not None and value.dtype.is_floating_point()
        if value.dtype == ir.DataType.STRING:
            return rng.choice(np.array(["a", "b c", "D"], dtype=object), shape)
        ranges, use = self._options.value_ranges, self._roles.get(name, Role())
        low, high = FLAVOURS[flavour][0 if is_float else 1]
        if (given := ranges.get(name, ranges.get(""))) is not None:
            low, high = given
        elif "mask" in name.lower() and (len(shape) > 1 or not is_scalar) and flavour < 2 and not use.indexes:
            return _padded_mask(shape, rng).astype(dtype)
        elif name in self._stretching and flavour < 2:
            low, high = _NEAR_ONE
        elif value.dtype == ir.DataType.BOOL:
            low, high = (self._drawn % 2,) * 2 if is_scalar else (0, 1)
        elif use.indexes and flavour < 2:
            low, high = 0, max(0, min(_size_of(dim, shapes) for dim in use.indexes) - 1)
        elif use.sum_of and flavour < 2:
            low = high = sum(_size_of(dim, shapes) for dim in use.sum_of)
        elif use.compared_to and is_scalar and flavour < 2:
            choices = [*dict.fromkeys(use.compared_to), max(use.compared_to) // 2 or 1]
            low = high = choices[(self._drawn - 1) % len(choices)]
        elif dtype.itemsize == 1 and dtype.kind in "iu" and flavour == 0:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if low > high:
            raise PolyfixError(f"The range of values for '{name}' is empty: [{low},{high}].")

        def numbers(size: int | Shape) -> np.ndarray:
            data = rng.uniform(low, high, size) if is_float else rng.integers(int(low), int(high), size, endpoint=True)
            return np.asarray(data).astype(dtype)

        try:
            if np.empty(shape, dtype).nbytes < spill.LARGE_BYTES:  # this fails at once if no run could hold it
                return numbers(shape)
            count = math.prod(shape)
            parts = (numbers(min(spill.PIECE, count - start)).tobytes() for start in range(0, count, spill.PIECE))
            return np.frombuffer(spill.spilled(parts), dtype).reshape(shape)
        except (MemoryError, OverflowError, ValueError) as error:
            raise PolyfixError(
                f"Cannot make up data for '{name}' of {list(shape)} in [{low},{high}]: {error}"
            ) from None

    def table_size(self, name: str) -> int:
        """The length of the shortest static table that an input selects from, or 0."""
        return min((dim for dim in self._roles.get(name, Role()).indexes if isinstance(dim, int)), default=0)

    def has_dynamic_table(self, name: str) -> bool:
        return bool(self._roles.get(name, Role()).indexes) and not self.table_size(name)

    def is_settled(self, name: str) -> bool:
        """Whether the model itself decides what an input can hold, as it does for an index into a table."""
        use, shape = self._roles.get(name, Role()), self._inputs[name].shape
        is_switch = bool(use.compared_to) and shape is not None and all(dim == 1 for dim in shape)
        return bool(use.indexes or use.sum_of) or is_switch

    @functools.cached_property
    def given(self) -> list[Feed] | None:
        """The user's data, checked against the model and the profile."""
        if self._options.data is None:
            return None
        if not (feeds := list(self._read(self._options.data))):
            raise PolyfixError("The given data is empty.")
        return feeds

    def _read(self, data: object) -> Iterator[Feed]:
        for arrays in read_feeds(data, self._inputs):
            for name, bounds in self._bounds.items():
                seen = (
                    np.ravel(arrays[name]).tolist()
                    if bounds.of_content
                    else list(np.shape(arrays.get(name, bounds.lo)))
                )
                if name in arrays and profile.outside(bounds, seen):
                    raise PolyfixError(f"The given data for '{name}' is outside the profile: {seen}.")
            yield arrays | self._frozen


def _numpy_type(value: ir.Value) -> np.dtype:
    return (value.dtype or ir.DataType.FLOAT).numpy()


def _size_of(dim: Dim, shapes: Shapes) -> int:
    """Its size in this sample if it is an input's dimension; else one that is surely not too large."""
    if not isinstance(dim, int):
        match list(dim.terms.items()):
            case [((atom,), 1)] if atom.op == "dim" and atom.args[0].name in shapes:
                return shapes[atom.args[0].name][atom.args[1]]
    return symbolic.bounds(dim)[0]


def _padded_mask(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Each row is ones and then padding. None is empty, and the first has padding if it can."""
    length = shape[-1]
    kept = rng.integers(min(1, length), length, (*shape[:-1], 1), endpoint=True)
    kept.flat[:1] = max(1, length * 2 // 3)
    return np.arange(length) < kept
