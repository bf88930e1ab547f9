import pytest
from dice import ALL_TARGETS, check, drawn
from harness import Case, parse, rule_tests
from models.attention import case, half

ROTARY = "(float[B,2,S,8] x, float[{}] t) => (float[B,2,S,8] y) {{ y = RotaryEmbedding(x, t, t) }}"
ONCE = {"scopes": ["top"], "reference": True}


def expanded(name, text, opset, target, since):
    """On `target` the operator is expanded, and on `since` it stays."""
    return Case("expand-function", text, {"target": since}, name, target, opset, **ONCE)


CASES = [
    case("expand-function", half("<left_window_size=1>"), half(), "window", opset=25),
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
        "inline-function",
        """<ir_version: 8, opset_import: ["": 17, "my": 1]> main (float[B] x) => (float[B] y) { y = my.Outer<k=0.5>(x) }
        <domain: "my", opset_import: ["": 17, "my": 1]> Outer <k> (v) => (r) { r = my.Inner<a: float = @k>(v) }
        <domain: "my", opset_import: ["": 17]> Inner <a> (v) => (r) { r = LeakyRelu<alpha: float = @a>(v) }""",
        {"target": "trt10.0"},
        target="trt8.6",
        scopes=["top"],
    ),
]
test_rule = rule_tests(CASES)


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


@pytest.mark.parametrize(
    ("call", "function", "target", "is_inlined"),
    [
        ("F(z)", "F (x) => (o) { o = Neg(x) }", "trt10.3", True),
        ("F(z)", "F (x) => (o) { o = Neg(x) }", "trt10.8", False),
        ("F(x)", "F (x) => (o) { o = Neg(x) }", "trt10.3", False),
        ("F(z)", "F (a) => (o) { o = Neg(a) }", "trt10.3", False),
        ("F(z)", "F (a, low) => (o) { o = Clip(a, low) }", "trt-rtx", True),
        ("Abs(z)", "Abs (a) => (o) { o = Neg(a) }", "trt-rtx", True),
    ],
)
def test_a_call_that_the_parser_gets_wrong_is_inlined(call, function, target, is_inlined):
    imports = 'opset_import: ["": 18, "f": 1]'
    main = f"main (float[4] x, float[4] z) => (float[4] y) {{ t = f.{call} y = Add(t, x) }}"
    result = check(
        None, parse(f'<ir_version: 10, {imports}> {main} <domain: "f", {imports}> {function}'), target=target
    )
    assert ("inline-function" in result.rules) == is_inlined
