"""Activations in forms that the HTP computes to the last digits of FP16.

Exp gets only arguments from -40 to 0. The HTP's is wrong past 88, and results within 1 leave a model fit to quantize.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from polyfix.authoring import Grade, Need, Site, Tensor, rule
from polyfix.forms.kernels import ACTIVATIONS, GELUS, MEASURED, Kernel, kernel_at
from polyfix.forms.spelled_out import fused_gelu
from polyfix.rules.elementwise.formulas import polynomial

COARSE_KERNELS = Need(lambda target: target.has_coarse_kernels)

_EXP_REACH = 40.0
_GELU_REACH = 6.0
# Minimax fits of log(-2 * gelu(-a) / a) / a, from the constant term up. The second is for `approximate="tanh"`.
_GELU = (-0.797773277, -0.318743593, -0.0359123585, 0.00487370977, -0.00031937181)
_TANH_GELU = (-0.798331354, -0.31518517, -0.0428952646, 0.0126796248, -0.00343990461, 0.000242777194)
_TURN = 6.25  # near 2 pi, with so few digits that FP16 holds its multiples up to 500


@rule(
    *(each for each in ACTIVATIONS if each not in GELUS),
    needs=COARSE_KERNELS,
    grade=Grade.ROUNDING,
    tolerance=1e-5,
    finite_only=True,
)
def spell_out_activation(op: Site, x: Tensor) -> Tensor | None:
    """Writes an activation whose kernel is too coarse with operators that are accurate and are not fused.

    sigmoid(x) = a / (a + b) with a = exp(min(x, 0)) and b = exp(min(-x, 0)), softplus(x) = relu(x) +
    log(1 + exp(-|x|)), and Mish and QuickGelu by those.
    Tanh gets a lower bound ahead of it, and Sin and Cos an angle less its whole turns.
    It fires where a run of the simulator shows the need. Without such a run on known values, it fires on each
    activation that can be far off. See [the QNN HTP](qnn.md#accuracy).
    """
    if not _is_wanted(op):
        return None
    match op.node.op_type:
        case "Sigmoid":
            return _sigmoid(op, x)
        case "QuickGelu":
            return x * _sigmoid(op, x * op.view.attr("alpha", 1.702))
        case "Softplus":
            return _softplus(op, x)
        case "Mish":
            return x * op.Tanh(unfused(op, _softplus(op, x)))
        case "Tanh":
            return op.same(unfused(op, x))[0]
    turns = op.Round(x * (0.5 / math.pi))
    return op.same(x - turns * _TURN - turns * (2 * math.pi - _TURN))[0]


@rule(*GELUS, needs=COARSE_KERNELS, grade=Grade.ROUNDING, tolerance=1e-3, finite_only=True)
def spell_out_gelu(op: Site, x: Tensor) -> dict[ir.Value, Tensor] | None:
    """gelu(x) = relu(x) - a / 2 * exp(a * p(a)) within 3e-6, for a polynomial p and a = min(|x|, 6).

    The HTP's own kernel is coarse in the negative tail: it gives -0.0029 for gelu(-3), which is -0.0040.
    It fires as `spell-out-activation` does, on the operator and on the pattern around Erf.
    """
    if not _is_wanted(op):
        return None
    last = op.node
    if op.view.operator == "Erf" and (pattern := fused_gelu(op.view)):
        x, last = op.tensor(pattern[0]), pattern[1][-1]
    size = op.Min(op.Abs(x), _GELU_REACH)
    exponent = size * polynomial(size, _TANH_GELU if op.view.attr("approximate") == "tanh" else _GELU)
    return {last.outputs[0]: op.Relu(x) - size * 0.5 * op.Exp(exponent)}


def unfused(op: Site, x: Tensor) -> Tensor:
    """With a lower bound at which activations are flat. It parts them from the node ahead, and keeps Exp in reach."""
    return op.Max(x, -_EXP_REACH)


def _sigmoid(op: Site, x: Tensor) -> Tensor:
    share, rest = (op.Exp(op.Clip(each, min=-_EXP_REACH, max=0)) for each in (x, -x))
    return share / (share + rest)


def _softplus(op: Site, x: Tensor) -> Tensor:
    return op.Relu(x) + log_one_plus_exp(op, -op.Abs(x))


def log_one_plus_exp(op: Site, x: Tensor) -> Tensor:
    """For an x that is not positive."""
    return op.Log(op.Exp(unfused(op, x)) + 1)


def _is_wanted(op: Site) -> bool:
    if measured := op.node.meta.get(MEASURED):
        op.detail, op.cost = measured, "It takes several kernels in place of one."
        return True
    if _will_be_measured(op) or (kernel := kernel_at(op.view)) is None or not _can_be_far_off(op, kernel):
        return False
    op.cost = (
        "It takes several kernels in place of one. With --load-inputs or --val-range, the simulator's check keeps "
        "the fast one wherever that is good enough."
    )
    return True


def _will_be_measured(op: Site) -> bool:
    """Made-up floats say nothing of where on its curve an activation works."""
    is_run = op.target.is_simulated and op.work.options.verify and op.work.options.check == "build"
    return is_run and op.node.graph is op.work.model.graph and op.work.has_known_floats


def _can_be_far_off(op: Site, kernel: Kernel) -> bool:
    if op.view.operator in ("Sigmoid", "Tanh"):
        return bool(kernel.layer)
    return op.view.operator not in ("Cos", "Sin")
