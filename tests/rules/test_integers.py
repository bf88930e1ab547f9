"""Small and unsigned integers, and operators that refuse integers or booleans."""

import numpy as np
import pytest
from dice import ALL_TARGETS, check, drawn, port_types
from harness import Case, parse, rewrite, rule_tests

WIDE = {"value_ranges": {"x": (-(2**31), 2**31 - 1)}}
TOP = {"scopes": ["top"]}


def typed(rule, kind, text, miss="float", **more):
    """`T` in the text is the type; with another type the rule must not fire."""
    return Case(rule, text.replace("T[", f"{kind}["), text.replace("T[", f"{miss}["), **more)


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
    Case(
        "cast-uint8-through-float",
        "(int32[B,4] x) => (uint8[B,4] y) { y = Cast<to=2>(x) }",
        {"target": "trt10.0"},
        target="trt8.6",
        options=WIDE,
        **TOP,
    ),
    typed("reduce-bool-as-integer", "bool", "(T[B,4] x) => (T[1,1] y) { y = ReduceMin(x) }", opset=20, builds=["top"]),
    typed(
        "move-as-float",
        "int32",
        '(T[B,1,2,2] x) => (T[B,1,4,4] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, "", s) }',
        options=WIDE,
        builds=["top"],
    ),
    typed(
        "move-as-float",
        "bool",
        "(T[B,4,2,2] x) => (T[B,1,4,4] y) { y = DepthToSpace<blocksize=2>(x) }",
        id="bool",
        **TOP,
    ),
    typed("rectify-integers", "int32", "(T[B,4] x) => (T[B,4] y) { y = Relu(x) }", options=WIDE, builds=["top"]),
    typed(
        "multiply-integer-matrices",
        "int32",
        "(T[B,2,3] x, T[3,4] w) => (T[B,2,4] y) { y = MatMul(x, w) }",
        options={"value_ranges": {"": (-20000, 20000)}},
        builds=["top"],
    ),
    typed("einsum-to-matmul", "int32", '(T[B,3] x) => (T[B,B] y) { y = Einsum<equation="ab,cb->ac">(x, x) }', **TOP),
    Case(
        "cast-exponent",
        "(float[B,4] x, int32[4] n) => (float[B,4] y) { y = Pow(x, n) }",
        {"target": "trt10.8"},
        target="trt10.7",
        builds=["top"],
    ),
    Case(
        "square-and-multiply",
        "(int32[B,4] x) => (int32[B,4] y) <float n = {5}> { y = Pow(x, n) }",
        {"target": "trt10.12"},
        target="trt10.11",
        options={"value_ranges": {"x": (-70, 70)}},
        builds=["top"],
    ),
    Case(
        "square-and-multiply",
        "(int64[N] x, int64[N] n) => (int64[N] y) { y = Pow(x, n) }",
        {"target": "trt10.12"},
        "live",
        target="trt10.11",
        options={"data": [{"x": np.array([0, 0, 2, -3, -1, -1, 1, 2]), "n": np.array([0, 70, 52, 7, 99, -3, -2, -1])}]},
        **TOP,
    ),
    typed(
        "locate-integer-extreme",
        "int32",
        "(T[B,6] x) => (int64[B,1] y) { y = ArgMin<axis=1, select_last_index=1>(x) }",
        target="trt8.6",
        options={"value_ranges": {"x": (2**30, 2**30 + 3)}},
        builds=["top"],
    ),
    typed(
        "rank-integers-by-digits",
        "int32",
        "(T[B,9] x) => (T[B,3] y, int64[B,3] i) <int64[1] k = {3}> { y, i = TopK(x, k) }",
        target="trt8.6",
        options={"value_ranges": {"x": (2**30, 2**30 + 600)}},
        builds=["top"],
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


@drawn(15)
def test_integers_are_ranked_exactly(dice):
    k = dice.number(1, 7)
    largest = dice.number(0, 1)
    axis = dice.pick(0, -1)
    spread = dice.pick(3, 600, 2**31)
    node = f"y, i = TopK<axis={axis}, largest={largest}>(x, k)"
    model = parse(f"(int32[A,B] x) => (int32[?,?] y, int64[?,?] i) <int64[1] k = {{{k}}}> {{ {node} }}", 17)
    rng = np.random.default_rng(k)
    data = [{"x": (rng.integers(0, spread, (7, 9)) * sign + 2**30).astype(np.int32)} for sign in (1, -1)]
    check(None, model, target="trt8.6", data=data)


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
