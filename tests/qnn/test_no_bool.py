import functools

import numpy as np
import onnx
import pytest
from dice import drawn
from harness import Case, parse, rewrite, rule_tests, runner

from polyfix.authoring import Grade

INF, LOWEST = np.inf, np.finfo(np.float32).min
NO_BOOL = {"no_bool": True}
case = functools.partial(
    Case, near_miss={"options": {}}, options=NO_BOOL, scopes=("top", "scan", "function"), builds=()
)
on_htp = functools.partial(case, target="qnn-htp", scopes=("top",), builds=("top",), id="htp")

WHERE = "(float[{0}] c, float[{0}] a, float[{0}] b) => (float[{0}] y) {{ t = Cast<to=9>(c)  y = Where(t, a, b) }}"
ATTENTION = """(float[{0},4] mask, float[{0},4] x) => (float[{0},4] y) <float zero = {{0}}, float low = {{{1}}}> {{
    hidden = Equal(mask, zero)  bias = Where(hidden, low, zero)  z = Add(x, bias)  s = Softmax(z)
    bad = IsNaN(s)  y = Where(bad, zero, s) }}"""
CODE_MOVES = """(int64[{0},3] x) => (float[?,?] y) <int64 one = {{1}}, int64[1] axis = {{1}}> {{
    a = Greater(x, one)  b = Equal(x, one)  n = Not(a)  c = Xor(n, b)  d = Concat<axis=0>(c, a)  t = Transpose(d)
    y = Cast<to=1>(t) }}"""

CASES = [
    case("cast-to-arithmetic", WHERE.format("B"), builds=("top",)),
    on_htp("where-to-arithmetic", WHERE.format(8)),
    case("move-mask", CODE_MOVES.format("B"), builds=("top",)),
    on_htp("logic-to-arithmetic", CODE_MOVES.format(4)),
    case(
        "comparison-to-arithmetic",
        "(int32[B] a, int32[B] b) => (float[B] y) { c = Less(a, b)  y = Cast<to=1>(c) }",
        opset=11,
    ),
    case("is-inf-to-arithmetic", "(float[B] x) => (float[B] y) { c = IsInf(x)  y = Cast<to=1>(c) }"),
    case("remove-nan-guard", ATTENTION.format("B", "-3.4028234e38")),
    on_htp("remove-nan-guard", ATTENTION.format(2, "-3.4028234e38")),
    case("guard-masked-rows", ATTENTION.format("B", "-inf"), builds=("top",)),
    on_htp(
        "guard-masked-rows",
        ATTENTION.format(2, "-inf"),
        near_miss=ATTENTION.format(2, "-10000.0"),
        options=NO_BOOL | {"data": [{"mask": np.float32([[1, 1, 0, 0], [0] * 4]), "x": np.eye(2, 4, dtype="f") * 9}]},
    ),
    case(
        "where-by-gather",
        "(float[B] x) => (float[B] y) <float zero = {0}> { c = Greater(x, zero)  r = Sqrt(x)  y = Where(c, r, x) }",
    ),
    case(
        "blend-finite-where",
        ATTENTION.format("B", "-inf"),
        near_miss={"options": NO_BOOL},
        options=NO_BOOL | {"enable": ["blend-finite-where"]},
    ),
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


def booleans(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.output, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return [name for name, dtype in types.items() if dtype == onnx.TensorProto.BOOL]


def same_without_booleans(text, **feed):
    original = parse(text)
    result = rewrite(original, no_bool=True)
    assert (result.blockers, booleans(result.model)) == ([], [])
    onnx.checker.check_model(result.model, full_check=True)
    feed = {name: np.asarray(x, getattr(x, "dtype", np.float32)) for name, x in feed.items()}
    for want, got in zip(runner(original)(feed), runner(result.model)(feed), strict=True):
        np.testing.assert_array_equal(got, want)
    return result


def test_a_negative_condition_is_true():
    same_without_booleans(WHERE.format(6), c=[-2, -1e-30, 0, -0.0, 0.25, -INF], a=np.ones(6, "f"), b=np.zeros(6, "f"))


def test_an_infinite_branch_makes_no_nan():
    same_without_booleans(WHERE.format(4), c=[1, 1, 0, 0], a=[INF, 1, -INF, 2], b=[3, -INF, INF, 4])


@pytest.mark.parametrize("low", ["-3.4028234e38", "-inf", "-10000.0"])
def test_a_fully_masked_row_stays_as_it_was(low):
    same_without_booleans(ATTENTION.format(2, low), mask=[[1, 0, 1, 0], [0] * 4], x=[[1, 2, 3, 4]] * 2)


def test_a_mask_constant_may_become_infinite_in_fp16():
    text = """(float[4] c, float[4] x) => (float[4] y) <float low = {-3.4028234e38}>
        { t = Cast<to=9>(c)  y = Where(t, low, x) }"""
    model = rewrite(parse(text), no_bool=True).model
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.where(array == LOWEST, -INF, array), tensor.name))
    (y,) = runner(model)({"c": np.float32([1, 0, 1, 0]), "x": np.float32([1, 2, 3, 4])})
    assert y.tolist() == [-INF, 2, -INF, 4]


def test_a_mask_of_sizes_may_merge_with_an_equal_formula():
    text = """(float[N] x) => (int64[1] y)
        { s = Shape(x)  t = Add(s, s)  d = Sub(t, s)  c = Cast<to=9>(d)  y = Cast<to=7>(c) }"""
    same_without_booleans(text, x=[1, 2, 3])


def test_boolean_ports_become_float():
    result = same_without_booleans(
        "(bool[4] a, bool[4] b) => (bool[4] y) { y = Or(a, b) }", a=np.arange(4) > 1, b=np.arange(4) % 2 > 0
    )
    assert [fix.node for fix in result.fixes if fix.grade == Grade.INTERFACE] == ["a", "b", "y"]


def test_only_what_is_proven_is_graded_exact():
    text = "({0}[4] a, {0}[4] b) => ({0}[4] y) {{ c = Less(a, b)  y = Where(c, a, b) }}"
    assert {fix.grade for fix in rewrite(parse(text.format("int32")), no_bool=True).fixes} == {Grade.EXACT}
    assumed = [fix for fix in rewrite(parse(text.format("float")), no_bool=True).fixes if fix.grade == Grade.ASSUMPTION]
    assert ["NaN" in fix.detail for fix in assumed] == [True, True]


@pytest.mark.parametrize(
    "body",
    [
        "c = IsNaN(x)  y = Where(c, zero, x)",
        "c = Equal(x, x)  y = Where(c, x, zero)",
        "l = Log(x)  s = Softmax(l)  c = IsNaN(s)  y = Where(c, zero, s)",
        "r = Sqrt(x)  c = Less(r, zero)  y = Cast<to=1>(c)",
        """m = ReduceMax<keepdims=0>(x)  c = Less(m, zero)  y = If(c) <
            then_branch = a () => (float[4] p) { p = Neg(x) }, else_branch = b () => (float[4] q) { q = Abs(x) }>""",
    ],
)
def test_what_needs_a_boolean_is_a_blocker(body):
    result = rewrite(parse(f"(float[4] x) => (float[4] y) <float zero = {{0}}> {{ {body} }}"), no_bool=True)
    assert {blocker.limit for blocker in result.blockers} == {"boolean-tensor"}


def test_bounds_that_swell_over_many_layers_are_no_overflow():
    layers = "".join(f"t{i + 1} = Mul(t{i}, t{i})\n" for i in range(8))
    text = f"""(float[4] x) => (float[4] y) <float zero = {{0}}, float ten = {{10}}> {{
        h = Tanh(x)  t0 = Mul(h, ten)  {layers}  s = Softmax(t8)  c = IsNaN(s)  y = Where(c, zero, s) }}"""
    (fix,) = [fix for fix in rewrite(parse(text), no_bool=True).fixes if fix.rule == "remove-nan-guard"]
    assert fix.grade == Grade.ASSUMPTION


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
