"""Operators that are expanded through their bodies, and the norms with further outputs."""

import numpy as np
import pytest
from dice import ALL_TARGETS, check, drawn
from harness import Case, parse, rewrite, rule_tests, runner

LAYER_NORM = "(float[B,3,4] x, float[3,4] s) => (float[B,3,4] y{}) {{ y{} = LayerNormalization<axis=1>(x, s) }}"
BATCH_NORM = """(float[B,2,3] x) => (float[B,2,3] y{}) <float[2] s = {{2, 3}}, float[2] b = {{1, 0}}>
    {{ y{} = BatchNormalization<training_mode={}>(x, s, b, b, s) }}"""
CACHE = (
    """(float[B,2,{0},4] cache, float[B,2,1,4] new) => (float[B,2,{0},4] y) {{ {1} = TensorScatter(cache, new) {2} }}"""
)
GROUP_NORM = "(float[{0}] x, float[4] s) => (float[{0}] y) {{ y = GroupNormalization<num_groups=2>(x, s, s) }}"
ROTARY = "(float[B,2,S,8] x, float[{}] t) => (float[B,2,S,8] y) {{ y = RotaryEmbedding(x, t, t) }}"
ONCE = {"scopes": ["top"], "reference": True}


def expanded(name, text, opset, target, since):
    """On `target` the operator is expanded, and on `since` it stays."""
    return Case("expand-function", text, {"target": since}, name, target, opset, **ONCE)


CASES = [
    Case(
        "expand-function",
        "(float[B,T,4] x, float[4] g) => (float[B,T,4] y) { y = RMSNormalization(x, g) }",
        {"target": "trt10.15"},
        target="trt10.14",
        opset=23,
        builds=["top", "loop"],
    ),
    expanded("gelu", '(float[B,4] x) => (float[B,4] y) { y = Gelu<approximate="tanh">(x) }', 20, "trt8.6", "trt10.0"),
    expanded("swish", "(float[B,4] x) => (float[B,4] y) { y = Swish<alpha=0.5>(x) }", 24, "trt10.15", "trt11.0"),
    Case("expand-function", ROTARY.format("1,S,4"), ROTARY.format("B,S,4"), "rotary-batch", opset=23, **ONCE),
    Case(
        "group-norm-as-instance-norm",
        GROUP_NORM.format("B,4,T,3"),
        {"target": "trt10.9"},
        target="trt10.8",
        opset=21,
        builds=["top"],
    ),
    Case("group-norm-as-instance-norm", GROUP_NORM.format("B,4"), GROUP_NORM.format("B,4,T"), "rank", opset=21, **ONCE),
    Case(
        "split-layer-norm-statistics",
        LAYER_NORM.format(", float[B,1,1] m, float[B,1,1] r", ", m, r"),
        LAYER_NORM.format("", ""),
        options={"value_ranges": {"x": (9, 11)}},
        builds=["top"],
    ),
    Case(
        "decompose-training-batch-norm",
        BATCH_NORM.format(", float[2] m, float[2] v", ", m, v", 1),
        BATCH_NORM.format("", "", 0),
        scopes=["top", "function"],
        builds=["top"],
    ),
    Case(
        "multiply-all-groups",
        "(float[B,3] x, float[5,3,2] w, int64[B,2] g) => (float[B,2,2] y) { y = GroupedMatMul(x, w, g) }",
        "(float[B,3] x, float[5000,3,2] w, int64[B,2] g) => (float[B,2,2] y) { y = GroupedMatMul(x, w, g) }",
        opset=29,
        scopes=["top"],
        reference=True,
    ),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize(
    ("text", "stays"),
    [
        (CACHE.format(3, "y", ""), True),
        (CACHE.format("T", "y", ""), False),
        (CACHE.format(3, "t", "y = Neg(t)"), False),
    ],
)
def test_tensor_scatter_stays_only_on_a_static_cache_at_the_ports(text, stays):
    assert (
        "TensorScatter" in check(None, parse(text, 24), target="trt-rtx", builds=True, reference=True).operators
    ) == stays


def test_bernoulli_draws_ones_with_the_given_chance():
    result = rewrite(parse("(float[N,3] p) => (float[N,3] y) { y = Bernoulli(p) }"))
    (drawn,) = runner(result.model)({"p": np.tile(np.float32([0, 0.9, 1]), (10000, 1))})
    assert ("draw-bernoulli" in result.rules, result.blockers) == (True, [])
    np.testing.assert_allclose(drawn.mean(axis=0), [0, 0.9, 1], atol=0.05)


def losses(dice):
    operator = dice.pick("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
    extra, reduction = ",T" * dice.number(0, 2), dice.pick("none", "sum", "mean")
    ignore, weighted = dice.pick("", ", ignore_index=1"), dice.flip()
    return parse(
        f"""(float[B,5{extra}] x, {dice.pick("int32", "int64")}[B{extra}] t, float[5] w)
        => (float{f"[B{extra}]" * (reduction == "none")} y)
        {{ y = {operator}<reduction="{reduction}"{ignore}>(x, t{", w" * weighted}) }}""",
        dice.pick(12, 13, 18, 22),
    )


def rotations(dice):
    shape, heads = dice.pick(("B,2,S,8", ""), ("B,S,16", ", num_heads=2"))
    turned, indexed = dice.pick(0, 4, 8), dice.flip()
    table = f"float[{9 if indexed else 'B,S'},{(turned or 8) // 2}]"
    attributes = f"interleaved={dice.number(0, 1)}, rotary_embedding_dim={turned}{heads}"
    return parse(
        f"""(float[{shape}] x, {table} cos, {table} sin, int64[B,S] at) => (float[{shape}] y)
        {{ y = RotaryEmbedding<{attributes}>(x, cos, sin{", at" * indexed}) }}""",
        23,
    )


def norms(dice):
    kind, axis = dice.pick("float", "float16"), dice.pick(-1, -2, 1, 2)
    scale = "4" if axis in (-1, 2) else "3,4"
    outputs, operator = dice.pick(("", "RMS"), (", m, r", "Layer"), (', "", r', "Layer"))
    results = "".join(f", float[?,?,?] {name}" for name in "mr" if name in outputs)
    return parse(
        f"""({kind}[B,3,4] x, {kind}[{scale}] s) => ({kind}[B,3,4] y{results})
        {{ y{outputs} = {operator}Normalization<axis={axis}, epsilon=0.01>(x, s) }}""",
        23,
    )


def causal_convolutions(dice):
    activation = dice.pick("none", "silu")
    size, past = dice.number(2, 4), dice.flip()
    return parse(
        f"""(float[B,3,T] x, float[3,1,{size}] w, float[3] b, float[B,3,{size - 1}] past)
        => (float[B,3,T] y, float[B,3,{size - 1}] state)
        {{ y, state = CausalConvWithState<activation="{activation}">(x, w, b{", past" * past}) }}""",
        29,
    )


@pytest.mark.parametrize("models", [losses, rotations, norms, causal_convolutions])
@drawn(14)
def test_any_expansion_keeps_its_values(dice, models):
    build = dice.seed < 2
    model = models(dice)
    target = "trt10.3" if build else dice.pick(*ALL_TARGETS)
    check(None, model, target=target, builds=build, reference=True)
