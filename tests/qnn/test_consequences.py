"""A dynamic shape is one blocker, however many nodes the HTP refuses behind it."""

from harness import parse

import polyfix

PICK = """(float[8,4] x, float[8] s) => (float[N,4] y, float[4] a) <float half = {0.5}> {
    g = Greater(s, half)  [find] i = NonZero(g)  t = Transpose(i)  p = GatherND(x, t)  y = Relu(p)
    j = NonZero(g)  u = Transpose(j)  q = GatherND(x, u)  m = ReduceMax<keepdims=0, axes=[0]>(q)  [arc] a = Acos(m) }"""


def places(blockers):
    return [(blocker.node, blocker.limit) for blocker in blockers]


def test_nodes_behind_a_size_from_the_data_are_counted_at_their_cause():
    report = polyfix.diagnose(parse(PICK, 17), target="qnn-htp", check="parse")
    wanted = [("find", "htp-computed-shape"), ("arc", "htp-missing-operator")]
    assert places(report.blockers) == wanted
    assert places(problem.blocker for problem in report.diagnosis.problems) == wanted
    assert "That also stops" in report.blockers[0].detail


def test_a_dynamic_input_is_named_once_and_hides_no_other_blocker():
    text = "(float[B,4] x) => (float[B,4] y) { [first] r = Relu(x)  s = Add(r, x)  t = Tanh(s)  [arc] y = Acos(t) }"
    report = polyfix.fix(parse(text), target="qnn-htp", check="parse").report
    assert places(report.blockers) == [("first", "htp-dynamic-input"), ("arc", "htp-missing-operator")]
