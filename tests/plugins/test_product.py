"""`--plugins` at real sizes: TensorRT-RTX refuses each model, and builds it once polyfix has mapped it to a plugin."""

import shlex

import onnx
import pytest
from command import sanitize, saved

from .toolchain import needs_compiler, needs_headers

pytestmark = [needs_headers, needs_compiler]

MODELS = {
    "NonZero": ("(float[{n}] x) => (int64[1,?] y) {{ r = Relu(x)  y = NonZero(r) }}", {"x": "[{n}]"}, 10**6),
    "PolyfixNonMaxSuppression": (
        """(float[1,{n},4] b, float[1,80,{n}] s) => (int64[?,3] y)
        <int64[1] most = {{100}}, float[1] iou = {{0.5}}, float[1] least = {{0.25}}> {{
        y = NonMaxSuppression(b, s, most, iou, least) }}""",
        {"b": "[1,{n},4]", "s": "[1,80,{n}]"},
        8400,
    ),
    "PolyfixUnique": (
        "(int64[{n}] x) => (int64[?] y, int64[?] a, int64[?] b, int64[?] c) {{ y, a, b, c = Unique(x) }}",
        {"x": "[{n}]"},
        10**6,
    ),
    "PolyfixTopK": (
        "(float[1,{n}] x) => (float[1,50000] y, int64[1,50000] i) <int64[1] k = {{50000}}> {{ y, i = TopK(x, k) }}",
        {"x": "[1,{n}]"},
        10**6,
    ),
    "PolyfixScatterND": (
        """(float[100000,4] x, int64[{n},1] i, float[{n},4] u) => (float[100000,4] y) {{
        y = ScatterND<reduction="add">(x, i, u) }}""",
        {"i": "[{n},1]", "u": "[{n},4]"},
        10**6,
    ),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("plugin", MODELS)
def test_a_refused_model_builds_with_its_plugin(library, tmp_path, plugin, dynamic):
    text, shapes, size = MODELS[plugin]
    source, out = saved(text.format(n="N" if dynamic else size), tmp_path / "m.onnx"), tmp_path / "a b.onnx"
    flags = ["--target", "trt-rtx", "--disable", "nms-by-loop", "--disable", "non-zero-by-counting"]
    for point, length in {"min": size // 10, "opt": size // 2, "max": size}.items() if dynamic else ():
        flags += [f"--trt-{point}-shapes", *(f"{name}:{shape.format(n=length)}" for name, shape in shapes.items())]

    without = sanitize(source, out, *flags, "--no-verify")
    assert without.status == 3
    assert "Compiler: FAILED" in without.text
    assert f"plugin {plugin} would serve" in without.text

    fixed = sanitize(source, out, *flags, "--plugins", library)
    assert fixed.status == 0, fixed.text
    assert "Outputs: passed" in fixed.text
    assert "built an engine" in fixed.text
    command = shlex.split(fixed.text.split("trtexec of TensorRT-RTX: ")[1].splitlines()[0])
    assert (command[:2], command[-1]) == (["tensorrt_rtx", f"--onnx={out}"], f"--staticPlugins={library}")
    assert len(command) == (7 if dynamic else 4)


@pytest.mark.parametrize("target", ["trt10.0", "trt10.3"])
@pytest.mark.parametrize("plugin", ["PolyfixUnique", "PolyfixTopK", "PolyfixScatterND"])
def test_a_parser_that_takes_the_first_function_of_a_name_builds_the_stand_in(library, tmp_path, plugin, target):
    """TensorRT-RTX's parser does so too, and it would refuse the standard operator in the other function."""
    text, _, size = MODELS[plugin]
    source, old, again = saved(text.format(n=size), tmp_path / "m.onnx"), tmp_path / "old.onnx", tmp_path / "again.onnx"
    fixed = sanitize(source, old, "--target", target, "--plugins", library, "--check", "none")
    assert fixed.status == 0, fixed.text
    assert "Outputs: passed" in fixed.text
    assert f"Nodes match '{plugin}'" in fixed.text

    built = sanitize(old, again, "--target", "trt-rtx", "--plugins", library, "--no-verify")
    assert built.status == 0, built.text
    assert "built an engine" in built.text
    assert [function.domain for function in onnx.load(again).functions] == ["polyfix.stand_in", "polyfix"]
