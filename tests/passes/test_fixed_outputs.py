import numpy as np
import onnx
import pytest
from harness import htp_errors, parse, rewrite, rtx_errors, runner, sample_feeds
from models.detectors import detector, heads

import polyfix
from polyfix.errors import PolyfixError
from polyfix.facts.data_sizes import DataSizes

NUMBERS = "<float half={0.5}, int64[1] zero={0}, int64[1] one={1}, int64 z={0}, int64 u={1}, float[2] by={1,1.7}>"
COUNT = "m = Greater(x, half) c = Cast<to=7>(m) n = ReduceSum(c)"
MODELS = {
    "non-zero": ("float[3,4]", "int64[2,?]", "m = Greater(x, half) y = NonZero(m)", [1]),
    "compress": ("float[12]", "float[?]", "m = Greater(x, half) y = Compress(x, m)", [0]),
    "booleans": ("float[12]", "bool[?]", "m = Greater(x, half) y = Compress<axis=0>(m, m)", [0]),
    "unique": ("float[12]", "float[?]", "y = Unique(x)", [0]),
    "slice": ("float[12]", "float[?]", f"{COUNT} y = Slice(x, zero, n)", [0]),
    "range": ("float[12]", "int64[?]", f"{COUNT} k = Squeeze(n) y = Range(z, k, u)", [0]),
    "pairs": ("float[12]", "float[?,?]", f"{COUNT} v = Slice(x, zero, n) w = Unsqueeze(v, one) y = Mul(v, w)", [0, 1]),
}


def assert_padded(original, fixed, feeds, rows, axes):
    before, after = runner(original), runner(fixed)
    for feed in feeds:
        wanted, found = before(feed), after(feed)
        for want, got, count in zip(wanted, found[: len(wanted)], found[len(wanted) :], strict=True):
            first = want[tuple(slice(rows if axis in axes else None) for axis in range(want.ndim))]
            padding = [(0, (rows - size) * (axis in axes)) for axis, size in enumerate(first.shape)]
            np.testing.assert_array_equal(got, np.pad(first, padding))
            assert (count.dtype, count.tolist()) == (np.int32, [want.shape[axis] for axis in axes])


@pytest.mark.parametrize("target", ["trt-rtx", "trt10.3", "trt8.6", "qnn-htp"])
@pytest.mark.parametrize("name", MODELS)
def test_an_output_is_padded_or_cut_and_counted(name, target):
    source, result, nodes, axes = MODELS[name]
    model = parse(f"({source} x) => ({result} y) {NUMBERS} {{ {nodes} }}")
    fixed = rewrite(model, target, fixed_outputs=5)
    shape, ramp = [d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim], np.arange(12) % 7 / 7
    feeds = [{"x": np.float32(x).reshape(shape)} for x in (ramp, ramp * 0, ramp + 1, ramp > 0.8)]
    assert fixed.blockers == []
    assert [port.name for port in fixed.model.graph.output] == ["y", "y_count"]
    assert_padded(model, fixed.model, feeds, 5, axes)
    assert DataSizes.of(fixed.work.model).sources == []
    onnx.checker.check_model(fixed.model, full_check=True)
    assert rewrite(fixed.model, target, fixed_outputs=5).fixes == []


@pytest.mark.parametrize("target", ["trt-rtx", "trt10.3", "qnn-htp"])
def test_a_detector(target):
    model = detector(most=8)
    fixed = rewrite(model, target, fixed_outputs=5)
    assert fixed.blockers == []
    assert_padded(model, fixed.model, heads(), 5, [0])
    assert ("stop-at-later-slice" in fixed.rules) == (target != "trt10.3")
    assert ("NonMaxSuppression" in fixed.operators) == (target == "trt10.3")
    if target == "trt-rtx":
        assert rtx_errors(fixed.model, fixed.work, *sample_feeds(fixed.work)) == []
    if target == "qnn-htp":
        assert htp_errors(fixed.model, fixed.model, heads()[2:4]) == []


def test_an_axis_that_follows_the_input_shape_stays_dynamic():
    model = parse(f"""(float[4,W] x) => (float[?,?] y, float[4,W] same) {NUMBERS} {{
        top = ReduceMax<keepdims=0>(x, one) m = Greater(top, half) rows = Compress<axis=0>(x, m)
        y = Resize(rows, , by) same = Neg(x) }}""")
    fixed = rewrite(model, "trt10.3", fixed_outputs=3)
    found = runner(fixed.model)({"x": np.ones((4, 10), np.float32)})
    assert [each.shape for each in found] == [(3, 17), (4, 10), (1,)]


@pytest.mark.parametrize("length", ["Shape<end=1>(rows)", "ReduceSum(marks)"])
def test_the_width_of_a_row_is_never_cut(length):
    model = parse(f"""(bool[9] m, float[9,2,20] x) => (float[?,?] y) <int64[1] rest = {{-1}}> {{
        rows = Compress<axis=0>(x, m) marks = Cast<to=7>(m) n = {length}
        shape = Concat<axis=0>(n, rest) y = Reshape(rows, shape) }}""")
    if "marks" in length:
        with pytest.raises(PolyfixError, match="cannot tell whether axis 1 of 'y' follows the data"):
            rewrite(model, "trt10.3", fixed_outputs=5)
    else:
        run = runner(rewrite(model, "trt10.3", fixed_outputs=5).model)
        assert run({"m": np.ones(9, bool), "x": np.ones((9, 2, 20), np.float32)})[0].shape == (5, 40)


def test_the_outputs_are_verified_and_the_change_is_reported():
    report = polyfix.fix(detector(), target="trt-rtx", fixed_outputs=30, check="none", data=heads()).report
    assert [check.outcome.value for check in report.checks if check.name == "outputs"] == ["passed"]
    assert [fix.node for fix in report.fixes if fix.grade == "changes the interface"] == ["boxes", "scores", "labels"]


@pytest.mark.parametrize(("rows", "message"), [(0, "from 1 to"), (-3, "from 1 to"), (2.5, "from 1 to"), (4, "y_count")])
def test_bad_input_is_named(rows, message):
    model = parse("(float[9] y_count) => (int64[1,?] y) { y = NonZero(y_count) }")
    with pytest.raises(PolyfixError, match=message):
        polyfix.fix(model, target="trt-rtx", fixed_outputs=rows, check="none")
