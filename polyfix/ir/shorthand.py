"""Spells out the options that name several inputs at once: wildcards, and sizes by a dimension's name."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.ir import graphs, profile
from polyfix.options import Options
from polyfix.words import fits

Setting = TypeVar("Setting")
Sizes = tuple[int, ...]  # one for a static dimension; else its min, opt and max


def spelled_out(options: Options, graph: ir.Graph) -> Options:
    """The same options with each input under its own name, a list of profiles, and no `dims`."""
    inputs = {value.name or "": value for value in graphs.fed_inputs(graph) if value.name not in options.freeze}
    known = {value.name for value in graph.inputs}

    def expanded(by_input: Mapping[str, Setting]) -> dict[str, Setting]:
        """An input's own name goes before a pattern. One that matches nothing stays, to be reported."""
        found: dict[str, Setting] = {}
        for pattern in sorted(by_input, key=known.__contains__):
            names = [] if pattern in known else [n for n in inputs if fits(n, pattern)]
            found |= dict.fromkeys(names or [pattern], by_input[pattern])
        return found

    # Polygraphy's Profile has items, and is no Mapping.
    given: Any = [options.profile] if hasattr(options.profile, "items") else options.profile
    profiles, static = [expanded(dict(each.items())) for each in given if each], expanded(options.input_shapes)
    dims = _checked(options.dims, graph)
    for name, value in inputs.items() if dims else ():
        sizes = [(dim,) if isinstance(dim, int) and dim >= 0 else _sizes(dim, dims) for dim in value.shape or ()]
        named = [each for dim, each in zip(value.shape or (), sizes, strict=True) if each and not isinstance(dim, int)]
        if name in static:
            continue
        if any(len(each) == 1 for each in named):
            static[name] = [each[0] if len(each) == 1 else None for each in sizes]
        if any(len(each) == 3 for each in named) and not (profiles and all(name in each for each in profiles)):
            profiles = profiles or [{}]
            for each in profiles:
                each.setdefault(name, _three_shapes(value, sizes))
    return replace(options, profile=profiles, input_shapes=static, value_ranges=expanded(options.value_ranges), dims={})


def _checked(dims: Mapping[str, Any], graph: ir.Graph) -> dict[str, Sizes]:
    declared = [dim for value in graphs.fed_inputs(graph) for dim in value.shape or () if not isinstance(dim, int)]
    names = dict.fromkeys(dim.value for dim in declared if dim.value not in (None, *profile.PLACEHOLDERS))
    found = {}
    for name, given in dims.items():
        if name not in names and not any(name in _symbols(each) for each in declared):
            listed = f"Their dimensions are: {', '.join(map(repr, names))}." if names else "They have no named one."
            raise PolyfixError(f"--dim names '{name}', which is not a dimension of the model's inputs. {listed}")
        sizes = found[name] = profile.as_shape(given if isinstance(given, Collection) else [given], f"'{name}'")
        if len(sizes) not in (1, 3) or sorted(sizes) != list(sizes):
            raise PolyfixError(f"The dimension '{name}' needs one size, or min <= opt <= max, and has {list(sizes)}.")
    return found


def _symbols(dim: ir.SymbolicDim) -> frozenset[str]:
    """The names in a formula such as "past + 1", which some exporters give as a dimension's name."""
    try:
        return dim.free_symbols()
    except (ValueError, TypeError, RecursionError):  # a name that is no formula
        return frozenset()


def _sizes(dim: int | ir.SymbolicDim, dims: Mapping[str, Sizes]) -> Sizes:
    """Empty if `dims` does not settle them."""
    if isinstance(dim, int) or dim.value is None:
        return ()
    if dim.value in dims or dim.value.isidentifier():
        return dims.get(dim.value, ())
    if not (names := _symbols(dim)) or not names <= dims.keys():
        return ()
    count = max(len(dims[name]) for name in names)
    sizes = [dim.evaluate({name: dims[name][at % len(dims[name])] for name in names}) for at in range(count)]
    whole = tuple(size for size in sizes if isinstance(size, int))
    return whole if len(whole) == count else ()


def _three_shapes(value: ir.Value, sizes: list[Sizes]) -> list[list[int]]:
    for axis, (dim, each) in enumerate(zip(value.shape or (), sizes, strict=True)):
        if not each:
            is_named = not isinstance(dim, int) and dim.value not in (None, *profile.PLACEHOLDERS)
            way = f"Give --dim '{dim}' too" if is_named else "It has no name, so give this input's whole shapes"
            raise PolyfixError(f"A profile needs all sizes of '{value.name}', and axis {axis} has none. {way}.")
    return [[each[at % len(each)] for each in sizes] for at in range(3)]
