"""Bounds on values, held against real runs of random programs."""

import numpy as np
import onnx_ir as ir
from harness import parse, runner
from hypothesis import given, settings
from hypothesis import strategies as st

from polyfix.facts import Inference
from polyfix.facts.ranges import ANY_FINITE, range_of
from polyfix.ir.profile import Bounds

UNARY = "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sign Sin Softmax Softplus Sqrt Tanh"
OPERATORS = {
    "float": [*UNARY.split(), *("Add", "Div", "MatMul", "Max", "Min", "Mul", "Sub") * 2],
    "int32": ["Abs", "Neg", "Sign", "Add", "Max", "Min", "Mul", "Sub", "Mod", "ReduceSum"],
}
CONSTANTS = {"float": ["0", "1", "-2.5", "100", "-3.4e38", "-inf"], "int32": ["0", "1", "-3", "2147483647", "70000"]}


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["float", "float", "int32"]), st.integers(0, 99999))
def test_values_stay_within_their_bounds(dtype, seed):
    rng, lines = np.random.default_rng(seed), ["v0 = Clip(x, low, high)", "v1 = Identity(k)"]
    for new in range(2, 8):
        operator = rng.choice(OPERATORS[dtype])
        operands = [f"v{each}" for each in rng.integers(new, size=1 if operator in UNARY.split() else 2)]
        if operator == "Mod":
            lines.append(f"v{new} = Mod<fmod={rng.integers(2)}>({operands[0]}, {rng.choice(['low', 'high'])})")
        elif operator == "ReduceSum":
            lines.append(f"s{new} = ReduceSum(v0)  v{new} = Add(s{new}, {operands[0]})")
        else:
            lines.append(f"v{new} = {operator}({', '.join(operands)})")
    model = parse(f"""({dtype}[2,2] x) => ({", ".join(f"{dtype}[2,2] v{i}" for i in range(8))})
        <{dtype} low = {{-3}}, {dtype} high = {{4}}, {dtype}[2,2] k = {{{",".join(rng.choice(CONSTANTS[dtype], 4))}}}>
        {{ {" ".join(lines)} }}""")
    facts, run = Inference(ir.from_proto(model)), runner(model)
    for x in rng.choice([-9, -3, -1, 0, 0.5, 1, 9], (5, 2, 2)):
        for value, array in zip(facts.model.graph.outputs, run({"x": x}), strict=True):
            found = range_of(value, facts)
            if ANY_FINITE in (-found.lo, found.hi):
                break  # what follows rests on there being no overflow
            numbers = array[~np.isnan(array)].astype(np.float64)
            assert found.nan or numbers.size == array.size, value.name
            slack = 1e-6 * np.abs(np.nan_to_num(numbers)) * (dtype == "float") + 1e-30
            assert np.all((numbers + slack >= found.lo) & (numbers - slack <= found.hi)), value.name
            assert not found.whole or np.all(numbers == np.floor(numbers)), value.name


def test_bounds_come_from_stated_spans_tables_sizes_and_the_profile():
    model = parse("""(int64[B] ids, int64[B] n, float[50,4] table, float[B,9] x)
        => (float[B,4] e, int64[B] a, int64[B] b, int64[B] c, int64[B] d) <int64 zero = {0}, int64 one = {1}> {
        e = Gather(table, ids)  a = Add(ids, one)  b = Mul(n, n)  c = ArgMax<axis=1, keepdims=0>(x)
        s = Size(n)  d = Range(zero, s, one) }""")
    facts = Inference(ir.from_proto(model), {"n": Bounds((1,), (8,)), "x": Bounds((1, 9), (8, 9))}, {"n": (0, 1000)})
    found = [range_of(value, facts) for value in facts.model.graph.outputs[1:]]
    assert [(each.lo, each.hi) for each in found] == [(-49, 50), (0, 10**6), (0, 9), (0, 8)]
