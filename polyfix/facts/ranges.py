"""Bounds on the numbers in a tensor, by interval arithmetic. They are worked out only when a rule asks."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import INTEGER_RANGES, Fact, Unknown
from polyfix.facts.ratios import ratio_bound
from polyfix.facts.view import Facts, NodeView
from polyfix.ir.traits import PICKING

ANY_FINITE = 1e150
_UNBOUNDED = 1e100
_EXACT = 2**53  # an end may have been a float on the way
_SWELLING = ("CumSum", "Div", "LayerNormalization", "MatMul", "Mul", "Pow", "ReduceL2", "ReduceMean", "ReduceSum")
COUNTING = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size")
# Their integer results can be larger than any of their operands.
GROWING = {"Add", "BitShift", "Cast", "CastLike", "CumProd", "CumSum", "Einsum", "Gemm", "MatMul", "Mul", "Pow", "Sub"}
GROWING |= {"ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare", "ScatterElements", "ScatterND"}
_MAX_SIZE_STEPS = 64
_SLACK = 1.01  # for the rounding in sums, and for library functions


@dataclass(frozen=True)
class Range:
    """Each element is NaN or within `lo` and `hi`, which are `ANY_FINITE` where nothing bounds them.

    An infinite end or `nan` says that the graph itself can make such a value. Their absence is
    `proven`, or rests on finite inputs, no overflow, and operators without a rule here keeping to that.
    """

    lo: float = -ANY_FINITE
    hi: float = ANY_FINITE
    whole: bool = False
    nan: bool = False
    proven: bool = False

    @property
    def size(self) -> float:
        return max(-self.lo, self.hi)

    @property
    def is_indicator(self) -> bool:
        return self.whole and not self.nan and self.lo >= 0 and self.hi <= 1


_ANYTHING = Range(-math.inf, math.inf, nan=True)
_REMEMBERED = "polyfix.range"
_KNOWN: weakref.WeakKeyDictionary[Facts, dict[ir.Value, Range]] = weakref.WeakKeyDictionary()


def range_of(wanted: ir.Value, facts: Facts) -> Range:
    return _range_given(wanted, facts, _KNOWN.setdefault(facts, {}))


def size_range(wanted: ir.Value, facts: Facts) -> tuple[int, int] | None:
    """Bounds on floats that a few steps compute from sizes, as in `int(height * 800 / min(height, width))`."""
    known: dict[ir.Value, Range] = {}
    pending, seen = [wanted], set()
    products: list[ir.Value] = []
    while pending:
        if (value := pending.pop()) in seen or (fact := facts[value]).is_constant:
            continue
        seen.add(value)
        if fact.dtype in INTEGER_RANGES and fact.is_informative:
            known[value] = _with_formulas(_of_type(fact), fact)
        elif (node := value.producer()) is None or not fact.is_followed or len(seen) > _MAX_SIZE_STEPS:
            return None
        else:
            pending += [source for source in node.inputs if source is not None]
            products += [value] * (node.op_type in ("Div", "Mul"))
    for value in reversed(products):
        found = _range_given(value, facts, known)
        known[value] = replace(found, hi=min(found.hi, max(ratio_bound(value, facts), found.lo)))
    found = _range_given(wanted, facts, known)
    is_bounded = found.proven and not found.nan and found.size < 2**31
    return (math.floor(found.lo), math.ceil(found.hi)) if is_bounded else None


def _range_given(wanted: ir.Value, facts: Facts, known: dict[ir.Value, Range]) -> Range:
    pending = [wanted]
    while pending:
        value = pending.pop()
        if value in known:
            continue
        fact, node = facts[value], value.producer()
        if fact.is_constant and fact.value is not None:
            known[value] = _of_array(fact.value)
        elif _REMEMBERED in value.meta:
            known[value] = value.meta[_REMEMBERED]
        elif node is None:
            known[value] = _as_index(_with_formulas(_of_input(value, facts), fact), value, facts)
        elif fact.dtype == ir.DataType.BOOL:
            known[value] = _of_type(fact)
        elif node.op_type in COUNTING and not node.domain and fact.dtype == ir.DataType.INT64:
            known[value] = _with_formulas(_of_positions(NodeView(node, facts)), fact)
        elif missing := [source for source in node.inputs if source is not None and source not in known]:
            pending += [value, *missing]
        else:
            inputs = [None if source is None else known[source] for source in node.inputs]
            known[value] = _as_index(
                _with_formulas(_of_result(NodeView(node, facts), inputs, value), fact), value, facts
            )
    return known[wanted]


def remember(value: ir.Value, facts: Facts, bounds: Range) -> None:
    """For what a rule knows of the value that it built, and intervals would not find."""
    value.meta[_REMEMBERED] = _KNOWN.setdefault(facts, {})[value] = bounds


def union(parts: Iterable[Range | None]) -> Range:
    given = [part for part in parts if part is not None]
    return _from(given, [end for part in given for end in (part.lo, part.hi)], whole=all(p.whole for p in given))


def _from(sources: Sequence[Range], ends: Sequence[float], *, whole: bool = False, nan: bool = False) -> Range:
    nan = nan or any(source.nan for source in sources)
    return Range(min(ends), max(ends), whole, nan, all(source.proven for source in sources))


def _of_array(array: np.ndarray) -> Range:
    if array.dtype.kind in "OUSc":
        return Range()
    array = array if array.dtype.kind in "biuf" else array.astype(np.float32)
    is_nan = np.isnan(array)
    numbers = array[~is_nan] if is_nan.any() else array
    lo, hi = (numbers.min().item() + 0, numbers.max().item() + 0) if numbers.size else (0.0, 0.0)
    is_whole = array.dtype.kind != "f" or bool(np.all(np.floor(numbers) == numbers))
    return Range(lo, hi, is_whole, bool(is_nan.any()), proven=True)


def _of_type(fact: Fact) -> Range:
    if fact.dtype in INTEGER_RANGES:
        return Range(*INTEGER_RANGES[fact.dtype], whole=True, proven=True)
    return Range()


def _of_input(value: ir.Value, facts: Facts) -> Range:
    usual = _of_type(facts[value])
    if value.graph is not facts.model.graph or (ends := facts.spans.get(value.name or "")) is None:
        return usual
    return Range(max(usual.lo, ends[0]), min(usual.hi, ends[1]), usual.whole, proven=True)


def _of_positions(view: NodeView) -> Range:
    """A size of the first input, or a position in it."""
    size = view[0].largest_size if view.operator == "Size" else math.inf
    if view[0].shape is not None and view.operator != "Size":
        size = max((symbolic.bounds(dim)[1] for dim in view[0].dims), default=1)
    return Range(0, min(size, symbolic.INT64_MAX), whole=True, proven=True)


def _as_index(found: Range, value: ir.Value, facts: Facts) -> Range:
    """An index into a table lies within it, in any run that ends without an error."""
    for node, place in value.uses() if found.whole else ():
        if place == 1 and node.op_type == "Gather" and node.graph is value.graph and not node.domain:
            with contextlib.suppress(Unknown, IndexError):
                view = NodeView(node, facts)
                rows = symbolic.bounds(view[0].dims[view.attr("axis")])[1]
                if max(found.lo, -rows) <= min(found.hi, rows - 1):
                    found = replace(found, lo=max(found.lo, -rows), hi=min(found.hi, rows - 1))
    return found


def _of_result(view: NodeView, inputs: Sequence[Range | None], value: ir.Value) -> Range:
    fact, found = view.facts[value], None
    transfer = _TRANSFERS.get(view.operator) if value is view.node.outputs[0] or view.operator == "Split" else None
    if transfer is not None:
        with contextlib.suppress(Unknown), np.errstate(all="ignore"):
            found = transfer(view, *inputs)
    if fact.dtype is not None and fact.dtype.is_floating_point() and fact.dtype.bitwidth >= 16:
        given = [each for each in inputs if each is not None]
        if found is not None:
            return _rounded(found, fact.dtype, _telling(view, given, fact.dtype))
        return _ANYTHING if any(each.nan or each.size == math.inf for each in given) else Range()
    usual = _of_type(fact)
    if found is None or not usual.whole or not usual.lo <= found.lo <= found.hi <= usual.hi:
        return usual
    lo = math.floor(found.lo) if abs(found.lo) < _EXACT else usual.lo
    return replace(usual, lo=lo, hi=math.ceil(found.hi) if abs(found.hi) < _EXACT else usual.hi)


def _with_formulas(found: Range, fact: Fact) -> Range:
    """Narrowed by what is known of the elements in shape arithmetic."""
    if fact.dtype not in INTEGER_RANGES or not fact.is_informative or not fact.size:
        return found
    ends = [end for item in fact.items() for end in symbolic.bounds(item)]
    return replace(found, lo=max(found.lo, min(ends)), hi=min(found.hi, max(ends)))


def _telling(view: NodeView, sources: Sequence[Range], dtype: ir.DataType) -> float:
    """The largest bound worth keeping. Those of products swell from layer to layer, and would pass for an overflow."""
    is_scaling = view.operator in ("Div", "Mul") and any(fact is not None and fact.is_constant for fact in view.inputs)
    if is_scaling or view.operator not in _SWELLING:
        return _UNBOUNDED
    return min(max(math.sqrt(ml_dtypes.finfo(dtype.numpy()).max), *(each.size for each in sources)), _UNBOUNDED)


def _rounded(found: Range, dtype: ir.DataType, most: float) -> Range:
    """Rounding keeps the order, so the ends round as the values do. A bound that overflows becomes infinite."""

    def end(number: float) -> float:
        if most < abs(number) < math.inf:
            return math.copysign(ANY_FINITE, number)
        with np.errstate(over="ignore"):
            return float(np.array(number).astype(dtype.numpy())) if abs(number) > 1 / _UNBOUNDED else 0.0

    lo, hi = end(found.lo), end(found.hi)
    return replace(found, lo=lo, hi=hi, proven=found.proven and ANY_FINITE not in (abs(lo), abs(hi)))


def _cast(_: NodeView, x: Range, *rest: Range) -> Range:
    """The ends of an integer type are no bound to reckon with: a mask of INT64 times -3.4e38 would seem to overflow."""
    return Range(whole=True) if x.whole and x.lo in (-(2**31), -(2**63)) and x.hi >= 2**31 - 1 else x


def _negated(x: Range) -> Range:
    return replace(x, lo=-x.hi, hi=-x.lo)


def _add(_: NodeView, a: Range, b: Range) -> Range:
    if -math.inf in (a.lo, b.lo) and math.inf in (a.hi, b.hi) and min(a.size, b.size) == math.inf:
        return _ANYTHING
    return _from([a, b], [a.lo + b.lo, a.hi + b.hi], whole=a.whole and b.whole)


def _mul(view: NodeView, a: Range, b: Range) -> Range:
    if any(x.size == math.inf and y.lo <= 0 <= y.hi for x, y in ((a, b), (b, a))):
        return _ANYTHING
    ends = [x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    is_square = view.node.inputs[0] is view.node.inputs[-1]
    return _from([a, b], [0, max(ends)] if is_square else ends, whole=a.whole and b.whole)


def _div(_: NodeView, a: Range, b: Range) -> Range:
    if b.lo <= 0 <= b.hi or min(a.size, b.size) == math.inf:
        return _ANYTHING
    return _from([a, b], [x / y for x in (a.lo, a.hi) for y in (b.lo, b.hi)])


def _mod(view: NodeView, a: Range, b: Range) -> Range:
    """Of integers: smaller than the divisor, with its sign, or with the dividend's under `fmod`."""
    if view[0].dtype not in INTEGER_RANGES:
        return _ANYTHING
    sign = a if view.attr("fmod") else b
    return _from([a, b], [(1 - b.size) * (sign.lo < 0), (b.size - 1) * (sign.hi > 0)], whole=True)


def _pow(_: NodeView, x: Range, power: Range) -> Range:
    if power.lo == power.hi and power.whole and power.lo > 0:
        most = ANY_FINITE if _UNBOUNDED < x.size < math.inf else float(np.float64(x.size) ** power.lo) * _SLACK
        return _from([x, power], [-most if power.lo % 2 and x.lo < 0 else 0, most])
    return _from([x, power], [0, math.inf]) if x.lo >= 0 else _ANYTHING


def _abs(_: NodeView, x: Range) -> Range:
    return replace(x, lo=max(x.lo, -x.hi, 0), hi=x.size)


def _extreme(pick: Callable[[Iterable[float]], float], *parts: Range) -> Range:
    return replace(union(parts), lo=pick(part.lo for part in parts), hi=pick(part.hi for part in parts))


def _clip(view: NodeView, x: Range, low: Range | None = None, high: Range | None = None) -> Range:
    if view.since < 11:
        low, high = (_of_array(np.array(view.attr(name, usual))) for name, usual in (("min", -1e39), ("max", 1e39)))
    x = x if low is None else _extreme(max, x, low)
    return x if high is None else _extreme(min, x, high)


def _rising(
    function: Callable[[float], float], least: float = -math.inf, *, whole: bool = False
) -> Callable[..., Range]:
    """For a function that never falls, and gives NaN below `least`."""

    def transfer(_: NodeView, x: Range) -> Range:
        ends = [float(function(max(end, least))) for end in (x.lo, x.hi)]
        if x.hi == ANY_FINITE and _SLACK < ends[1] < math.inf:
            ends[1] = ANY_FINITE
        return _from([x], ends, whole=whole, nan=x.lo < least)

    return transfer


def _within(lo: float, hi: float) -> Callable[..., Range]:
    """For a function with these bounds, which gives NaN only for NaN or an infinity."""
    return lambda _, x: _from([x], [lo, hi], nan=x.size == math.inf)


def _spread(view: NodeView, sources: Sequence[Range | None], size: float, *, signed: bool = True) -> Range:
    """For a sum of many terms."""
    given, dtype = [each for each in sources if each is not None], view[0].dtype
    if dtype is None or not dtype.is_floating_point() or any(each.size == math.inf for each in given):
        raise Unknown
    return _from(given, [-size * _SLACK if signed else 0, size * _SLACK])


def _count(dim: object) -> float:
    return dim if isinstance(dim, int) else 2**31


def _matmul(view: NodeView, a: Range, b: Range) -> Range:
    return _spread(view, [a, b], a.size * b.size * _count(view[0].dims[-1]))


def _sum(view: NodeView, x: Range, *_: Range | None) -> Range:
    if view[0].dtype in INTEGER_RANGES and view.operator in ("CumSum", "ReduceSum"):
        terms = min(view[0].largest_size, symbolic.MAX_INPUT_DIM)
        return _from([x], [min(x.lo, 0) * terms, max(x.hi, 0) * terms], whole=True)
    return _spread(view, [x], x.size * min(view[0].largest_size, 2**63), signed=x.lo < 0)


def _pick(view: NodeView, x: Range, *_: Range | None) -> Range:
    if not view[0].size:  # the extreme of nothing is infinite
        raise Unknown
    return x


def _layer_norm(view: NodeView, x: Range, scale: Range, bias: Range | None = None) -> Range:
    count = math.prod(map(_count, view[0].dims[view.attr("axis") :]))
    found = _spread(view, [x, scale, bias], math.sqrt(count) * scale.size + (bias.size if bias else 0))
    return replace(found, nan=found.nan or view.attr("epsilon") <= 0, proven=found.proven and x.size < 1e14)


_TRANSFERS: dict[str, Callable[..., Range]] = {
    **dict.fromkeys(PICKING, lambda _, x, *rest: x),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "Abs": _abs,
    "Add": _add,
    "Ceil": _rising(np.ceil, whole=True),
    "Clip": _clip,
    "Concat": lambda _, *parts: union(parts),
    "ConstantOfShape": lambda view, _: _of_array(np.zeros(1) if (fill := view.attr("value")) is None else fill.numpy()),
    "Cos": _within(-1, 1),
    "CumSum": _sum,
    "Div": _div,
    "Erf": _within(-1, 1),
    "Exp": _rising(np.exp),
    "Floor": _rising(np.floor, whole=True),
    "Gelu": lambda view, x: _spread(view, [x], x.size),
    "LayerNormalization": _layer_norm,
    "Log": _rising(np.log, 0),
    "MatMul": _matmul,
    "Max": lambda _, *parts: _extreme(max, *parts),
    "Min": lambda _, *parts: _extreme(min, *parts),
    "Mod": _mod,
    "Mul": _mul,
    "Neg": lambda _, x: _negated(x),
    "Pow": _pow,
    "Range": lambda view, start, limit, _: union([start, limit]) if view[0].dtype in INTEGER_RANGES else Range(),
    "Reciprocal": lambda _, x: _from([x], [-math.inf, math.inf] if x.lo <= 0 <= x.hi else [1 / x.lo, 1 / x.hi]),
    "ReduceL2": lambda view, x, *_: _sum(view, _abs(view, x)),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _pick),
    "ReduceMean": _sum,
    "ReduceSum": _sum,
    "Relu": lambda _, x: replace(x, lo=max(x.lo, 0), hi=max(x.hi, 0)),
    "Round": _rising(np.round, whole=True),
    "Sigmoid": lambda _, x: _from([x], [0, 1]),
    "Sign": _rising(np.sign, whole=True),
    "Sin": _within(-1, 1),
    "Softmax": _within(0, 1),
    "Softplus": lambda view, x: _spread(view, [x], max(x.hi, 0) + 1, signed=False),
    "Sqrt": _rising(np.sqrt, 0),
    "Sub": lambda view, a, b: _add(view, a, _negated(b)),
    "Tanh": lambda _, x: _from([x], [-1, 1]),
    "Trilu": lambda _, x, *rest: replace(x, lo=min(x.lo, 0), hi=max(x.hi, 0)),
    "Where": lambda _, condition, a, b: union([a, b]),
    **dict.fromkeys(("Acos", "Acosh", "Asin", "Atanh"), lambda *_: _ANYTHING),
}
