import numpy as np
from harness import parse, rewrite, rule_tests
from models.htp import htp

WINDOWS = """(float[2,4,4,3] x) => (float[8,4,3] y)
    <float s = {0.01}, uint8 z = {128}, int64[6] split = {2,2,2,2,2,3}, int64[3] rows = {8,4,3}> {
    q0 = QuantizeLinear(x, s, z)  d0 = DequantizeLinear(q0, s, z)  a = Reshape(d0, split)
    q1 = QuantizeLinear(a, s, z)  d1 = DequantizeLinear(q1, s, z)  t = Transpose<perm=[0,1,3,2,4,5]>(d1)
    q2 = QuantizeLinear(t, s, z)  d2 = DequantizeLinear(q2, s, z)  b = Reshape(d2, rows)
    q3 = QuantizeLinear(b, s, z)  y = DequantizeLinear(q3, s, z) }"""
PRODUCT = """(float[2,3,4] x, float[2,5,4] w) => (float[2,5,3] y)
    <float s = {0.01}, float t = {0.03}, uint8 z = {128}> {
    q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  r = QuantizeLinear(w, s, z)
    b = DequantizeLinear(r, s, z)  e = Einsum<equation="bik,bjk->bji">(a, b)
    u = QuantizeLinear(e, t, z)  y = DequantizeLinear(u, t, z) }"""
POOL = """(float[1,2,8,8] x) => (float[1,2,4,4] y) <float s = {0.01}, uint8 z = {128}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
    p = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(d)
    r = QuantizeLinear(p, s, z)  y = DequantizeLinear(r, s, z) }"""

CASES = [htp("complete-quantized-units", WINDOWS)]
test_rule = rule_tests(CASES)


def test_each_new_node_is_a_whole_unit_with_the_scale_of_its_side():
    for text in (WINDOWS, POOL, PRODUCT):
        fixed = rewrite(parse(text), "qnn-htp")
        computing = [node for node in fixed.work.model.graph if not node.op_type.endswith("uantizeLinear")]
        assert len(computing) > 2
        assert {node.inputs[0].producer().op_type for node in computing} == {"DequantizeLinear"}
        assert {user.op_type for node in computing for user in node.outputs[0].consumers()} == {"QuantizeLinear"}
    (product,) = (node for node in computing if node.op_type == "MatMul")
    assert product.outputs[0].consumers()[0].inputs[1].const_value.numpy().round(3) == np.float32(0.03)
