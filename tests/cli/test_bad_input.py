"""Each bad input gets exit status 1, a message that names its cause, and no output."""

import onnx
import pytest
from command import FAST, sanitize, saved
from harness import parse
from onnx import helper

from polyfix.files import structure

TEXT = "(float[B,4] x, int32 k) => (float[B,4] y) { f = Cast<to=1>(k) y = Mul(x, f) }"
WHOLE = parse(TEXT).SerializeToString()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def refused(source, *flags, output=None):
    before = set(source.parent.iterdir())
    done = sanitize(source, output or source.with_name("out.onnx"), *flags)
    assert done.status == 1, done.text
    assert set(source.parent.iterdir()) == before
    return done.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (LFS, "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"PK\x03\x04torch", "PyTorch checkpoint"),
        (bytes(range(255, 0, -1)), "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    (source := tmp_path / "m.onnx").write_bytes(content)
    assert cause in refused(source)


def test_a_model_cut_off_at_any_byte(tmp_path):
    for length in range(1, len(WHOLE), 7):
        (source := tmp_path / "m.onnx").write_bytes(WHOLE[:length])
        assert "truncated" in refused(source)


def test_a_path_that_is_not_utf_8(tmp_path):
    assert "not valid UTF-8" in refused(saved(TEXT, tmp_path / "m.onnx"), output=tmp_path / "\udcff.onnx")


def test_a_missing_model(tmp_path):
    assert "No such file" in refused(tmp_path / "absent.onnx")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target trt7", "Unknown target 'trt7'"),
        ("--target trt8.4", "Unknown target"),
        ("--disable inline-iff", "Did you mean inline-if"),
        ("--enable inline-if --disable inline-if", "both enabled and disabled"),
        ("--freeze-input z:1", "'z', which is not an input of the model. Its inputs are: 'x', 'k'"),
        ("--freeze-input k", "Write NAME:VALUE"),
        ("--freeze-input k:abc", "Write NAME:VALUE"),
        ("--freeze-input k:1.5", "does not fit its type, INT32"),
        ("--freeze-input k:3000000000", "does not fit its type"),
        ("--freeze-input k:[1,2]", "has rank 1, but the model declares rank 0"),
        ("--freeze-input x:[[1],[2,3]]", "not an array of numbers"),
        ("--freeze-input k:1 --override-input-shapes k:[]", "is frozen"),
        ("--override-input-shapes z:[1]", "not an input"),
        ("--override-input-shapes x:[1]", "has rank 1"),
        ("--override-input-shapes x:[-1,4]", "not a shape"),
        ("--override-input-shapes x=1x4", "Cannot read the shape"),
        ("--trt-min-shapes x:[1,4]", "needs both"),
        ("--trt-min-shapes z:[1] --trt-max-shapes z:[1]", "not an input"),
        ("--trt-min-shapes x:[3,4] --trt-max-shapes x:[2,4]", "min <= opt <= max"),
        ("--trt-min-shapes x:[1,5] --trt-max-shapes x:[2,5]", "declares the static size 4"),
        ("--trt-min-shapes x:[a,4] --trt-max-shapes x:[2,4]", "not a shape"),
        ("--val-range z:[0,1]", "not an input"),
        ("--val-range [0,inf]", "Cannot make up data for 'x'"),
        ("--freeze-input k:1 --disable freeze-input", "both asked for and disabled"),
        ("--load-inputs absent.json", "absent.json"),
        ("--timeout 0", "must be positive"),
    ],
)
def test_a_bad_option(tmp_path, flags, cause):
    assert cause in refused(saved(TEXT, tmp_path / "m.onnx"), *flags.split())


@pytest.mark.parametrize(("x", "cause"), [("np.ones((2, 5))", "has 5 on axis 1"), ("'a'", "not an array of numbers")])
def test_data_that_does_not_fit(tmp_path, x, cause):
    (script := tmp_path / "d.py").write_text(f"import numpy as np\nload_data = lambda: [dict(x={x}, k=1)]")
    done = sanitize(saved(TEXT, tmp_path / "m.onnx"), tmp_path / "o.onnx", "--data-loader-script", script)
    assert (done.status, cause in done.text) == (1, True)


def test_a_bad_flag_value_is_argparses_to_refuse(tmp_path):
    assert sanitize(saved(TEXT, tmp_path / "m.onnx"), tmp_path / "o.onnx", "--check", "maybe").status == 2


@pytest.mark.parametrize(
    ("output", "cause"),
    [("absent/out.onnx", "does not exist"), (".", "folder"), ("m.onnx/out.onnx", "Not a directory")],
)
def test_an_unwritable_output(tmp_path, output, cause):
    assert cause in refused(saved(TEXT, tmp_path / "m.onnx"), output=tmp_path / output)


def test_a_folders_name_for_one_model(tmp_path):
    assert "names a folder" in refused(saved(TEXT, tmp_path / "m.onnx"), output=f"{tmp_path}/new/")


def test_a_cycle(tmp_path):
    assert "cycle" in refused(saved("(float[2] x) => (float[2] y) { a = Add(x, y) y = Neg(a) }", tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    "node",
    [
        "If(c) <then_branch = a () => (p, k) { p = Neg(x) k = Abs(x) }, else_branch = b () => (q) { q = Exp(x) }>",
        'Loop("", c, x) <body = a (int64 i) => (d, p) { d = Not(c) p = Neg(x) }>',
    ],
)
def test_a_body_that_does_not_fit_its_node(tmp_path, node):
    source = saved(f"(float[2] x, bool c) => (float[2] y) {{ y = {node} }}", tmp_path / "m.onnx")
    assert "outputs, and needs" in refused(source, *FAST)


@pytest.mark.parametrize(("given", "value"), [(".5", 0.5), ("+3", 3), ("[-inf]", -float("inf")), ("True", 1)])
def test_numbers_as_users_write_them(tmp_path, given, value):
    source = saved("(float[2] x, float k) => (float[2] y) { y = Mul(x, k) }", tmp_path / "m.onnx")
    assert sanitize(source, source, "--freeze-input", f"k:{given}", *FAST).status == 0
    assert onnx.numpy_helper.to_array(onnx.load(source).graph.initializer[0]) == value


def nested(depth):
    model = parse("(float[2] x, bool c) => (float[2] y) { y = Neg(x) }")
    node = model.graph.node[0]
    for level in range(depth):
        node.op_type, node.input[0] = "If", "c"
        for name in ("else_branch", "then_branch"):
            branch = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            branch.name = name
            branch.output.add().CopyFrom(helper.make_tensor_value_info(f"y{level}", 1, [2]))
            inner = branch.node.add(op_type="Neg", input=["x"], output=[f"y{level}"])
        node = inner
    return model


def test_nesting_up_to_the_limit_works(tmp_path):
    onnx.save(nested(structure.MAX_NESTING), source := tmp_path / "m.onnx")
    assert sanitize(source, source, "--freeze-input", "c:true", *FAST).status == 0
    assert [node.op_type for node in onnx.load(source).graph.node] == ["Neg"]


@pytest.mark.parametrize("depth", [structure.MAX_NESTING + 1, 60])
def test_nesting_past_the_limit(tmp_path, depth):
    onnx.save(nested(depth), source := tmp_path / "m.onnx")
    assert "limit of 24 levels" in refused(source)


def with_functions(bodies):
    header = '<ir_version: 10, opset_import: ["": 18, "f": 1]> main (float[2] x) => (float[2] y) { y = f.F0(x) }'
    each = '<domain: "f", opset_import: ["": 18, "f": 1]> F%d (a) => (b) { %s }'
    return header + "".join(each % item for item in enumerate(bodies))


def test_functions_that_expand_past_the_node_limit(tmp_path):
    doubling = [f"t = f.F{level + 1}(a) b = f.F{level + 1}(t)" for level in range(22)]
    assert "limit of 2,000,000" in refused(saved(with_functions([*doubling, "b = Neg(a)"]), tmp_path / "m.onnx"))


def test_a_function_that_calls_itself(tmp_path):
    assert "nest deeper" in refused(saved(with_functions(["b = f.F0(a)"]), tmp_path / "m.onnx"))
