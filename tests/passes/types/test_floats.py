import numpy as np
import onnx
import pytest
from dice import ALL_TARGETS, check, drawn, port_types
from harness import Case, parse, rewrite, rule_tests, runner
from models.floats import through

T = onnx.TensorProto
DOUBLE = "(double[B,2] x) => (double[B,2] y) <double[2,2] w = {0.1, 0.2, 0.3, 0.4}> { t = MatMul(x, w) y = Relu(t) }"
BY_REFERENCE = {"reference": True, "scopes": ["top", "if", "function"], "builds": ["top"]}

CASES = [
    Case("narrow-double", DOUBLE, {"target": "trt-rtx"}, target="trt8.6", builds=["top", "loop"]),
    Case(
        "narrow-double",
        through(T.DOUBLE, "s = Shape(h) c = ConstantOfShape<value = double[1] {2}>(s) r = Pow(h, c)"),
        {"target": "trt-rtx"},
        "inside",
        target="trt11.0",
        scopes=["top"],
    ),
    Case("widen-bfloat16", through(T.BFLOAT16), {"target": "trt10.0"}, target="trt8.6", **BY_REFERENCE),
    Case("widen-small-floats", through(T.FLOAT8E5M2), through(T.FLOAT16), opset=21, **BY_REFERENCE),
]
test_rule = rule_tests(CASES)


def test_double_ports_become_float_and_the_report_says_so():
    result = rewrite(parse(DOUBLE), "trt10.3")
    assert port_types(result.model) == ["FLOAT", "FLOAT"]
    assert {fix.node for fix in result.fixes if fix.grade == "changes the interface"} == {"x", "y"}


@pytest.mark.parametrize("target", ["trt10.3", "trt-rtx"])
@pytest.mark.parametrize("number", ["1e300", "1e-300"])
def test_a_double_beyond_float_is_a_blocker(number, target):
    result = rewrite(parse(f"(double[B] x) => (double[B] y) <double c = {{{number}}}> {{ y = Mul(x, c) }}"), target)
    assert "double-constant" in {blocker.limit for blocker in result.blockers}
    assert port_types(result.model) == ["DOUBLE", "DOUBLE"]


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("kind", [T.FLOAT8E4M3FN, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2, T.FLOAT8E5M2FNUZ, T.FLOAT4E2M1])
def test_a_cast_to_a_small_float_rounds_every_value_as_before(kind, saturate):
    """All the FLOAT16 values and their neighbours in FLOAT, which includes each tie of these types."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    halves = halves[~np.isnan(halves)]
    x = np.concatenate([halves, np.nextafter(halves, np.float32(0)), halves * np.float32(1 + 2**-23)])
    model = parse(through(kind, attributes=f", saturate={saturate}", shape="[N]"), 24)
    (got,), (want,) = (runner(*args)({"x": x}) for args in ([rewrite(model).model], [model, True]))
    np.testing.assert_array_equal(got, want)


WHOLE = [T.INT4, T.INT8, T.UINT8, T.INT16, T.UINT16, T.INT32, T.UINT32, T.INT64, T.UINT64, T.BOOL]
REAL = [T.FLOAT16, T.DOUBLE, T.FLOAT8E4M3FN, T.FLOAT8E5M2]


@drawn(65)
def test_any_chain_of_casts_keeps_its_values(dice):
    build = dice.seed < 5
    kinds = [dice.pick(*WHOLE) for _ in range(dice.number(1, 3))]
    last = dice.pick(T.INT32, *REAL)
    target = dice.pick(*ALL_TARGETS)
    if target == "trt8.6":
        kinds = [kind for kind in kinds if kind not in (T.UINT32, T.UINT64)]
    nodes = " ".join(f"v{i + 1} = Cast<to={kind}>(v{i})" for i, kind in enumerate([*kinds, last, T.FLOAT]))
    model = parse(f"(int32[N] v0) => (float[N] v{len(kinds) + 2}) {{ {nodes} }}", 24)
    data = np.array([0, 1, -1, 7, 8, -9, 127, 128, 255, 256, -129, 32768, 65535, -70000], np.int32)
    check(None, model, target=target, builds=build, reference=True, data=[{"v0": data}])


def test_fp16_starts_from_float_on_rtx_too():
    assert port_types(rewrite(parse(DOUBLE), "trt-rtx", fp16=True).model) == ["FLOAT", "FLOAT"]
