from harness import Case, parse, rewrite, rule_tests

RANGE = """(float[B,2] x) => (bool[B,?] y) <int64 zero={0}, int64 one={1}, int64[1] second={1}, float from={0},
    float by={1}, float[2,2] w={1,2,3,4}> {
    h = MatMul(x, w) e = Abs(h) total = ReduceSum<keepdims=0>(e) n = Cast<to=7>(total) frames = Range(zero, n, one)
    count = Size(%s) to = Cast<to=1>(count) r = Range(from, to, by) sums = ReduceSum(e, second) y = Less(r, sums) }"""
CUT = """(%s s, float[20] x) => (float[?] y) <int64[1] zero={0}> {
    n = Cast<to=7>(s) total = ReduceSum(n) y = Slice(x, zero, total) }"""
FILLED = """(%s s, float[B,3] x) => (float[B,?] y) <int64[1] zero={0}> {
    e = Abs(s) n = Cast<to=7>(e) b = Shape<end=1>(x) size = Concat<axis=0>(b, n) y = ConstantOfShape(size) }"""
STEPS = "(%s s) => (%s[?] y) <%s end={9}, %s by={2}> { y = Range(s, end, by) }"
STRIDED = """(float[B,2] x, bool[9] m) => (float[?,2] y, int64[1,?] at) <int64[1] start={%d}, int64[1] zero={0},
    int64[1] end={9223372036854775807}, int64[1] two={2}> {
    y = Slice(x, start, end, zero, two) at = NonZero(m) }"""
FEW = {"profile": {"x": [[1, 2], [2, 2], [3, 2]]}}

CASES = [
    Case("slice-before-stepping", STRIDED % -2, STRIDED % -3, options=FEW, scopes=["top"]),
    Case("count-range-in-integers", RANGE % "frames", RANGE % "x", scopes=["top"]),
    Case("compute-size-on-device", CUT % "bool[10]", CUT % "bool[N]", id="count", scopes=["top"]),
    Case("compute-size-on-device", CUT % "int32[65]", CUT % "int32[64]", id="long", scopes=["top"]),
    Case("compute-size-on-device", FILLED % "float[1]", FILLED % "int64[1]", id="list", scopes=["top", "function"]),
    Case("compute-size-on-device", STEPS % (("float",) * 4), STEPS % (("int32",) * 4), id="range", scopes=["top"]),
]
test_rule = rule_tests(CASES)


def test_scales_from_a_float_input_are_a_blocker_until_it_is_frozen():
    model = parse("""(float[1,1,H,W] x, float[1] ratio) => (float[1,1,?,?] y) <float[2] ones={1,1}> {
        scales = Concat<axis=0>(ones, ratio, ratio) y = Resize(x, "", scales) }""")
    (blocker,) = rewrite(model).blockers
    assert "--freeze-input ratio:VALUE" in blocker.advice
    assert not rewrite(model, freeze={"ratio": [2]}).blockers
