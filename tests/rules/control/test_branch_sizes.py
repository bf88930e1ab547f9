import numpy as np
import pytest
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests

NUMBERS = """<float half={0.5}, int64[1] zero={0}, int64[1] one={1}, int64[2] two_axes={0,1}, int64 z={0},
    int64 two={2}, int64 three={3}, bool yes={1}, int64[1] nine={9}, float[1] overlap={0.3}, int64[0] none={}>"""
GUARDED = f"""(float[20,4] all, float[20] x) => (int64[?] y) {NUMBERS} {{
    m = Greater(x, half) boxes = Compress<axis=0>(all, m) scores = Compress<axis=0>(x, m)
    size = Size(boxes) is_empty = Equal(size, z)
    y = If(is_empty) <then_branch = t () => (int64[0] a) {{ a = Identity(none) }}, else_branch = e () => (int64[?] b) {{
        top = ReduceMax<keepdims=0>(boxes) moved = Add(boxes, top) bs = Unsqueeze(moved, zero)
        ss = Unsqueeze(scores, two_axes) kept = NonMaxSuppression(bs, ss, nine, overlap)
        b = Gather<axis=1>(kept, two) }}> }}"""
BESIDE = f"""(int32[N,3] x, float[3] v) => (int32[?,3] y, float[3] w) {NUMBERS} {{
    %s few = Less(n, three)
    y = If(few) <then_branch = t () => (int32[?,3] a) {{ a = Concat<axis=0>(x, x) }},
        else_branch = e () => (int32[?,3] b) {{ b = Abs(x) }}>
    w = Loop(three, yes, v) <body = step (int64 i, bool c, float[3] s) => (bool d, float[3] t) {{
        d = Identity(c) t = Add(s, v) }}> }}"""
BY_SHAPE = BESIDE % "size = Shape(x) n = Gather(size, z)"
BY_DATA = BESIDE % "top = ReduceMax<keepdims=0>(x) n = Cast<to=7>(top)"
SELECTING = f"""(float[12] x, bool pick) => (float[?] y) {NUMBERS} {{
    y = If(pick) <then_branch = t () => (float[?] a) {{ m = Greater(x, half) a = Compress(x, m) }},
        else_branch = e () => (float[?] b) {{ b = Slice(x, zero, nine) }}> }}"""
SHARING = """(float[3,4] x, bool pick) => (int64[?,?] y) { whole = Cast<to=6>(x) at = NonZero(whole)
    y = If(pick) <then_branch = t () => (int64[?,?] a) { a = Concat<axis=0>(at, at) },
        else_branch = e () => (int64[?,?] b) { b = Neg(at) }> }"""
TOP = {"scopes": ["top"], "builds": ["top"]}

CASES = [
    Case("drop-empty-guard", GUARDED, GUARDED.replace("Equal(size, z)", "Equal(size, two)"), **TOP),
    Case("pad-branches-to-bound", BY_SHAPE, BY_SHAPE.replace("Abs(x)", "Concat<axis=0>(x, x)"), **TOP),
    Case("pad-branches-to-bound", BY_DATA, {"target": "trt10.10"}, id="data", **TOP),
    Case("pad-branches-to-bound", SHARING, {"target": "trt10.11"}, id="shared", **TOP),
    Case("pad-branches-to-bound", SELECTING, {"target": "trt10.11"}, id="selection", **TOP),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize("target", ["trt-rtx", "trt10.3"])
def test_nothing_selected_gives_what_the_guard_gave(target):
    fixed = rewrite(model := parse(GUARDED), target)
    assert "If" not in fixed.operators
    assert_same_outputs(model, fixed.model, [{"all": np.ones((20, 4), np.float32), "x": np.zeros(20, np.float32)}])


def test_a_guard_against_an_error_stays():
    model = parse(GUARDED.replace("ReduceMax<keepdims=0>(boxes)", "Gather(boxes, z)"))
    assert "drop-empty-guard" not in rewrite(model, "trt10.3").rules


def test_each_branch_keeps_its_length():
    fixed, ramp = rewrite(model := parse(SELECTING)), np.arange(12, dtype=np.float32) / 12
    feeds = [{"x": x, "pick": np.array(pick)} for x in (ramp, ramp * 0, ramp + 1) for pick in (True, False)]
    assert_same_outputs(model, fixed.model, feeds)
