import numpy as np
import pytest
from dice import drawn
from harness import parse, rewrite, rule_tests, runner
from models.booleans import LOWEST, WHERE, booleans, case, on_htp, same_without_booleans

CODE_MOVES = """(int64[{0},3] x) => (float[?,?] y) <int64 one = {{1}}, int64[1] axis = {{1}}> {{
    a = Greater(x, one)  b = Equal(x, one)  n = Not(a)  c = Xor(n, b)  d = Concat<axis=0>(c, a)  t = Transpose(d)
    y = Cast<to=1>(t) }}"""

CASES = [
    case("cast-to-arithmetic", WHERE.format("B"), builds=("top",)),
    case("move-mask", CODE_MOVES.format("B"), builds=("top",)),
    on_htp("logic-to-arithmetic", CODE_MOVES.format(4)),
    case(
        "comparison-to-arithmetic",
        "(int32[B] a, int32[B] b) => (float[B] y) { c = Less(a, b)  y = Cast<to=1>(c) }",
        opset=11,
    ),
    case("is-inf-to-arithmetic", "(float[B] x) => (float[B] y) { c = IsInf(x)  y = Cast<to=1>(c) }"),
    case(
        "fill-mask",
        "(float[B] x) => (float[B] y) { s = Shape(x)  c = ConstantOfShape<value=bool[1]{1}>(s)  y = Cast<to=1>(c) }",
        scopes=("top",),
    ),
    case(
        "additive-attention-mask",
        """(float[1,1,3,4] q, float[1,1,3,4] k, float[1,1,3,4] v, int64[3,3] mask) => (float[1,1,3,4] y)
        { c = Cast<to=9>(mask)  y = Attention(q, k, v, c) }""",
        opset=23,
    ),
]
test_rule = rule_tests(CASES)


def test_a_mask_of_sizes_may_merge_with_an_equal_formula():
    text = """(float[N] x) => (int64[1] y)
        { s = Shape(x)  t = Add(s, s)  d = Sub(t, s)  c = Cast<to=9>(d)  y = Cast<to=7>(c) }"""
    same_without_booleans(text, x=[1, 2, 3])


@pytest.mark.parametrize(
    "body",
    [
        "c = IsNaN(x)  y = Where(c, zero, x)",
        "c = Equal(x, x)  y = Where(c, x, zero)",
        "l = Log(x)  s = Softmax(l)  c = IsNaN(s)  y = Where(c, zero, s)",
        "r = Sqrt(x)  c = Less(r, zero)  y = Cast<to=1>(c)",
    ],
)
def test_what_needs_a_boolean_is_a_blocker(body):
    result = rewrite(parse(f"(float[4] x) => (float[4] y) <float zero = {{0}}> {{ {body} }}"), no_bool=True)
    assert {blocker.limit for blocker in result.blockers} == {"boolean-tensor"}


EDGES = {
    "float": np.float32([0, -0.0, 1, -1, 0.5, 1e-40, -1e-40, 3e38, LOWEST, 2**24]),
    "int32": np.int32([0, 1, -1, 2, 2**31 - 1, -(2**31), 2**24 + 1, 2**24]),
    "int64": np.int64([0, 1, -1, 2**63 - 1, -(2**63), 2**53 + 1, 2**53, 2**32]),
    "uint8": np.uint8([0, 1, 2, 127, 128, 255]),
}
STEPS = [
    *(f"b{{new}} = {name}(n{{i}}, n{{j}})" for name in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")),
    *(f"b{{new}} = {name}(b{{i}}, b{{j}})" for name in ("And", "Or", "Xor", "Equal")),
    "b{new} = Not(b{i})",
    "b{new} = Cast<to=9>(n{i})",
    "b{new} = Transpose(b{i})",
]


@drawn(60)
def test_random_logic_is_exact_at_the_ends_of_each_type(dice):
    dtype = dice.pick(*list(EDGES))
    steps = [dice.pick(*STEPS) for _ in range(dice.number(1, 5))]
    rng, lines = dice.rng, ["b0 = Less(n0, n1)", "b1 = Cast<to=9>(n1)"]
    for new, step in enumerate(steps, 2):
        i, j = rng.choice(new, 2, replace=False)
        lines += [step.format(new=new, i=i, j=j), f"n{new} = Where(b{new}, n{i}, n{j})"]
    text = f"""({dtype}[R,1] n0, {dtype}[R,R] n1) => ({dtype}[?,?] n{new}, bool[?,?] b{new}) {{ {" ".join(lines)} }}"""
    edges = EDGES[dtype]
    same_without_booleans(text, n0=edges[:, None], n1=rng.choice(edges, (len(edges),) * 2))


def test_non_zero_reads_the_mask_and_a_float_is_never_below_itself():
    text = """(float[N] x) => (int64[1,?] y) <float one={1}> {
        large = Greater(x, one)  never = Less(x, x)  c = Or(large, never)  y = NonZero(c) }"""
    result = rewrite(parse(text), "trt10.3", no_bool=True)
    assert (result.blockers, booleans(result.model)) == ([], [])
    assert runner(result.model)({"x": np.float32([0, 2, 1, 3])})[0].tolist() == [[1, 3]]
