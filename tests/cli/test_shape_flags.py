"""The ways to give sizes, and the commands that the summary ends with."""

import json
import shlex

import onnx
import pytest
from command import FAST, polygraphy, sanitize, saved

import polyfix
from polyfix import shell

DECODER = """(int64[batch,length] ids, float[batch,"past + length"] mask,
              float[batch,2,past,4] "past.0.key", float[batch,2,past,4] "past.0.value")
    => (float[batch,length] y, float[batch,"past + length"] m, float[batch,2,past,4] present) {
    y = Cast<to=1>(ids)
    m = Relu(mask)
    present = Add("past.0.key", "past.0.value")
}"""
PAIR = '(float[B,T,4] "x:0", float[B,T] mask) => (float[B,T,4] y, float[B,T] z) { y = Relu("x:0") z = Relu(mask) }'
WHOLE = ["--minShapes=x:0:1x2x4,mask:1x2", "--optShapes=x:0:2x8x4,mask:2x8", "--maxShapes=x:0:4x16x4,mask:4x16"]


def fixed(text, folder, *flags, target="trt10.3", opset=17):
    report = folder / "report.json"
    source = saved(text, folder / "m.onnx", opset)
    done = sanitize(source, folder / "o.onnx", "--target", target, "--report", report, *FAST, *flags)
    assert done.status == 0, done.text
    command = json.loads(report.read_text())["trtexec_command"]
    assert command in done.text
    return shlex.split(command)[3:]


def shapes(values):
    return [[dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values]


@pytest.mark.parametrize(
    "flags",
    [
        shlex.join(WHOLE),
        """--minShapes "'x:0':1X2X4, mask:1X2," --optShapes=mask:2x8,x:0:2x8x4 --maxShapes=x*:4x16x4,mask:4x16
           --minShapes=x*:1x2x4 --optShapes=x*:2x8x4 --maxShapes=x:0:4x16x4""",
        "--minShapes=*:1x2,x:0:1x2x4 --optShapes=*:2x8,x:0:2x8x4 --maxShapes=*:9x9,x:0:4x16x4,mask:4x16",
        "--dim B=1:2:4 --dim T=2:8:16",
        "--dim 'B = 1:2:4, T=2:8:16'",
        """--trt-min-shapes x:0:[1,2,4] --trt-opt-shapes x:0:[2,8,4] --trt-max-shapes x:0:[4,16,4]
           --trt-min-shapes mask:[1,2] --trt-opt-shapes mask:[2,8] --trt-max-shapes mask:[4,16]""",
        "--dim B=1:2:4 T=2:8:16 --trt-min-shapes ma?k:1x2 --trt-opt-shapes 'ma?k:[2, 8]' --trt-max-shapes ma?k:4x16",
    ],
)
def test_each_spelling_gives_the_same_profile(flags, tmp_path):
    def unordered(words):
        return [(flag, set(value.split(","))) for flag, value in (word.split("=") for word in words)]

    assert unordered(fixed(PAIR, tmp_path, *shlex.split(flags))) == unordered(WHOLE)


@pytest.mark.parametrize(
    ("given", "expected"),
    [("min=1", "111"), ("opt=2", "222"), ("max=3", "333"), ("min=1 opt=2", "122"), ("opt=2 max=3", "223")],
)
def test_a_flag_of_trtexec_that_is_left_out_is_filled_as_there(given, expected, tmp_path):
    flags = [f"--{word.replace('=', 'Shapes=x:')}" for word in given.split()]
    command = fixed("(float[B] x) => (float[B] y) { y = Relu(x) }", tmp_path, *flags)
    assert "".join(word[-1] for word in command) == expected


def test_a_named_dimension_sets_every_input_and_the_formulas_of_it(tmp_path):
    command = fixed(DECODER, tmp_path, "--dim", "batch=1", "length=1:1:64", "past=0:100:1000")
    assert command[0] == "--minShapes=ids:1x1,mask:1x1,past.0.key:1x2x0x4,past.0.value:1x2x0x4"
    assert command[2] == "--maxShapes=ids:1x64,mask:1x1064,past.0.key:1x2x1000x4,past.0.value:1x2x1000x4"
    graph = onnx.load(tmp_path / "o.onnx").graph
    assert shapes(graph.input) == [[1, "length"], [1, "past + length"], [1, 2, "past", 4], [1, 2, "past", 4]]
    assert shapes(graph.output) == [[1, "length"], [1, "past + length"], [1, 2, "past", 4]]


def test_static_dimensions_leave_no_profile(tmp_path):
    assert fixed(DECODER, tmp_path, "--dim", "batch=1,length=1,past=7") == []
    assert shapes(onnx.load(tmp_path / "o.onnx").graph.input) == [[1, 1], [1, 8], [1, 2, 7, 4], [1, 2, 7, 4]]


def test_a_dimension_made_static_keeps_a_stored_profile_true(tmp_path):
    model = onnx.load(saved(PAIR, tmp_path / "m.onnx"))
    stored = {"version": 1, "profiles": [{"mask": [[1, 2], [2, 8], [4, 16]]}]}
    onnx.helper.set_model_props(model, {"polyfix.profile": json.dumps(stored)})
    result = polyfix.fix(model, dims={"B": 3}, check="none").model
    assert json.loads(result.metadata_props[0].value)["profiles"] == [{"mask": [[3, 2], [3, 8], [3, 16]]}]
    with pytest.raises(polyfix.PolyfixError, match="is wrong outside"):
        polyfix.fix(model, dims={"B": 5}, check="none")


def test_several_profiles(tmp_path):
    flags = [
        *WHOLE,
        "--minShapes=x:0:8x1x4,mask:8x1",
        "--optShapes=x:0:8x1x4,mask:8x1",
        "--maxShapes=x:0:8x1x4,mask:8x1",
    ]
    assert fixed(PAIR, tmp_path, *flags) == ["--profile=0", *flags[:3], "--profile=1", *flags[3:]]
    assert fixed(PAIR, tmp_path, *flags, target="trt8.6") == []  # whose trtexec takes one


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            "--dim b=1",
            "--dim names 'b', which is not a dimension of the model's inputs. Their dimensions are: 'B', 'T'.",
        ),
        ("--dim B=1:4", "A profile needs all sizes of 'x:0', and axis 1 has none. Give --dim 'T' too."),
        ("--dim B=4:2:8 T=1", "min <= opt <= max"),
        ("--dim B=1 B=2", "--dim gives 'B' twice"),
        ("--dim B", "Cannot read the dimension 'B'"),
        ("--dim B=99999999999", "whole, non-negative sizes"),
        ("--dim B=1 --optShapes=mask:2x2", "made static by --override-input-shapes or --dim"),
        ("--minShapes=1x2", "Cannot read the shape '1x2'"),
        ("--optShapes=mask:-1x2", "whole, non-negative sizes"),
        ("--optShapes=past*:1x2", "names 'past*', which is not an input"),
        ("--minShapes=mask:1x2,x:0:1x2x4 --maxShapes=mask:2x2", "'x:0' is in --minShapes and not in --maxShapes."),
        ("--optShapes=mask:1x2,x:0:1x2x4 --optShapes=mask:2x2", "'x:0' is in 1 of the 2 profiles"),
    ],
)
def test_bad_sizes_name_the_cause(flags, cause, tmp_path):
    done = sanitize(saved(PAIR, tmp_path / "m.onnx"), tmp_path / "o.onnx", *FAST, *shlex.split(flags))
    assert done.status == 1 and cause in done.text and not (tmp_path / "o.onnx").exists(), done.text


def test_convert_refuses_half_profiles(tmp_path):
    flags = [
        word
        for shape in ("x:0:[1,2,4]", "mask:[1,2]")
        for e in ("min", "opt", "max")
        for word in (f"--trt-{e}-shapes", shape)
    ]
    done = polygraphy("convert", saved(PAIR, tmp_path / "m.onnx"), "--polyfix", "-o", tmp_path / "o.onnx", *flags)
    assert done.status == 1 and "give each shape flag once" in done.text


@pytest.mark.parametrize(
    ("target", "typing"),
    [("trt8.5", ["--fp16", "--precisionConstraints=obey"]), ("trt10.3", ["--stronglyTyped"]), ("trt11.0", [])],
)
def test_the_trtexec_command_has_the_typing(target, typing, tmp_path):
    assert (
        fixed("(float16[2] x) => (float16[2] y) { y = Relu(x) }", tmp_path, "--optShapes=x:2", target=target) == typing
    )
    assert fixed("(float[2] x) => (float[2] y) { y = Relu(x) }", tmp_path, target=target) == []


def test_names_stay_text_in_the_trtexec_command(tmp_path):
    command = fixed('(float[B] "$(a) `b`;") => (float[B] y) { y = Relu("$(a) `b`;") }', tmp_path, "--dim", "B=1:2")
    assert command[0] == "--minShapes=$(a) `b`;:1"


def test_quoting_for_the_shells_of_windows(monkeypatch):
    monkeypatch.setattr(shell, "IS_WINDOWS", True)
    words = ["trtexec", r"--onnx=C:\my models\a.onnx", '--minShapes=a&b:1,%x%"$(y):2']
    assert shell.join(words) == r'trtexec "--onnx=C:\my models\a.onnx" "--minShapes=a&b:1,?x???(y):2"'


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *(("TRT10.3.0", "TensorRT 10.3"), ("trt8.6.1", "TensorRT 8.6"), ("TensorRT-10.3.0.26", "TensorRT 10.3")),
        *(("jetpack5", "TensorRT 8.5"), ("JetPack 5.1.2", "TensorRT 8.5"), ("jetpack6", "TensorRT 10.3")),
        *(("jetpack6.0", "TensorRT 8.6"), ("jetpack6.2.1", "TensorRT 10.3"), ("trt10.10", "TensorRT 10.10")),
        *(("qnn", "QNN HTP"), ("QNN_HTP", "QNN HTP"), ("rtx1.3", "TensorRT-RTX 1.3"), ("RTX", "TensorRT-RTX 1.")),
    ],
)
def test_targets_as_people_type_them(name, meant, tmp_path):
    model = saved("(float[2] x) => (float[2] y) { y = Relu(x) }", tmp_path / "m.onnx", 17)
    report = polyfix.fix(model, target=name, check="none", verify=False).report
    assert report.target.startswith(meant) and "tables" not in [check.name for check in report.checks]


@pytest.mark.parametrize("name", ["trt10.99", "trt10.17", "trt8.7", "trt8.4", "trt11.99", "trt10", "jetpack4", ""])
def test_a_version_that_never_existed_is_refused(name, tmp_path):
    done = sanitize(saved(PAIR, tmp_path / "m.onnx"), tmp_path / "o.onnx", "--target", name)
    assert done.status == 1 and "trt8.5 to trt8.6, trt10.0 to trt10.16, trt11.0 to" in done.text


def test_a_version_newer_than_the_tables_says_so(tmp_path):
    model = saved(PAIR, tmp_path / "m.onnx")
    for command in (("surgeon", "polyfix-sanitize", "-o", tmp_path / "o.onnx"), ("check", "polyfix")):
        done = polygraphy(*command, model, "--target", "trt12.0", *FAST)
        assert done.status == 0 and done.text.count("Version 12.0 is newer than polyfix's table for 11.") == 1


def test_outputs_keep_the_names_of_their_dimensions(tmp_path):
    text = """(float[B,T] x, float[B,T] mask, float[B,U] other) => (float[B,T] y, float[B,T] wrong)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] most = {512}> {
        sum = Add(x, mask)
        y = Slice(sum, zero, most, one)
        wrong = Concat<axis=1>(sum, other)
    }"""
    fixed(text, tmp_path)
    assert shapes(onnx.load(tmp_path / "o.onnx").graph.output) == [["B", "T"], ["B", 0]]


def test_a_squeezed_dimension_is_no_false_alarm(tmp_path):
    text = """(float[B,T] x) => (int64 n, int64 m) <int64[1] one = {1}, int64[1] two = {2}> {
        first = Shape<start=0, end=1>(x)
        n = Squeeze(first)
        all = Shape(x)
        second = Slice(all, one, two)
        m = Squeeze(second)
    }"""
    done = polygraphy("check", "polyfix", saved(text, tmp_path / "m.onnx"), "--target", "trt-rtx")
    assert done.status == 0 and "WRONG" not in done.text and "built an engine" in done.text


def test_the_table_of_a_folder_says_why_a_model_is_blocked(tmp_path):
    (tmp_path / "in").mkdir()
    saved("(float[2] x) => (float[2] y) { [act] y = Mish(x) }", tmp_path / "in/m.onnx")
    off = ("--disable", "decompose-mish", "--disable", "expand-function")
    done = sanitize(tmp_path / "in", tmp_path / "out", "--target", "trt8.6", *off, *FAST)
    assert done.status == 3 and "Not ready: 1 blocker left. missing-operator at Mish 'act': " in done.text
