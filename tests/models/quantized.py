"""Cases and weights for quantized operators."""

import numpy as np
import onnx
from harness import Case, parse

CONSTANTS = """
    float s = {0.01}, int8 z = {0}, uint8 u = {113}, uint8 mid = {128}, uint8 u0 = {0}, int8[2,2] w = {-11,36,69,-90},
    uint8[2,2] uw = {3,200,128,77}, int32[2] bias = {1500,-700}, int8[1,1,1,2] kernel = {87,-96},
    int8 five = {5}, int8[2] small = {15,-7}, int64[4] pads = {0,1,0,0}
"""


def case(rule, nodes, ports="(float[B,2] x) => (float[B,2] y)", *, miss, **fields):
    """`miss` is a near miss, or a piece of the text and what replaces it in the near miss."""
    text = f"{ports} <{CONSTANTS}> {{ {nodes} }}"
    near_miss = text.replace(*miss) if isinstance(miss, tuple) else miss
    fields = {"scopes": ("top", "loop", "function"), "builds": ("top",), **fields}
    return Case(rule, text, near_miss, **fields)


def assembled(text, constants, opset=17):
    model = parse(text, opset)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return model


def between(operator):
    return f"q = QuantizeLinear(x, s, u) r = {operator} y = DequantizeLinear(r, s, u)"


def weights(dice, dtype, *shape):
    """Signed ones have 7 bits, or ONNX Runtime's sums would saturate on a CPU without VNNI."""
    return dice.codes(dtype, shape) // (2 if dtype == np.int8 else 1)
