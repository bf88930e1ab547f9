import math

import numpy as np
import pytest
from dice import check, drawn
from harness import assert_same_outputs, parse, rewrite, rule_tests
from models.htp import everywhere, htp, unary


def on_six_axes(rule, constants, body, size, **fields):
    """`body` makes `b` from `a`, which has the shape [2,3,2,2,3,2]."""
    text = f"""(float[144] x) => (float[{size}] y) <int64[6] up = {{2,3,2,2,3,2}}, int64[1] down = {{-1}}{constants}>
        {{ a = Reshape(x, up)  {body}  y = Reshape(b, down) }}"""
    return htp(rule, text, **fields)


CASES = [
    htp(
        "quantize-fewer-axes",
        """(float[64] x) => (float[64] y) <int64[6] up = {2,2,2,2,2,2}, int64[1] down = {64},
        float s = {0.25}, uint8 z = {9}>
        { a = Reshape(x, up)  q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)  t = Transpose(d)
          y = Reshape(t, down) }""",
    ),
    everywhere(
        "transpose-fewer-axes",
        """(float[2,8,8,4] x) => (float[8,16,4] y) <int64[6] up = {2,2,4,2,4,4}, int64[3] down = {8,16,4}>
        { a = Reshape(x, up)  b = Transpose<perm=[0,1,3,2,4,5]>(a)  y = Reshape(b, down) }""",
    ),
    on_six_axes("transpose-fewer-axes", "", "b = Transpose(a)", 144, id="reversed"),
    on_six_axes(
        "skip-high-rank-reshape", "", "f = Flatten<axis=3>(a)  t = Relu(f)  u = Reshape(t, up)  b = Neg(u)", 144
    ),
    on_six_axes("broadcast-fewer-axes", ", float[3,1,2,1,2] w = {1,2,3,4,5,6,7,8,9,8,7,6}", "b = Mul(a, w)", 144),
    unary("broadcast-fewer-axes", "float", "2,3,2,3,2", "Tanh(x)", id="five"),
    on_six_axes("repeat-axis-by-axis", ", int64[6] r = {1,2,1,1,1,2}", "b = Tile(a, r)", 576),
    on_six_axes("merge-other-axes", "", "s = Softmax<axis=1>(a)  b = Concat<axis=-2>(s, a)", 288),
    on_six_axes("reduce-fewer-axes", ", int64[2] r = {1,4}", "b = ReduceMax(a, r)", 16),
    on_six_axes(
        "slice-axis-by-axis",
        ", int64[2] s = {1,0}, int64[2] e = {3,1}, int64[2] r = {1,5}",
        "b = Slice(a, s, e, r)",
        48,
    ),
    on_six_axes("merge-batch-axes", "", "t = Transpose<perm=[0,1,2,3,5,4]>(a)  b = MatMul(a, t)", 216),
    htp(
        "reduce-fewer-axes",
        "(int32[2,2,2,3,2] x) => (int32[2,2,2,2] y) <int64[1] a = {3}> { y = ReduceSum<keepdims=0>(x, a) }",
        id="integers",
    ),
]
test_rule = rule_tests(CASES)


def vector(name, items):
    return f"int64[{len(items)}] {name} = {{{','.join(map(str, items))}}}"


def step(operator, dims, rng):
    """Constants, and nodes that make `y` of `a` (of shape `dims`) and `b` (which broadcasts to it)."""
    rank, axis = len(dims), int(rng.integers(-len(dims), len(dims)))
    axes = rng.permutation(rank)[: rng.integers(1, 4)]
    steps = rng.choice([1, 2], len(axes))
    return {
        "Transpose": ([], f"y = Transpose<perm={rng.permutation(rank).tolist()}>(a)"),
        "Where": ([], "c = Less(a, b)  t = Tanh(a)  y = Where(c, b, t)"),
        "Expand": ([vector("k", dims)], "y = Expand(b, k)"),
        "Tile": ([vector("k", rng.integers(1, 3, rank))], "y = Tile(b, k)"),
        "Softmax": ([], f"y = Softmax<axis={axis}>(a)"),
        "ArgMax": ([], f"i = ArgMax<axis={axis}, keepdims={axis % 2}>(a)  y = Cast<to=1>(i)"),
        "CumSum": ([f"int64 k = {{{axis}}}"], "y = CumSum(a, k)"),
        "Gather": (["int64[2,1] k = {0,-1}"], f"y = Gather<axis={axis}>(a, k)"),
        "Split": (
            [vector("k", [dims[axis]] * 2)],
            f"c = Concat<axis={axis}>(a, a)  p, q = Split<axis={axis}>(c, k)  y = Mul(p, q)",
        ),
        "TopK": ([vector("k", [1])], f"y, i = TopK<axis={axis}>(a, k)"),
        "ReduceSum": ([vector("k", axes)], f"y = ReduceSum<keepdims={axis % 2}>(a, k)"),
        "Slice": (
            [vector("k", axes), vector("s", -steps), vector("e", steps + 9), vector("by", steps)],
            "y = Slice(a, s, e, k, by)",
        ),
        "Pad": (
            [vector("k", rng.integers(0, 2, 2 * rank))],
            f'y = Pad<mode="{rng.choice(["constant", "edge"])}">(a, k)',
        ),
        "MatMul": (
            [vector("k", dims[-2:])],
            f"e = Expand(b, k)  t = Transpose<perm={[*range(rank - 2), rank - 1, rank - 2]}>(e)  y = MatMul(a, t)",
        ),
    }[operator]


OPERATORS = "Transpose Where Expand Tile Softmax ArgMax CumSum Gather Split TopK ReduceSum Slice Pad MatMul"


@drawn(100)
def test_random_operators_on_many_axes(dice):
    operator = dice.pick(*OPERATORS.split())
    rng = dice.rng
    dims = rng.choice([1, 2, 2, 3], rng.integers(6, 8)).tolist()
    other = [dim if rng.random() < 0.5 else 1 for dim in dims]
    constants, body = step(operator, dims, rng)
    constants += [vector("one", dims), vector("other", other), vector("flat", [-1])]
    original = parse(f"""(float[{math.prod(dims)}] x, float[{math.prod(other)}] z) => (float[?] out)
        <{", ".join(constants)}> {{ a = Reshape(x, one)  b = Reshape(z, other)  {body}  out = Reshape(y, flat) }}""")
    result = rewrite(original, "qnn-htp")
    assert result.blockers == []
    facts = [result.work.facts[value] for node in result.work.model.graph for value in node.outputs]
    assert max(fact.rank for fact in facts if not fact.is_constant) <= 5
    feed = {name: rng.random(math.prod(shape), np.float32) for name, shape in (("x", dims), ("z", other))}
    assert_same_outputs(original, result.model, [feed])


@pytest.mark.parametrize(
    "middle",
    [
        "t = Transpose<perm=[0,8,7,6,5,4,3,2,1]>(r)",
        "t = Mul(r, r)",
        "t = Softmax<axis=3>(r)",
        "t = ReduceMax<axes=[1,4]>(r)",
        "d = Shape(r) m = Neg(r) t = Reshape(m, d)",
    ],
)
def test_more_than_eight_axes_with_a_dynamic_batch(middle):
    text = f"""(float[B,256] x) => (float[?,?] y) <int64[9] s = {{-1,2,2,2,2,2,2,2,2}}, int64[2] o = {{-1,32}}>
        {{ r = Reshape(x, s) {middle} y = Reshape(t, o) }}"""
    rules = check(None, parse(text, 17), builds=True).rules
    assert ("shape-by-formula" in rules) == ("Shape" in middle)
