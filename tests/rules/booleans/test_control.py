import pytest
from harness import parse, rewrite, rule_tests
from models.booleans import NO_BOOL, case, same_without_booleans

SUM_OF_ROWS = """(float[N,4] x, float[4] start) => (float[4] y, float[N,4] sums) <int64 first={0}, bool go={1}> {
    shape = Shape(x)
    n = Gather(shape, first)
    y, sums = Loop(n, go, start) <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t, float[4] u) {
        d = Identity(c)  row = Gather(x, i)  t = Add(s, row)  u = Identity(t) }>
}"""
ROWS = {"profile": [{"x": [[1, 4], [3, 4], [5, 4]]}]}
BRANCHES = """(float[N] x, %s) => (float[?] y) <float zero={0}, int64 three={3}, int64[1] far={9}> {
    %s
    y = If(c) <then_branch = a () => (float[?] p) { p = %s }, else_branch = b () => (float[?] q) { q = Abs(x) }>
}"""
BY_DATA = "m = ReduceMax<keepdims=0>(z)  c = Less(m, zero)"
BY_SIZE = "n = Size(x)  c = Less(n, three)"
TOP = {"scopes": ("top",), "builds": ("top",)}

CASES = [
    case("loop-as-scan", SUM_OF_ROWS, options=NO_BOOL | ROWS, near_miss={"options": NO_BOOL}, **TOP),
    case("run-both-branches", BRANCHES % ("float[1] z", BY_DATA, "Neg(x)"), builds=("top",)),
    case("run-both-branches", BRANCHES % ("float[1] z", BY_SIZE, "Concat<axis=0>(x, x)"), id="sizes", **TOP),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize("x", [[1, -2], [1, -2, 3, -4]])
def test_each_branch_gives_its_own_size(x):
    same_without_booleans(BRANCHES % ("float[1] z", BY_SIZE, "Concat<axis=0>(x, x)"), x=x, z=[0])


def test_a_boolean_input_that_steers_becomes_a_number():
    result = rewrite(parse(BRANCHES % ("bool c", "", "Neg(x)")), no_bool=True)
    assert result.blockers == [] and {"run-both-branches", "boolean-ports-to-float"} <= result.rules


@pytest.mark.parametrize("guarded", ["Gather(x, far)", "Add(x, z)"])
def test_a_branch_that_the_condition_may_guard_does_not_run_for_nothing(guarded):
    result = rewrite(parse(BRANCHES % ("float[M] z", BY_SIZE, guarded)), no_bool=True)
    assert any("may fail" in reason for blocker in result.blockers for reason in blocker.declined)
