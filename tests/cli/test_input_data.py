"""`--load-inputs` in each format, as users save it."""

import json
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from command import polygraphy, sanitize, saved
from harness import parse
from polygraphy.comparator import RunResults
from polygraphy.json import save_json

import polyfix
from polyfix.files.inputs import read_feeds

ONE = "(float[B,2] x) => (float[B,2] y) { y = Mish(x) }"
TWO = """(float[1,2] "in/x:0", int64[2] ids) => (float[1,2] y) { y = Gather<axis=1>("in/x:0", ids) }"""
X, IDS = np.float32([[1.5, -2]]), np.int64([1, 0])
BOTH = {"in/x:0": X, "ids": IDS}
PLAIN = json.dumps({name: array.tolist() for name, array in BOTH.items()}, indent=2)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("ids.npy", IDS)
    X.tofile("x.raw")
    IDS.astype(np.float32).tofile("ids.raw")


def read(text, *paths):
    return list(read_feeds(paths, {value.name: value for value in ir.from_proto(parse(text)).graph.inputs}))


def assert_runs(feeds, *wanted):
    for feed, arrays in zip(feeds, wanted, strict=True):
        assert feed.keys() == arrays.keys()
        for name, array in arrays.items():
            np.testing.assert_array_equal(feed[name], array, strict=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [PLAIN, f"[{PLAIN}]\n\n", PLAIN.replace("\n", "\r\n"), PLAIN.replace("1,", "1.0,")])
def test_json_as_editors_save_it(text, encoding):
    Path("IN.JSON").write_bytes(text.encode(encoding))
    assert_runs(read(TWO, "IN.JSON"), BOTH)


def test_numpy_files_and_polygraphys_own():
    np.savez("both.npz", **{"in/x:0": X.astype(np.float64), "ids": IDS.astype(np.int32), "spare": X})
    np.savez_compressed("unnamed.npz", X)
    Path("runs").mkdir()
    save_json([BOTH, BOTH], "runs/0.json")
    assert_runs(read(TWO, "both.npz", "runs", "in/x:0:x.npy", "ids:ids.npy"), *[BOTH] * 4)
    Path("bare.json").write_text("[[1.5, -2]]")
    assert_runs(read(ONE, "x.npy", "unnamed.npz", "x:x.npy", "bare.json"), *[{"x": X}] * 4)


@pytest.mark.parametrize("stored", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize(
    "text",
    ["x.raw ids.raw", "\ufeff#y\r\n\r\nids:=ids.raw\tin/x:0:=x.raw \r\n", "%y\nin_x_0:=.\\x.raw ids := ids.raw\n"],
)
def test_an_input_list(text, stored, monkeypatch):
    IDS.astype(stored).tofile("ids.raw")
    Path("input_list.txt").write_bytes(text.encode())
    assert_runs(read(TWO, "input_list.txt"), BOTH)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert_runs(read(TWO, "../input_list.txt"), BOTH)


def test_the_size_of_a_raw_file_gives_one_dynamic_axis():
    np.tile(X, (3, 1)).tofile("three rows.raw")
    Path("list.txt").write_text("x.raw\nthree rows.raw\n", "utf-16")
    assert_runs(read(ONE, "x.raw", "x:x.raw"), {"x": X}, {"x": X})
    assert_runs(read(ONE, "list.txt"), {"x": X}, {"x": np.tile(X, (3, 1))})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.json", '{"in/x:0": [[1, 2, 3]], "ids": [0, 1]}', "'in/x:0' in 'in.json' has 3 on axis 1"),
        ("in.json", '{"in/x:0": [1, 2], "ids": [0, 1]}', "has rank 1"),
        (
            "in.json",
            '{"in/x:0": [[1, 2]], "ids": [0.5, 1]}',
            "'ids' in 'in.json' does not fit its type, INT64: it holds 0.5",
        ),
        ("in.json", '{"in/x:0": [[1, 1e39]], "ids": [0, 1]}', "FLOAT: it holds 1e+39"),
        ("in.json", '{"in/x:0": [[1, "n/a"]], "ids": [0, 1]}', "it holds 'n/a'"),
        ("in.json", '{"in/x:0": [[1, null]], "ids": [0, 1]}', "it holds None"),
        ("in.json", '{"in/x:0": [[1, 2], [3]], "ids": [0, 1]}', "its rows differ"),
        ("in.json", '{"ids": [0, 1]}', "'in/x:0' is missing from 'in.json'"),
        ("in.json", '{"ids": [0, 1],\n}', "line 2"),
        ("in.json", "[]", "is empty"),
        ("in.json", "[" * 10**5, "nested too deeply"),
        ("in.json", "[0, 1]", "Give NAME:FILE"),
        ("in.npz", "PK\x03\x04 cut short", "Cannot read the input data 'in.npz'"),
        ("in.csv", "1,2", "polyfix reads .json, .npz"),
        ("in.txt", "x.raw", "line 1 of 'in.txt' has 1"),
        ("in.txt", "\nx.raw gone.raw", "'gone.raw' on line 2"),
        ("in.txt", "x.npy ids.raw", "needs 8 as float32"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_data_is_named(name, content, cause):
    Path(name).write_text(content)
    done = sanitize(saved(TWO, "m.onnx"), "out.onnx", "--check", "none", "--load-inputs", name)
    assert (done.status, Path("out.onnx").exists()) == (1, False)
    assert cause in done.text


def test_a_raw_file_that_could_be_either_type_is_refused():
    np.int32([1300000000, 1300000001]).tofile("ids.raw")
    with pytest.raises(polyfix.PolyfixError, match="both as FLOAT and as INT32"):
        read(TWO, "in/x:0:x.raw", "ids:ids.raw")


def test_no_pickle_is_loaded():
    np.save("objects.npy", np.array([{}], object))
    with pytest.raises(polyfix.PolyfixError, match=r"objects\.npy.*Object arrays"):
        read(ONE, "objects.npy")


def test_the_data_is_not_overwritten():
    Path("in.json").write_text(PLAIN)
    assert sanitize(saved(TWO, "m.onnx"), "out.onnx", "--load-inputs", "in.json", "--report", "./in.json").status == 1
    assert sanitize("m.onnx", "in.json", "--load-inputs", "in.json").status == 1
    assert sanitize("m.onnx", "out.onnx", "--load-inputs", ".", "--report", "in.json").status == 1
    assert "holds the input data" in sanitize("m.onnx", "x.npy", "--load-inputs", "in/x:0:x.npy", "ids:ids.npy").text
    assert Path("in.json").read_text() == PLAIN


def test_each_command_takes_the_files():
    model, said, data = saved(ONE, "m.onnx"), "1 run on the given data: x:[1,2]", ("--load-inputs", "x.npy", "-v")
    assert said in sanitize(model, "o.onnx", "--target", "trt8.6", *data).text
    assert said in polygraphy("check", "polyfix", model, "--target", "trt8.6", *data).text
    assert said in polygraphy("convert", model, "--polyfix", "-o", "o.onnx", *data).text
    assert said in polyfix.fix(model, target="trt8.6", data=Path("x.npy")).report.checks[2].detail
    Path("list.txt").write_text("x:=x.raw")
    (wanted := X * np.tanh(np.log1p(np.exp(X)))).tofile("y.raw")
    flags = "--load-inputs", "list.txt", "--polyfix-raw", "y.raw", "--save-outputs", "out.json"
    assert polygraphy("run", model, "--onnxrt", *flags).status == 0
    np.testing.assert_allclose(RunResults.load("out.json")[0][1][0]["y"], wanted, 1e-5)
