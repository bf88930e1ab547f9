"""Fixes selections at real sizes for TensorRT-RTX, and prints the activation memory from the builder's log."""

import math

import onnx

import polyfix

NMS = """(float[{0},{2},4] boxes, float[{0},{1},{2}] x) => (int64[?,3] y)
    <int64[1] most = {{{3}}}, float[1] overlap = {{0.45}}, float[1] least = {{0.25}}>
    {{ y = NonMaxSuppression(boxes, x, most, overlap, least) }}"""
BEST = """(float[1000000] x) => (float[?] y, int64[?] at) <int64[1] zero = {{0}}, int64[1] k = {{{0}}}> {{
    all = Shape(x) values, order = TopK(x, all) y = Slice(values, zero, k) at = Slice(order, zero, k) }}"""
MODELS = {
    "NMS, 8 x 80 x 8,400 scores, 100 for each class": NMS.format(8, 80, 8400, 100),
    "NMS, 5,000 boxes, 1,000 kept": NMS.format(1, 1, 5000, 1000),
    "NonZero, 1080 x 1920": "(bool[1080,1920] x) => (int64[2,?] y) { y = NonZero(x) }",
    "Sort of a million, first 1,000": BEST.format(1000),
    "Sort of a million, first 10,000": BEST.format(10000),
}


def measure(text: str) -> tuple[int, int]:
    """The bytes of activations, and the number of elements that it selects from."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> main {text}')
    engine = polyfix.fix(model, target="trt-rtx", verify=False).report.engine
    assert engine is not None
    return engine.activation_memory, math.prod(
        dim.dim_value for dim in model.graph.input[-1].type.tensor_type.shape.dim
    )


if __name__ == "__main__":
    for name, text in MODELS.items():
        size, elements = measure(text)
        print(f"{name:48} {size / 1e6:6.1f} MB {size / elements:8.1f} bytes for each element")
