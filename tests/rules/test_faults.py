from harness import Case, rule_tests

CONV = """(float[B,2,T] x) => (float[B,3,T] y) <float two={2}, float[3,2,1] w={1,2,3,4,5,6}> {
    c = Conv(x, w) %s }"""
RANGE = """(float[B,2] x) => (bool[B,?] y) <int64 zero={0}, int64 one={1}, int64[1] second={1}, float from={0},
    float by={1}, float[2,2] w={1,2,3,4}> {
    h = MatMul(x, w) e = Abs(h) total = ReduceSum<keepdims=0>(e) n = Cast<to=7>(total) frames = Range(zero, n, one)
    count = Size(%s) to = Cast<to=1>(count) r = Range(from, to, by) sums = ReduceSum(e, second) y = Less(r, sums) }"""

CASES = [
    Case("add-number-per-channel", CONV % "y = Sub(c, two)", CONV % "y = Sub(two, c)", scopes=["top"]),
    Case(
        "add-number-per-channel",
        CONV % "size = Shape(c) zeros = ConstantOfShape(size) y = Add(zeros, c)",
        CONV % "y = Mul(c, two)",
        id="zeros-like",
        scopes=["top"],
    ),
    Case("count-range-in-integers", RANGE % "frames", RANGE % "x", scopes=["top"]),
]
test_rule = rule_tests(CASES)
