"""TensorRT optimization profiles, checked against a model's inputs."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.ir import graphs
from polyfix.options import Options

Shape: TypeAlias = tuple[int, ...]
Profile: TypeAlias = dict[str, tuple[Shape, Shape, Shape]]

METADATA_KEY = "polyfix.profile"
PLACEHOLDERS = ("?", "-1", "None", "")  # what exporters write for a dimension that has no name


@dataclass(frozen=True)
class Bounds:
    """The least and greatest shape of an input, or its content if it is what TensorRT calls a shape input."""

    lo: Shape
    hi: Shape
    of_content: bool = False
    is_reached: bool = True  # whether one run can have `hi` here and at all other inputs, as with a single profile


def find_input(graph: ir.Graph, name: str, asked_by: str) -> ir.Value:
    for value in graph.inputs:
        if value.name == name:
            return value
    names = ", ".join(f"'{value.name}'" for value in graphs.fed_inputs(graph))
    raise PolyfixError(f"{asked_by} names '{name}', which is not an input of the model. Its inputs are: {names}.")


def as_shape(dims: Any, what: str) -> Shape:
    sizes = dims.tolist() if isinstance(dims, np.ndarray) else dims
    if not isinstance(sizes, Sequence) or not all(np.issubdtype(type(n), np.integer) and 0 <= n < 2**31 for n in sizes):
        raise PolyfixError(f"{what} is {dims!r}, which is not a shape: give whole, non-negative sizes such as [1,3,8].")
    return tuple(map(int, sizes))


def as_sizes(dims: Any, what: str) -> tuple[int | None, ...]:
    """A shape in which None leaves a dimension as it is."""
    if not isinstance(dims, Sequence) or None not in dims:
        return as_shape(dims, what)
    sizes = iter(as_shape([dim for dim in dims if dim is not None], what))
    return tuple(None if dim is None else next(sizes) for dim in dims)


def misfit(value: ir.Value, shape: Shape) -> str | None:
    """Why an input cannot have this shape."""
    if value.shape is None:
        return None
    if len(shape) != len(value.shape):
        return f"has rank {len(shape)}, but the model declares rank {len(value.shape)}"
    for axis, (declared, size) in enumerate(zip(value.shape, shape, strict=True)):
        if isinstance(declared, int) and 0 <= declared != size:
            return f"has {size} on axis {axis}, where the model declares the static size {declared}"
    return None


def gives_content(value: ir.Value, shapes: Sequence[Shape]) -> bool:
    """Polygraphy's shape flags give a shape input's values in place of its shape."""
    if value.dtype not in (ir.DataType.INT32, ir.DataType.INT64) or value.shape is None or len(value.shape) > 1:
        return False
    count = value.shape[0] if len(value.shape) else 1
    return all(len(shape) == count for shape in shapes) and any(misfit(value, shape) for shape in shapes)


def varies(value: ir.Value, shapes: Sequence[Shape]) -> bool:
    """Whether TensorRT needs a profile for this input."""
    is_static = value.shape is not None and all(isinstance(dim, int) and dim >= 0 for dim in value.shape)
    return not is_static or gives_content(value, shapes)


def pinned(shape: Sequence[int], sizes: Sequence[int | None]) -> Shape:
    """The shape with those of the sizes that are not None in place of its own."""
    if len(shape) != len(sizes):
        return tuple(size or 0 for size in sizes)
    return tuple(own if size is None else size for own, size in zip(shape, sizes, strict=True))


def checked(given: Mapping[str, Sequence[Any]], graph: ir.Graph, resized: Mapping[str, Any]) -> Profile:
    profile: Profile = {}
    for name, shapes in given.items():
        value = find_input(graph, name, "The profile")
        if len(shapes := list(shapes)) != 3:
            raise PolyfixError(f"The profile of '{name}' needs three shapes: min, opt and max.")
        lo, usual, hi = three = [as_shape(shape, f"A profile shape of '{name}'") for shape in shapes]
        if name in resized and any(shape != pinned(shape, resized[name]) for shape in three):
            raise PolyfixError(
                f"'{name}' is made static by --override-input-shapes or --dim, and has a profile that differs."
            )
        for shape in () if name in resized or gives_content(value, three) else three:
            if problem := misfit(value, shape):
                raise PolyfixError(f"The profile shape {list(shape)} of '{name}' {problem}.")
        if len(set(map(len, three))) > 1 or not all(a <= b <= c for a, b, c in zip(*three, strict=True)):
            raise PolyfixError(f"The profile of '{name}' needs min <= opt <= max, and has {list(map(list, three))}.")
        profile[name] = (lo, usual, hi)
    return profile


def hull(profiles: Sequence[Profile], graph: ir.Graph) -> dict[str, Bounds]:
    """Bounds that hold in every profile."""
    bounds = {}
    for value in graph.inputs:
        if value.name and profiles and all(value.name in profile for profile in profiles):
            shapes = [shape for profile in profiles for shape in profile[value.name]]
            columns = list(zip(*shapes, strict=True))
            bounds[value.name] = Bounds(
                tuple(map(min, columns)), tuple(map(max, columns)), gives_content(value, shapes), len(profiles) == 1
            )
    return bounds


def store(model: ir.Model, profiles: Sequence[Profile]) -> None:
    model.metadata_props[METADATA_KEY] = json.dumps({"version": 1, "profiles": profiles})


def stored(model: ir.Model) -> list[Profile]:
    """The profiles that an earlier run's fixes rely on."""
    try:
        profiles = json.loads(model.metadata_props.get(METADATA_KEY, '{"profiles": []}'))["profiles"]
        inputs = {value.name for value in model.graph.inputs}
        return [checked({k: v for k, v in each.items() if k in inputs}, model.graph, {}) for each in profiles]
    except (ValueError, KeyError, TypeError, AttributeError, PolyfixError) as error:
        raise PolyfixError(f"The model's '{METADATA_KEY}' metadata does not fit the model: {error}") from None


def outside(bounds: Bounds, shape: Sequence[int]) -> bool:
    return len(shape) != len(bounds.lo) or not all(
        lo <= size <= hi for lo, size, hi in zip(bounds.lo, shape, bounds.hi, strict=True)
    )


def _require_within(name: str, bounds: Bounds, shape: Sequence[int]) -> None:
    if outside(bounds, shape):
        raise PolyfixError(
            f"This model was fixed for '{name}' from {list(bounds.lo)} to {list(bounds.hi)}, and is wrong outside "
            "that. Run polyfix on the original model with the new shapes."
        )


def check_frozen(model: ir.Model, name: str, array: np.ndarray) -> None:
    """The value must lie within any profile that the model's earlier fixes rely on."""
    if bounds := hull(stored(model), model.graph).get(name):
        _require_within(name, bounds, array.ravel().tolist() if bounds.of_content else array.shape)


def pin_stored(model: ir.Model, name: str, sizes: Sequence[int | None]) -> None:
    """Keep a stored profile true of an input whose dimensions are about to become static."""
    if any(name in each for each in stored(model)):
        store(model, [_with_sizes(each, name, sizes) for each in stored(model)])


def _with_sizes(each: Profile, name: str, sizes: Sequence[int | None]) -> Profile:
    if name not in each:
        return each
    lo, usual, hi = (pinned(shape, sizes) for shape in each[name])
    return each | {name: (lo, usual, hi)}


def for_run(model: ir.Model, options: Options) -> list[Profile]:
    """The caller's, which must lie within any that the model's earlier fixes rely on; else those.

    The options are those that `shorthand.spelled_out` gives.
    """
    graph, earlier = model.graph, stored(model)
    resized = {name: as_sizes(sizes, f"The new shape of '{name}'") for name, sizes in options.input_shapes.items()}
    given: Any = options.profile
    profiles = [checked(each, graph, resized) for each in given]
    gone = {*options.freeze, *(name for name, sizes in resized.items() if None not in sizes)}
    for name, bounds in hull(earlier, graph).items():
        asked = [shape for each in profiles for shape in each.get(name, ())]
        for shape in asked + ([pinned(bounds.lo, resized[name])] if name in resized else []):
            _require_within(name, bounds, shape)
        for each in profiles:
            each.setdefault(name, earlier[0][name])
    for value in graph.inputs:
        shapes = [shape for each in profiles for shape in each.get(value.name or "", ())]
        if 0 < len(shapes) < 3 * len(profiles) and value.name not in gone and varies(value, shapes):
            raise PolyfixError(
                f"'{value.name}' is in {len(shapes) // 3} of the {len(profiles)} profiles, and each needs every "
                "dynamic input. For one profile, give each shape flag once, with all the inputs after it."
            )
    found = [{name: three for name, three in each.items() if name not in gone} for each in profiles or earlier]
    for name, sizes in resized.items():
        found = [_with_sizes(each, name, sizes) for each in found]
    return found
