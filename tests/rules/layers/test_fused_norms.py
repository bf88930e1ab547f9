from harness import rule_tests
from models.htp import everywhere, htp, unary, within


def norm(square, divide, *, axis=-1, centre="Sub(x, m)", eps="0.00001"):
    return f"""(float[2,4,4] x) => (float[2,4,4] y)
        <float two = {{2}}, float one = {{1}}, float power = {{-0.5}}, float eps = {{{eps}}},
         float[4] gain = {{1,2,-1,0.5}}, float[4] bias = {{0,1,2,3}}> {{
        m = ReduceMean<axes=[{axis}]>(x)  d = {centre}  p = {square}  v = ReduceMean<axes=[{axis}]>(p)
        e = Add(v, eps)  s = Sqrt(e)  {divide}  g = Mul(gain, n)  y = Add(g, bias) }}"""


LARGE = {"opset": 13, "options": within(-900, 900)}

CASES = [
    everywhere("fuse-norm", norm("Mul(d, d)", "n = Div(d, s)"), near_miss=norm("Mul(d, x)", "n = Div(d, s)"), **LARGE),
    htp("fuse-norm", norm("Mul(d, d)", "n = Div(d, s)", axis=1), id="channels", **LARGE),
    htp(
        "fuse-norm",
        norm("Pow(d, two)", "r = Div(one, s)  n = Mul(x, r)", centre="Cast<to=1>(x)"),
        near_miss=norm("Pow(d, two)", "r = Div(two, s)  n = Mul(x, r)", centre="Cast<to=1>(x)"),
        id="rms",
        **LARGE,
    ),
    htp("fuse-norm", norm("Mul(d, d)", "r = Pow(e, power)  n = Mul(r, d)", centre="Sub(m, x)"), id="negated", **LARGE),
    htp(
        "root-as-length",
        norm("Mul(d, d)", "r = Div(gain, s)  n = Mul(d, r)"),
        near_miss=norm("Mul(d, x)", "r = Div(gain, s)  n = Mul(d, r)"),
        **LARGE,
    ),
    htp(
        "root-as-length",
        """(float[40,3] x) => (float[3] y) <int64[1] a = {0}>
        { p = Mul(x, x)  s = ReduceSum<keepdims=0>(p, a)  y = Sqrt(s) }""",
        id="sum",
        **LARGE,
    ),
    unary("merge-norm-axes", "float", "2,3,2", "LayerNormalization<axis=1>(x, s)", "float[2] s = {1,2}"),
    unary("length-by-projection", "float", "3,16", "ReduceL2<axes=[1]>(x)", result="float[3,1]", **LARGE),
]
test_rule = rule_tests(CASES)
