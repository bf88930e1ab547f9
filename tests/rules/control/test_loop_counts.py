from harness import Case, fixed_in, parse, rewrite, rule_tests
from models.htp import htp
from models.loops import NUMBERS, looping, scanning

TOP = {"scopes": ["top"]}
NESTED = {"scopes": ["top", "if", "function"], "builds": ["top"]}
PLAIN = looping("b = Neg(a)")
DOUBLING = "e = Abs(a) f = Add(e, half) b = Add(f, e) top = ReduceMax<keepdims=0>(b) going = Less(top, ten)"
COUNTED = f"""(float[T,2] x) => (float[?,2] y) {NUMBERS} {{
    size = Shape(x) n = Gather(size, zero) some = Less(zero, n) go = Less(zero, three) both = And(some, go)
    t_end, bound_end, y = Loop(n, both, zero, three) <body = step (int64 i, bool c, int64 t, int64 bound)
        => (bool going, int64 t_next, int64 same, float[2] out) {{
        out = Gather(x, t) t_next = Add(t, one) same = Identity(bound) i_next = Add(i, one)
        early = Less(t_next, bound) inside = %s(i_next, n) going = And(early, inside) }}> }}"""
SCAN = """(float[T,2] x) => (float[?,?] y) <float half={0.5}> {
    end, y = Scan(half, x) <num_scan_inputs=1, scan_input_axes=[%d], scan_output_axes=[%d],
        body = step (float a, float[T] r) => (float b, float[T] out) { b = Neg(a) out = Mul(r, a) }> }"""

TWO_LOOPS = """(float[2,L] x) => (float[2,L] y) <int64 n={2}, bool go={1}> {
    a = Loop(n, go, x) <body = b (int64 i, bool c, float[2,L] s) => (bool d, float[2,L] t) {
        d = Identity(c)  row = Gather(x, i)  t = Add(s, row) }>
    y = Loop(n, go, a) <body = b (int64 j, bool e, float[2,L] p) => (bool f, float[2,L] q) {
        f = Identity(e)  q = Add(p, %s) }>
}"""

CASES = [
    Case("state-loop-condition", looping("b = Neg(a)", go='""'), PLAIN, **NESTED),
    Case(
        "carry-iteration-number",
        looping("k = Cast<to=1>(i) b = Add(a, k) going = Less(i, three)", trips="endless"),
        looping("k = Cast<to=1>(i) b = Add(a, k) going = Less(i, three)"),
        **TOP,
    ),
    Case(
        "derive-trip-count",
        scanning("b = Tanh(a) next = Add(i, one) going = Less(next, n)", trips='""'),
        scanning("b = Tanh(a) next = Add(i, one) going = LessOrEqual(next, n)", trips='""'),
        **TOP,
    ),
    Case("derive-trip-count", COUNTED % "Less", COUNTED % "LessOrEqual", id="two-counters", **TOP),
    Case("trim-scan-outputs", scanning(DOUBLING), scanning(DOUBLING.replace("Less(top", "Less(half")), **TOP),
    Case("count-iterations-first", scanning(DOUBLING, trips='""'), scanning(DOUBLING), **TOP),
    Case(
        "count-iterations-first",
        scanning(DOUBLING, trips="endless"),
        scanning(DOUBLING),
        id="8.6",
        target="trt8.6",
        **TOP,
    ),
    Case(
        "unroll-loop",
        looping("b = Concat<axis=0>(a, a)", trips="three"),
        looping("b = Concat<axis=0>(a, a)"),
        **NESTED,
    ),
    Case("count-scan-axes-from-front", SCAN % (-1, 1), SCAN % (1, 1), **TOP),
    Case("count-scan-axes-from-front", SCAN % (1, -1), SCAN % (1, 1), id="output", **TOP),
    htp(
        "unroll-loop",
        """(float[4] x) => (float[4] y) <int64 n = {3}, bool go = {1}> { y = Loop(n, go, x) <body = step
        (int64 i, bool c, float[4] a) => (bool d, float[4] b) { d = Identity(c)  b = Tanh(a) }> }""",
    ),
    fixed_in(
        "trt8.6",
        "trt8.5",
        "reshape-iteration-number",
        """(float[3,B] x) => (float[3,B] y) <int64 n = {3}, bool go = {1}> {
            y = Loop<body = step (int64 i, bool c) => (bool d, float[B] row) {
                d = Identity(c) row = Gather(x, i)
            }>(n, go)
        }""",
    ),
    Case("separate-loops", TWO_LOOPS % "a", TWO_LOOPS % "x", scopes=["top", "function"], builds=["top"]),
]
test_rule = rule_tests(CASES)


def test_a_few_integers_between_two_loops_do_not_keep_the_rule_firing():
    assert rewrite(parse(TWO_LOOPS.replace("float[2,L]", "int32[2,3]") % "a")).blockers == []
