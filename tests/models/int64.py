"""Cases for TensorRT 8.6, which computes INT64 as INT32."""

from harness import Case


def case(rule, text, name="", **more):
    return Case(rule, text, {"target": "trt10.0"}, name, target="trt8.6", opset=17, **{"builds": ["top"]} | more)
