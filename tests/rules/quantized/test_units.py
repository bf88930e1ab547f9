import numpy as np
from harness import rule_tests
from models.htp import htp

ATTENTION = """(float[2,8,24] a, float[2,24,8] b) => (float[2,8,8] y)
    <float fine = {{1.526e-5}}, uint16 none = {{0}}, float s = {{2e-4}}, uint16 z = {{30000}}> {{
    qa = QuantizeLinear(a, fine, none)  da = DequantizeLinear(qa, fine, none)
    qb = QuantizeLinear(b, s, z)  db = DequantizeLinear(qb, s, z)
    m = MatMul(da, {})  q = QuantizeLinear(m, s, z)  y = DequantizeLinear(q, s, z) }}"""
RNG = np.random.default_rng(0)
DATA = {"a": np.float32(RNG.dirichlet([0.2] * 24, [2, 8])), "b": np.float32(RNG.normal(0, 0.4, [2, 24, 8]))}

CASES = [
    htp(
        "sign-second-factor",
        ATTENTION.format("db"),
        near_miss=ATTENTION.format("b"),
        opset=21,
        options={"data": [DATA]},
    )
]
test_rule = rule_tests(CASES)
