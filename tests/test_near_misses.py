"""The harness tells a true near miss from one that proves nothing."""

import pytest
from harness import Case, check_near_miss, frozen, near_miss_complaint

PAD = """(float[B,T] x) => (float[B,S] y) <int64[4] pads = {0,1,0,1}, int64[4] more = {0,2,0,2}>
    { n = Neg(x) y = Pad<mode="wrap">(n, pads) }"""
WRAP, PASS = "wrap-pad-by-gather", "narrow-double"
BRANCHES = """(float[B] x, bool c) => (float[B] y)
    { y = If(c) <then_branch = a () => (p) { p = Elu<alpha=1.0>(x) }, else_branch = b () => (p) { p = Abs(x) }> }"""


def edited(*pieces, text=PAD):
    for old, new in zip(pieces[::2], pieces[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    "miss",
    [
        {"target": "trt10.0"},
        {"opset": 19},
        {"options": {"no_bool": True}},
        edited("wrap", "edge"),
        edited("(n, pads)", "(n, more)"),
        edited("Neg(x)", "Softmax<axis=0>(x)"),
        edited("n = Neg(x)", "", "(n,", "(x,"),
        edited("{0,1,0,1}", "{0,0,0,1}"),
        edited("float[", "int32["),
        edited("[B,", "[2,"),
    ],
)
def test_one_difference_is_a_near_miss(miss):
    assert near_miss_complaint(Case(WRAP, PAD, miss)) is None


@pytest.mark.parametrize(
    ("rule", "miss", "reason"),
    [
        (WRAP, PAD, "differs in 0"),
        (WRAP, edited("[B,S] y", "[B,?] y"), "differs in 0"),
        (WRAP, edited('Pad<mode="wrap">(n, pads)', "Relu(n)"), "has no Pad"),
        (WRAP, edited("y = Pad", "y = Relu(n) unread = Pad"), "has no Pad"),
        (WRAP, {"target": "trt10.0", "opset": 19}, "2: the target; the opset"),
        (WRAP, {"options": {"no_bool": True, "fp16": True}}, "2: the option fp16; the option no_bool"),
        (WRAP, {"text": edited("wrap", "edge"), "target": "trt10.0"}, "2: the target; the attribute mode of y"),
        (WRAP, edited("wrap", "edge", "(n, pads)", "(n, more)"), "2: the attribute mode of y; operand 1 of y"),
        (WRAP, edited("Neg", "Abs", "{0,1,0,1}", "{0,0,0,1}"), "2: the operator of n; the constant pads"),
        (WRAP, edited("float[B,", "int32[2,"), "2: the sizes [B] to [2]; the type FLOAT to INT32"),
        (WRAP, {"options": {"disable": [WRAP]}}, "switches the rule off"),
        ("name-squeeze-axes", frozen(x=[[1]]), "freezes an input"),
        (PASS, edited("Neg", "Abs"), "lacks the case's Neg"),
        ("fold-constants", edited("Neg", "Abs"), "lacks the case's Neg"),
    ],
)
def test_what_is_refused(rule, miss, reason):
    assert reason in near_miss_complaint(Case(rule, PAD, miss))


def test_differences_inside_bodies_count():
    miss = edited("alpha=1.0", "alpha=2.0", text=BRANCHES)
    assert near_miss_complaint(Case("inline-if", BRANCHES, miss)) is None
    assert "differs in 2" in near_miss_complaint(Case("inline-if", BRANCHES, edited("Abs", "Neg", text=miss)))


def test_the_harness_fails_on_it():
    with pytest.raises(pytest.fail.Exception, match="The near miss of wrap-pad-by-gather is not one: it has no Pad"):
        check_near_miss(Case(WRAP, PAD, "(float[B] x) => (float[B] y) { y = Relu(x) }"), "top")
