import numpy as np
import onnx
import pytest
from dice import TARGETS, Fixed, check, one_node
from harness import Case, fixed_in, parse, rewrite, rule_tests
from models.htp import htp

CONV = "(float[B,1,3,3] x, float[1,1,2,2] w) => (float[B,1,2,2] y) { y = Conv(x, w) }"
DEQUANTIZE = (
    "(float[B,2] x) => (float[B,2] y) <int8[2,2] q = {1,2,3,4}, @> { w = DequantizeLinear(q, s) y = MatMul(x, w) }"
)

GEMM = "(float[B,2] x, float[2,2] w) => (float[B,2] y) { y = Gemm(x, w, @) }"
SAME = '(float[B,1,4,4] x) => (float[B,1,4,4] y) { y = MaxPool<kernel_shape=[3,3], auto_pad="SAME_UPPER"@>(x) }'
TOP_K = "(float[4,3,3] x) => (float[?,?,?] y) <int64[1] k = {{2}}> {{ y, i = TopK<axis={}>(x, k) }}"
CASES = [
    fixed_in(
        "trt10.0",
        "trt8.6",
        "constant-as-tensor",
        "(float[4,B] x) => (float[B] y) { i = Constant<value_int=2>() y = Gather(x, i) }",
    ),
    Case("drop-unnamed-inputs", GEMM.replace("@", '""'), GEMM.replace("@", "x"), builds=["top"]),
    fixed_in(
        "trt10.9",
        "trt10.3",
        "state-skipped-input",
        """(float[6,B] x) => (float[3,B] y) <int64[1] a = {0}, int64[1] b = {6}, int64[1] c = {2}>
        { y = Slice(x, a, b, "", c) }""",
    ),
    fixed_in(
        "trt10.0",
        "trt8.6",
        "drop-empty-axes",
        "(float[B,3] x) => (float[1,1] y) <int64[0] a = {}> { y = ReduceSum(x, a) }",
    ),
    fixed_in("trt11.0", "trt10.3", "state-kernel-shape", CONV),
    Case("drop-idle-pads", SAME.replace("@", ", pads=[0,0,0,0]"), SAME.replace("@", ""), builds=["top"]),
    fixed_in("trt10.0", "trt8.6", "state-zero-point", DEQUANTIZE.replace("@", "float s = {0.5}")),
    fixed_in("trt-rtx", "trt10.3", "state-quantization-axis", DEQUANTIZE.replace("@", "float[2] s = {0.5,2}")),
    htp("count-axis-from-start", TOP_K.format(-3), near_miss=TOP_K.format(-1)),
]
test_rule = rule_tests(CASES)


def test_an_axes_input_is_a_blocker_where_the_opset_must_stay():
    text = """(float[B,2,3] x, float[1] s) => (float[B,1,3] y) <int64[1] a = {1}>
        { n = GroupNormalization<num_groups=1>(x, s, s) y = ReduceMean(n, a) }"""
    assert [(each.limit, each.misread) for each in rewrite(parse(text), "trt8.6").blockers] == [("axes-input", True)]


@pytest.mark.parametrize("target", TARGETS)
def test_what_polyfix_writes_is_plain_for_every_target(target):
    off = {"disable": ["constant-as-tensor", "state-kernel-shape"]}
    body = rewrite(parse("(float[B,T] x, int64[2] s) => (float[?,?] y) { y = CenterCropPad(x, s) }"), target, **off)
    assert "expand-function" in body.rules
    assert "value_int" not in onnx.printer.to_text(body.model)
    text = "(uint8[B,1,3,3] x, uint8[1,1,2,2] w) => (int32[B,1,2,2] y) { y = ConvInteger(x, w) }"
    nodes = [node for node in rewrite(parse(text), target, **off).work.model.graph if node.op_type == "Conv"]
    assert {tuple(node.attributes.get_ints("kernel_shape")) for node in nodes} == {(2, 2)}


def test_empty_sizes_beside_scales():
    x, nothing = np.ones([1, 1, 2, 2], np.float32), np.zeros(0, np.float32)
    inputs = [x, Fixed(nothing), Fixed([1, 1, 2, 2], "float32"), Fixed(nothing, "int64")]
    check("drop-empty-sizes", *one_node("Resize", inputs, opset=11), expected=[np.tile(x, [2, 2])], builds=True)
