"""Cases and checks for --no-bool."""

import functools

import numpy as np
import onnx
from harness import Case, parse, rewrite, runner

INF, LOWEST = np.inf, np.finfo(np.float32).min
NO_BOOL = {"no_bool": True}
case = functools.partial(
    Case, near_miss={"options": {}}, options=NO_BOOL, scopes=("top", "scan", "function"), builds=()
)
on_htp = functools.partial(case, target="qnn-htp", scopes=("top",), builds=("top",), id="htp")
WHERE = "(float[{0}] c, float[{0}] a, float[{0}] b) => (float[{0}] y) {{ t = Cast<to=9>(c)  y = Where(t, a, b) }}"


def booleans(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.output, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return [name for name, dtype in types.items() if dtype == onnx.TensorProto.BOOL]


def same_without_booleans(text, **feed):
    original = parse(text)
    result = rewrite(original, no_bool=True)
    assert (result.blockers, booleans(result.model)) == ([], [])
    onnx.checker.check_model(result.model, full_check=True)
    feed = {name: np.asarray(x, getattr(x, "dtype", np.float32)) for name, x in feed.items()}
    for want, got in zip(runner(original)(feed), runner(result.model)(feed), strict=True):
        np.testing.assert_array_equal(got, want)
    return result
