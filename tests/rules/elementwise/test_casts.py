import onnx
import pytest
from dice import check
from harness import Case, fixed_in, parse, rule_tests
from models.floats import through
from models.htp import htp, unary, within

BY_REFERENCE = {"reference": True, "scopes": ["top", "if", "function"], "builds": ["top"]}
WIDE = {"value_ranges": {"x": (-(2**31), 2**31 - 1)}}
TOP = {"scopes": ["top"]}

CASES = [
    Case(
        "name-cast-type",
        "(float[B] x, int32[1] like) => (int32[B] y) { y = CastLike(x, like) }",
        {"target": "trt10.0"},
        target="trt8.6",
        options={"value_ranges": {"x": (-9, 9)}},
        builds=["top"],
    ),
    Case(
        "compute-in-float",
        "(float16[B,4] x) => (float16[B,4] y) { y = Celu<alpha=2.0>(x) }",
        "(float[B,4] x) => (float[B,4] y) { y = Celu<alpha=2.0>(x) }",
        opset=28,
        **BY_REFERENCE,
    ),
    Case(
        "compute-in-float",
        "(float16[B,1,3,3] x, float[B,2,2,2] g) => (float16[B,1,2,2] y) { y = GridSample(x, g) }",
        "(float[B,1,3,3] x, float[B,2,2,2] g) => (float[B,1,2,2] y) { y = GridSample(x, g) }",
        "grid",
        scopes=["top"],
        reference=True,
        opset=20,
    ),
    Case(
        "cast-uint8-through-float",
        "(int32[B,4] x) => (uint8[B,4] y) { y = Cast<to=2>(x) }",
        {"target": "trt10.0"},
        target="trt8.6",
        options=WIDE,
        **TOP,
    ),
    unary("cast-by-detour", "int32", "16", "Cast<to=9>(x)", result="bool[16]", options=within(-2, 2)),
    unary("cast-by-detour", "uint8", "3,4", "Cast<to=1>(x)", result="float[3,4]", id="uint8"),
    fixed_in(
        "trt11.0",
        "trt10.3",
        "compute-in-float",
        "(float16[B,2] x, float16[2,2] w) => (float16[B,2] y) { y = Gemm<alpha=2.0>(x, w) }",
        id="alpha",
    ),
    unary("cast-by-detour", "float16", "3,4", "Cast<to=9>(x)", result="bool[3,4]", id="half"),
    unary("wrap-before-cast", "int32", "4,4", "Cast<to=2>(x)", result="uint8[4,4]", options=within(-900, 900)),
    unary("pass-output-through-max", "int64", "4,3", "Gather<axis=1>(x, at)", "int64 at={1}", result="int64[4]"),
    htp(
        "truncate-in-floats",
        "(float[4,8] x) => (float[4,8] y) { whole = Cast<to=7>(x) y = Cast<to=1>(whole) }",
        options=within(-3, 3),
    ),
    htp("cast-as-vector", "(int32[2,4,3] x) => (int64[2,3,4] y) { t = Transpose<perm=[0,2,1]>(x) y = Cast<to=7>(t) }"),
]
test_rule = rule_tests(CASES)

T = onnx.TensorProto


@pytest.mark.parametrize("node", ["HardSwish(h)", "Mish(h)", "LpNormalization(h)"])
def test_operators_without_bfloat16_run_in_float(node):
    model = parse(through(T.BFLOAT16, f"r = {node}"), 22)
    assert (
        "compute-in-float" in check(None, model, target="trt-rtx", builds=True, reference=True, tolerance=2**-5).rules
    )
