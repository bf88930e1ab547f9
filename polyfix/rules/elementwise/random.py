"""Operators that draw random numbers."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.elementwise import random_like_constant, random_seed
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import cut, full, unsqueeze, widened, within_budget

MAX_COMPARISONS = 2**26


@rule("Bernoulli", cures=missing_operator)
def draw_bernoulli(op: Site, p: Tensor, *, seed: float | None) -> Tensor:
    """bernoulli(p) = uniform(0, 1) < p. The distribution is the same, and the numbers drawn are not."""
    chance = p.cast(ir.DataType.FLOAT)
    return (op.RandomUniformLike(chance, seed=seed) < chance).cast(op.outputs[0].dtype)


@rule("Multinomial", cures=missing_operator)
def draw_multinomial(op: Site, x: Tensor, *, dtype: int, sample_size: int, seed: float | None) -> Tensor:
    """Counts the classes whose cumulative probability is below a uniform draw.

    The distribution is the same, and the numbers drawn are not. The budget is 67,108,864 classes times samples.
    """
    batch, classes = x.shape
    if sample_size > 1:
        within_budget(op, classes * sample_size, MAX_COMPARISONS, "comparisons")
    running = op.Unsqueeze(op.CumSum(op.Softmax(widened(x), axis=1), op.const(1)), axes=[1])
    total = cut(op, running, classes - 1, classes, 2)
    draws = op.RandomUniformLike(full(op, [batch, sample_size], 0, running.dtype), seed=seed)
    is_passed = (running <= unsqueeze(op, draws, after=1) * total) & (running < total)
    return op.ReduceSum(is_passed.cast(ir.DataType.INT32), axes=[2], keepdims=0).cast(ir.DataType(dtype))


@rule(*random_seed.operators, cures=random_seed, grade=Grade.INTERFACE, opt_in=True)
def drop_random_seed(op: Site) -> list[Tensor]:
    """Removes `seed`, for a model whose random numbers need not be the same from run to run."""
    return op.same(seed=None)


@rule(*random_like_constant.operators, cures=random_like_constant)
def draw_by_shape(op: Site, like: Tensor) -> Tensor:
    """RandomNormal or RandomUniform with the constant's shape and type, in place of the operator that reads them."""
    settings = {name: op.view.attr(name) for name in op.node.attributes if name != "dtype"}
    return op.emit(op.view.operator.removesuffix("Like"), shape=list(like.shape), dtype=op.outputs[0].dtype, **settings)


@rule("Dropout", cures=missing_operator)
def drop_dropout(op: Site, x: Tensor, *, training_mode: bool = False) -> list[Tensor]:
    """Outside training, Dropout gives its input, and a mask that is all true."""
    op.require(not training_mode, "it is in training mode")
    if not op.view.uses_output(1):
        return [x]
    return [x, op.Expand(op.const(1, op.outputs[1].dtype), op.Shape(x))]
