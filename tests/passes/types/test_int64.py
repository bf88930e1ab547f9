import numpy as np
import onnx
import pytest
from dice import check, port_types
from harness import htp_errors, parse, rewrite, rule_tests
from models.int64 import case

CASES = [
    case(
        "narrow-int64-ports",
        """(int64[B,3] ids, float[9,2] table) => (float[B,3,2] y, int64[B,3] next) <int64 one = {1}>
        { y = Gather(table, ids) next = Add(ids, one) }""",
    ),
]
test_rule = rule_tests(CASES)

MAX, MIN = 2**63 - 1, -(2**63)


def test_gather_takes_narrowed_indices_without_a_cast():
    model = parse("(int64[B] ids, float[9,2] table) => (float[B,2] y) { y = Gather(table, ids) }", 17)
    result = check(None, model, target="trt8.6")
    assert (port_types(result.model), result.operators) == (["INT32", "FLOAT", "FLOAT"], ["Gather"])


def test_an_input_that_is_also_an_output_keeps_its_name():
    result = check(None, parse("(int64[B] x) => (int64[B] x, int64[B] y) { y = Neg(x) }", 17), target="trt8.6")
    assert [port.name for port in result.model.graph.output] == ["x", "y"]
    assert port_types(result.model) == ["INT32"] * 3


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Mul(x, big)",
        "y = Max(x, big)",
        f"s = Shape(x) y = ConstantOfShape<value = int64[1] {{{MAX}}}>(s)",
        """n = Shape(x) e = Concat<axis=0>(n, big) c = Cast<to=6>(e) w = Cast<to=7>(c) t = Unsqueeze(x, zero)
        u = Slice(t, zeros, w) y = Squeeze(u, zero)""",
        """y = Loop(two, "", big) <body = b (int64 i, bool go, int64[1] v) => (bool on, int64[1] w)
        { on = Identity(go) w = Neg(v) }>""",
    ],
)
def test_a_constant_that_does_not_fit_is_a_blocker_and_keeps_its_value(nodes):
    constants = f"int64[1] big = {{{MAX}}}, int64[1] zero = {{0}}, int64[2] zeros = {{0, 0}}, int64 two = {{2}}"
    result = rewrite(parse(f"(int64[B] x) => (int64[?] y) <{constants}> {{ {nodes} }}", 17), "trt8.6")
    assert "int64-constant" in {blocker.limit for blocker in result.blockers}
    assert "clamp-open-bounds" not in result.rules


def test_an_output_that_cannot_fit_stays_int64():
    result = rewrite(parse("(int64[B] x) => (int64[B] y) <int64 c = {5000000000}> { y = Add(x, c) }", 17), "trt8.6")
    assert port_types(result.model) == ["INT32", "INT64"]


def test_an_endless_trip_count_is_no_blocker():
    model = parse(
        f"""(float x) => (float y) <int64 n = {{{MAX}}}, bool yes = {{1}}, float ten = {{10}}> {{ y = Loop(n, yes, x)
        <body = b (int64 i, bool go, float v) => (bool on, float w) {{ w = Add(v, v) on = Less(w, ten) }}> }}""",
        17,
    )
    check(None, model, target="trt8.6", data=[{"x": np.array(1, np.float32)}])


def test_on_the_htp_only_ports_of_five_axes_are_narrowed():
    text = "(int64[2,3,2,2] x) => (int64[1,2,3,2,2] y) <int64[1] axes={0}> { s = Add(x, x) y = Unsqueeze(s, axes) }"
    result = rewrite(model := parse(text), "qnn-htp")
    ports = (*result.model.graph.input, *result.model.graph.output)
    assert [port.type.tensor_type.elem_type for port in ports] == [onnx.TensorProto.INT64, onnx.TensorProto.INT32]
    assert htp_errors(result.model, model, [{"x": np.arange(-9, 15).reshape(2, 3, 2, 2)}]) == []
