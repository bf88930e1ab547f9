"""TensorRT-RTX loads the library and builds an engine for each plugin. That needs no GPU, and no engine is run."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import onnx
import pytest

from .toolchain import HERE, needs_compiler, needs_headers, run

RTX_LIBRARIES = importlib.util.find_spec("tensorrt_rtx_libs")
pytestmark = [needs_headers, needs_compiler, pytest.mark.skipif(not RTX_LIBRARIES, reason="needs tensorrt-rtx")]

TYPES = {"float": "FLOAT", "float16": "HALF", "bfloat16": "BF16", "int8": "INT8", "int32": "INT32", "int64": "INT64"}
SHAPE_INPUT = "tensorrt_plugin_shape_input_indices=[1]"
INDICES = ["INT64", [-1]]


# Each gives a model for element type `t` and length `n`, and the outputs that TensorRT should find.


def nonzero(t, n):
    return f"({t}[{n}] x) => (int64[1,?] y) {{ y = NonZero(x) }}", [["INT64", [1, -1]]]


def nms(t, n):
    text = f"""({t}[1,{n},4] boxes, {t}[1,80,{n}] scores, float[1] least) => (int64[?,3] y)
        <int64[1] most = {{300}}, float[1] iou = {{0.5}}> {{
        y, count = polyfix.PolyfixNonMaxSuppression<max_output_bound=300>(boxes, scores, most, iou, least) }}"""
    return text, [["INT64", [-1, 3]]]


def unique(t, n):
    text = f"""({t}[{n}] x) => ({t}[?] y, int64[?] first, int64[?] inverse, int64[?] counts) {{
        y, first, inverse, counts, count = polyfix.PolyfixUnique(x) }}"""
    return text, [[TYPES[t], [-1]], INDICES, ["INT64", [dimension(n)]], INDICES]


def topk(t, n):
    """A full sort where the length is dynamic."""
    k = "Shape<start=1>(x)" if n == "N" else "Constant<value = int64[1] {50000}>()"
    text = (
        f"({t}[2,{n}] x) => ({t}[2,?] y, int64[2,?] i) {{ k = {k}  y, i = polyfix.PolyfixTopK<{SHAPE_INPUT}>(x, k) }}"
    )
    shape = [2, -1 if n == "N" else 50_000]
    return text, [[TYPES[t], shape], ["INT64", shape]]


def scatter_nd(t, n):
    text = f"""({t}[100000,4] data, int64[{n},1] i, {t}[{n},4] updates) => ({t}[100000,4] y) {{
        y = polyfix.PolyfixScatterND<reduction="add">(data, i, updates) }}"""
    return text, [[TYPES[t], [100_000, 4]]]


def scatter_elements(t, n):
    text = f"""({t}[4,{n}] data, int32[4,{n}] i, {t}[4,{n}] updates) => ({t}[4,{n}] y) {{
        y = polyfix.PolyfixScatterElements<reduction="max", axis=1>(data, i, updates) }}"""
    return text, [[TYPES[t], [4, dimension(n)]]]


def dimension(n):
    return -1 if n == "N" else n


LENGTHS = {nonzero: 10**6, nms: 8400, unique: 10**6, topk: 10**6, scatter_nd: 10**6, scatter_elements: 10**6}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """TensorRT-RTX aborts on a plugin unless its unversioned name, which its wheel lacks, is on the loader's path."""
    folder = tmp_path_factory.mktemp("loader")
    (folder / "libtensorrt_rtx.so").symlink_to(Path(RTX_LIBRARIES.origin).with_name("libtensorrt_rtx.so.1"))
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))}


def save(text, path):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "polyfix": 1]> g {text}'), path)
    return path


@pytest.fixture
def build_engines(library, environment, tmp_path):
    def build_engines(texts, ways="open"):
        models = [save(text, tmp_path / f"{i}.onnx") for i, text in enumerate(texts)]
        log = run(sys.executable, HERE / "build_engine.py", library, ways, *models, **environment)
        return [json.loads(line.removeprefix("result")) for line in log.splitlines() if line.startswith("result")], log

    return build_engines


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("model", LENGTHS, ids=lambda model: model.__name__)
def test_engine_builds_for_each_type(build_engines, model, dynamic):
    types = list(TYPES)[:3] if model is nms else TYPES
    texts, expected = zip(*(model(t, "N" if dynamic else LENGTHS[model]) for t in types), strict=True)
    results, log = build_engines(texts)
    assert results == list(expected), log


def test_size_from_one_plugin_feeds_the_next(build_engines):
    text = """(bool[N,3] x) => (int64[2,?] y) {
        found = NonZero(x)
        y, first, inverse, counts, count = polyfix.PolyfixUnique<axis=1, sorted=0>(found) }"""
    results, log = build_engines([text])
    assert results == [[["INT64", [2, -1]]]], log


def test_nonzero_does_not_build_without_the_library(build_engines):
    assert build_engines([nonzero("float", 9)[0]], "none")[0] == [None]


@pytest.mark.parametrize(
    "ways", ["open", "registry", "builder", "open,open", "open,registry", "registry,open", "open,builder"]
)
def test_loads_without_an_error(build_engines, ways):
    texts, expected = zip(nonzero("float", 9), unique("float", 9), strict=True)
    results, log = build_engines(texts, ways)
    assert results == list(expected), log
    assert "[E]" not in log


@pytest.mark.parametrize("ways", ["registry,registry", "builder,builder", "registry,builder", "builder,registry"])
def test_repeated_load_still_builds(build_engines, ways):
    text, expected = nonzero("float", 9)
    results, log = build_engines([text], ways)
    assert results == [expected], log


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y, i = polyfix.PolyfixTopK(x)", "K must be one value"),
        ("y, i, j, c, n = polyfix.PolyfixUnique<axis=3>(x)", "axis is out of range"),
        ("y = polyfix.PolyfixScatterND(x, x, x)", "reduction is missing"),
        ('y = polyfix.PolyfixScatterND<reduction="add">(x, x, x)', "input 1 has an unsupported type"),
        ('y = polyfix.PolyfixScatterND<reduction="add">(x)', "cannot take 1 inputs"),
    ],
)
def test_malformed_node_is_refused_with_a_reason(build_engines, node, message):
    results, log = build_engines([f"(float[9] x) => (float[?] y) {{ {node} }}"])
    assert results == [None]
    assert message in log


def test_profile_that_reaches_2_to_the_31_is_refused(build_engines):
    results, log = build_engines(["(float[N,20000] x) => (int64[2,?] y) { y = NonZero(x) }"])
    assert results == [None]
    assert "can reach 2^31 elements" in log


@pytest.mark.parametrize("polyfix", [False, True], ids=["plain", "polyfix"])
def test_polygraphy_loads_it(library, environment, tmp_path, polyfix):
    """--polyfix supplies RTX's unversioned name itself."""
    model, engine = save(nonzero("float", 10**6)[0], tmp_path / "model.onnx"), tmp_path / "model.engine"
    command = [Path(sys.executable).with_name("polygraphy"), "convert", model, "--plugins", library, "-o", engine]
    flags, variables = (["--polyfix"], {}) if polyfix else ([], environment)
    run(*command, *flags, POLYGRAPHY_USE_TENSORRT_RTX="1", **variables)
    assert b"NonZero" in engine.read_bytes()


def test_finds_a_tensorrt_from_pip_that_is_not_yet_imported(library, tmp_path):
    (tmp_path / "tensorrt.py").write_text("from tensorrt_rtx import *")
    script = f"""import ctypes; ctypes.CDLL({str(library)!r}); import tensorrt
print([creator.name for creator in tensorrt.get_plugin_registry().all_creators])"""
    assert "PolyfixTopK" in run(sys.executable, "-c", script, PYTHONPATH=str(tmp_path))


def test_opens_without_any_tensorrt(library):
    script = f"import ctypes; print(ctypes.CDLL({str(library)!r}).polyfix_register_plugins())"
    assert run(sys.executable, "-I", "-S", "-c", script, LD_LIBRARY_PATH="") == "0\n"


def test_links_to_no_tensorrt_or_cuda_library(library):
    dependencies = run("ldd", library)
    assert "libstdc++" in dependencies
    assert not any(name in dependencies for name in ("nvinfer", "tensorrt", "libcuda"))
