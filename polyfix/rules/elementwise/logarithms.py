"""The Log of a formula, computed from the logarithms of its terms."""

from __future__ import annotations

import math

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.logarithms import Term, log_beyond_fp16, term_at
from polyfix.rules.elementwise.accurate import log_one_plus_exp, unfused

_LOG_OF_ZERO = -200.0  # far below the logarithm of any FLOAT
_LARGEST_SUM = 2.0**15


@rule("Log", cures=log_beyond_fp16, grade=Grade.ROUNDING, tolerance=1e-4, finite_only=True)
def log_term_by_term(op: Site, x: Tensor) -> Tensor:
    """Moves the Log ahead of the squares and factors, as in log(k * x * x) = log(k) + 2 * log(|x|).

    log(a + b) = max(log a, log b) + log(1 + exp(-|log a - log b|)). A sum over an axis, such as a mel filter's, is
    taken relative to its largest term. So no tensor on the way leaves the range of FP16.
    """
    return _log(op, term_at(x.value, op.facts))


def _log(op: Site, term: Term, is_clipped: bool = False) -> Tensor:
    """`is_clipped` says that a floor further on takes the place of negative values."""
    if term.node is None:
        x = op.tensor(term.value)
        if term.kind == "plain" and not is_clipped:
            op.detail = f"Assumes that '{term.value.name}' is not negative."
        return _log_of(op, op.Abs(x) if term.kind == "size" else op.Relu(x) if is_clipped else x)
    is_added = term.node.operator == "Add"
    if is_clipped and is_added and not term.is_proven:
        return _log(op, Term("plain", term.value), is_clipped)
    first = _log(op, term.parts[0], is_clipped or (term.kind == "floor" and not is_added))
    match term.kind:
        case "power":
            return first * term.number
        case "scaled":
            return first + math.log(term.number)
        case "floor":
            floor = op.const(math.log(term.number))
            return _log_of_sum(op, first, floor) if is_added else op.Max(first, floor)
        case "sum":
            return _log_of_sum(op, first, _log(op, term.parts[1]))
        case "moved":
            return op.redo(term.node, first, *(each and op.tensor(each) for each in term.node.node.inputs[1:]))[0]
    return _log_of_mixed(op, term, first)


def _log_of(op: Site, x: Tensor) -> Tensor:
    """The HTP's Log gives -7.6 for 0."""
    return op.Where(op.Equal(x, 0), _LOG_OF_ZERO, op.Log(x))


def _log_of_sum(op: Site, a: Tensor, b: Tensor) -> Tensor:
    return op.Max(a, b) + log_one_plus_exp(op, -op.Abs(a - b))


def _log_of_mixed(op: Site, term: Term, logs: Tensor) -> Tensor:
    view, source = term.node, op.tensor(term.parts[0].value)
    assert view is not None
    if view.operator == "MatMul":
        at = int(view[0].is_constant)
        axes, weights = [-1 - at], op.tensor(view.input_value(1 - at))
        most = float(weights.constant.sum(axis=at - 2).max())
    else:
        at, axes = 0, view.ints("axes") or []
        most = math.prod(map(source.static, axes))
    shift = op.ReduceMax(logs, axes=axes) - float(np.floor(np.log(_LARGEST_SUM / max(most, 1))))
    inputs = [each and op.tensor(each) for each in view.node.inputs]
    inputs[at] = op.Exp(unfused(op, logs - shift))
    (mixed,) = op.redo(view, *inputs)
    return _log_of(op, mixed) + (shift if view.attr("keepdims", 1) else op.Squeeze(shift, axes=axes))
