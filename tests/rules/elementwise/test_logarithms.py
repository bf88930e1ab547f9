import numpy as np
from harness import rule_tests
from models.htp import htp, within

SCALED = """(float[4,8] x) => (float[4,8] y) <float k = {{{}}}, float one = {{1}}>
    {{ m = Mul(x, k)  a = Add(m, one)  y = Log(a) }}"""
MEL = """(float[6,3] re, float[6,3] im) => (float[6,2] y)
    <float two = {{2}}, float floor = {{1e-10}}, float[3,2] filters = {{0.02,0,0.01,0.003,0,0.02}}>
    {{ a = Pow(re, two)  b = Mul(im, im)  power = Add(a, b)
       mel = MatMul(power, filters)  c = {}(mel, floor)  y = Log(c) }}"""
ENERGY = """(float[6,3] re, float[6,3] im) => (float[6] y) <float floor = {1e-9}, int64[1] last = {1}>
    { a = Mul(re, re)  e = ReduceMean<keepdims=0>(a, last)  c = Add(floor, e)  y = Log(c) }"""
LOUDNESS = np.float32([0, 1e-4, 1e-3, 0.1, 10, 3000])[:, None]
FRAMES = {"data": [{"re": LOUDNESS * np.float32([1, -0.7, 2]), "im": LOUDNESS * np.float32([0, 3, -1])}]}
SILENCE = {"data": [{"x": np.linspace(0, 8, 32, dtype=np.float32).reshape(4, 8)}]}

CASES = [
    htp("log-term-by-term", SCALED.format(2**20), near_miss=SCALED.format(4), options=SILENCE),
    htp("log-term-by-term", SCALED.format(2**20), options=within(-1, 1), id="negative"),
    htp("log-term-by-term", MEL.format("Add"), options=FRAMES, id="mel"),
    htp("log-term-by-term", MEL.format("Clip"), options=FRAMES, id="clipped"),
    htp("log-term-by-term", ENERGY, options=FRAMES, id="energy"),
]
test_rule = rule_tests(CASES)
