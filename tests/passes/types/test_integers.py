import numpy as np
import pytest
from dice import ALL_TARGETS, check, drawn, port_types
from harness import Case, parse, rewrite, rule_tests
from models.integers import typed

TOP = {"scopes": ["top"]}

CASES = [
    typed(
        "widen-integers", "uint8", "(T[B,4] x) => (T[4,B] y) { t = Mul(x, x) y = Transpose(t) }", builds=["top", "if"]
    ),
    typed("widen-integers", "int8", "(T[B,2] x) => (T[B,2] y) <T[2] c = {99, -7}> { y = Add(x, c) }", id="int8", **TOP),
    typed(
        "widen-integers",
        "uint8",
        "(float[B] x) => (T[2] y) <T[2] c = {1, 200}> { y = Identity(c) }",
        id="constant",
        **TOP,
    ),
    typed(
        "widen-integers",
        "int8",
        "(T[B] x) => (T[?] y) <int64[2] p = {1, 1}, T[1] c = {3}> { y = Pad(x, p, c) }",
        id="pad",
        **TOP,
    ),
    Case(
        "widen-integers",
        "(uint8[B,2] x) => (uint8[B,2] y) { y = Concat<axis=1>(x) }",
        "(float[B,2] x) => (float[B,2] y) { y = Concat<axis=1>(x) }",
        "opset-9",
        opset=9,
        **TOP,
    ),
    typed(
        "widen-integers",
        "uint8",
        "(T[B] x) => (bool[B] y) <T[1] c = {1}> { y = Equal(x, c) }",
        id="equal",
        opset=19,
        **TOP,
    ),
]
test_rule = rule_tests(CASES)

# Each step makes a `?` of shape [B,4] from `@`; `w` is a second input and `c` a constant without zeros.
STEPS = [
    *(f"? = {name}(@, w)" for name in ("Add", "Sub", "Mul", "Max", "Min")),
    *(f"? = {name}(@, c)" for name in ("Mul", "Div", "Mod", "Mod<fmod=1>")),
    "?t = Less(@, w) ? = Where(?t, @, c)",
    "?t = Transpose(@) ? = Transpose(?t)",
    "?t = ArgMax<axis=1>(@) ?u = GatherElements<axis=1>(w, ?t) ? = Sub(@, ?u)",
    "?t = Cast<to=6>(@) ? = CastLike(?t, w)",
    "?t = Cast<to=3>(@) ? = CastLike(?t, w)",
    "?t = Cast<to=4>(@) ? = CastLike(?t, w)",
    "? = Clip(@, low, high)",
]


def extremes(kind, shape, rng):
    info = np.iinfo(kind)
    data = rng.integers(info.min, info.max, shape, kind, endpoint=True)
    data.flat[rng.integers(0, data.size, 2)] = info.min, info.max
    return data


@drawn(65)
def test_any_integer_program_wraps_as_its_type_does(dice):
    build = dice.seed < 5
    kind = dice.pick("int8", "uint8", "int16", "uint16", "uint32", "uint64")
    steps = [dice.pick(*STEPS) for _ in range(dice.number(1, 4))]
    target = dice.pick(*ALL_TARGETS)
    nodes = " ".join(step.replace("@", f"v{i}").replace("?", f"v{i + 1}") for i, step in enumerate(steps))
    model = parse(
        f"""({kind}[B,4] v0, {kind}[B,4] w) => ({kind}[B,4] v{len(steps)})
        <{kind}[4] c = {{3, 7, 100, 1}}, {kind} low = {{2}}, {kind} high = {{90}}> {{ {nodes} }}"""
    )
    if target == "trt8.6" and kind in ("uint32", "uint64"):
        assert {blocker.limit for blocker in rewrite(model, target).blockers} >= {"missing-type"}
        return
    rng = np.random.default_rng(0)
    data = [{name: extremes(kind, (size, 4), rng) for name in ("v0", "w")} for size in (1, 2, 9)]
    check(None, model, target=target, builds=build, reference=True, data=data)


@pytest.mark.parametrize(
    ("kind", "target", "port"),
    [
        ("uint8", "trt8.6", "UINT8"),
        ("int8", "trt10.0", "INT8"),
        ("int8", "trt8.6", "INT32"),
        ("uint32", "trt-rtx", "INT64"),
    ],
)
def test_a_port_changes_only_where_the_target_lacks_its_type(kind, target, port):
    result = rewrite(parse(f"({kind}[B] x) => ({kind}[B] y) <{kind} c = {{3}}> {{ y = Mul(x, c) }}"), target)
    assert port_types(result.model) == [port, port]
    assert any(fix.grade == "changes the interface" for fix in result.fixes) == (port != kind.upper())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            '(uint8[1,2,2,1] x) => (uint8[1,4,4,1] y) <float[4] s = {1,2,2,1}> { y = Resize<mode="linear">(x, "", s) }',
            "fixed point",
        ),
        ("(int32[B,512,512] x) => (int32[B,512,512] y) { y = MatMul(x, x) }", "budget"),
        ("(int32[B] x) => (int32[B] y) <float n = {0.5}> { y = Pow(x, n) }", "fractional"),
    ],
)
def test_what_has_no_exact_form_stays_a_blocker(text, reason):
    result = rewrite(parse(text), "trt10.3")
    assert result.fixes == []
    assert reason in " ".join(result.blockers[0].declined)


def test_the_constant_bounds_of_an_int8_clip_reach_the_parser_as_int32():
    model = parse("(int8[B] x) => (int8[B] y) <int8 low = {-2}, int8 high = {2}> { y = Clip(x, low, high) }")
    result = check("widen-integers", model, builds=True)
    (clip,) = (node for node in result.work.model.graph if node.op_type == "Clip")
    assert clip.inputs[1].const_value.dtype.name == "INT32"


def test_a_zero_point_that_is_also_a_number_does_not_hold_the_arithmetic_back():
    text = """(float[4] x, int8[4] n) => (float[4] y, int8[4] m) <float scale={0.5}, int8 zero={0}> {
        q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero)  m = Max(n, zero) }"""
    check("widen-integers", parse(text))
