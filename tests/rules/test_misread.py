import numpy as np
import pytest
from dice import drawn
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests, runner

ROI = "(float[1,2,6,6] x) => (float[1,2,2,2] y) <float[1,4] r={0,0,5,5}, int64[1] b={0}> { y = RoiAlign<%s>(x, r, b) }"
GRID = '(float[B,2,5,5] x, float[B,3,3,2] g) => (float[B,2,3,3] y) { y = GridSample<mode="linear">(x, g) }'
SIZE = "output_height=2, output_width=2"
RTX = {"target": "trt-rtx"}
TOP = {"scopes": ["top"]}

CASES = [
    Case(
        "state-trilu-upper",
        "(float[B,4,4] x) => (float[B,4,4] y) { y = Trilu(x) }",
        "(float[B,4,4] x) => (float[B,4,4] y) { y = Trilu<upper=0>(x) }",
    ),
    Case("state-sampling-ratio", ROI % SIZE, ROI % f"{SIZE}, sampling_ratio=2", target="trt10.3", builds=(), **TOP),
    Case("omit-grid-sample-mode", GRID, RTX, target="trt10.3", opset=20, **TOP),
    Case("name-mode-bicubic", GRID.replace("linear", "cubic"), GRID, target="trt10.3", opset=20, **TOP),
    Case(
        "slice-shape",
        "(float[B,T,4] x) => (int64[2] y) { y = Shape<end=-1>(x) }",
        RTX,
        target="trt8.6",
        opset=17,
        **TOP,
    ),
    Case(
        "drop-noop-reduction",
        "(float x) => (float y) { y = ReduceL1(x) }",
        "(float[1] x) => (float[1] y) { y = ReduceL1(x) }",
        id="scalar",
        **TOP,
    ),
    Case(
        "drop-noop-reduction",
        "(float[B,4] x) => (float[B,4] y) { y = ReduceSum<noop_with_empty_axes=1>(x) }",
        RTX,
        target="trt8.6",
        opset=17,
        **TOP,
    ),
    Case(
        "shift-log-sum-exp",
        "(float[B,4] x) => (float[B] y) { y = ReduceLogSumExp<axes=[1], keepdims=0>(x) }",
        RTX,
        target="trt10.3",
        opset=17,
    ),
    Case(
        "mean-as-sum",
        "(float16[B,4] a, float16[4] b) => (float16[B,4] y) { y = Mean(a, b) }",
        "(float[B,4] a, float[4] b) => (float[B,4] y) { y = Mean(a, b) }",
        **TOP,
    ),
]
test_rule = rule_tests(CASES)


@drawn(15)
def test_log_sum_exp_survives_large_and_infinite_inputs(dice):
    axes = {dice.number(0, 2) for _ in range(dice.number(0, 3))}
    keepdims = dice.number(0, 1)
    setting = f"axes={sorted(axes)}, " if axes else ""
    dims = ",".join("?" * (3 if keepdims else 3 - len(axes or "all")))
    result = f"float[{dims}]" if dims else "float"
    model = parse(f"(float[B,2,3] x) => ({result} y) {{ y = ReduceLogSumExp<{setting}keepdims={keepdims}>(x) }}", 17)
    x = np.random.default_rng(0).normal(0, 500, (2, 2, 3)).astype(np.float32)
    x[0] = -np.inf
    fixed = rewrite(model, "trt10.3")
    assert "ReduceLogSumExp" not in fixed.operators
    expected = np.logaddexp.reduce(x, tuple(axes) or (0, 1, 2), keepdims=bool(keepdims))  # ONNX Runtime errs on -inf
    np.testing.assert_allclose(runner(fixed.model)({"x": x})[0], expected, rtol=1e-6)


def test_norm_keeps_its_axes_where_the_opset_stays():
    model = parse("(float[B,4] x) => (float[B,1] y) <int64[1] axes={1}> { y = ReduceL2(x, axes) }")
    fixed = rewrite(model, "trt8.6", disable=("lower-opset",))
    assert "reduce-through-sum" in fixed.rules
    assert_same_outputs(model, fixed.model, [{"x": np.arange(8, dtype=np.float32).reshape(2, 4)}])


@pytest.mark.parametrize(("boxes", "threshold", "flagged"), [(8400, 0, True), (8400, 0.25, False), (5000, 0, False)])
def test_nms_is_flagged_only_where_boxes_are_dropped(boxes, threshold, flagged):
    model = parse(
        f"(float[1,{boxes},4] b, float[1,1,{boxes}] s) => (int64[N,3] y) <int64[1] k={{9}}, float[1] iou={{0.5}},"
        f"float[1] least={{{threshold}}}> {{ y = NonMaxSuppression(b, s, k, iou, least) }}"
    )
    assert [blocker.misread for blocker in rewrite(model, "trt10.3").blockers] == [True] * flagged


def test_seed_is_a_blocker_until_the_user_gives_it_up():
    model = parse("(float[2] x) => (float[2] y) { y = RandomUniformLike<seed=1.0>(x) }")
    assert [blocker.misread for blocker in rewrite(model).blockers] == [True]
    assert rewrite(model, enable=("drop-random-seed",)).blockers == []
