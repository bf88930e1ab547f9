import numpy as np
import onnx
import pytest
from harness import assert_same_outputs, parse, rewrite

from polyfix import PolyfixError
from polyfix.authoring import RULES, rule

X = [{"x": np.float32([[-1, 2, 3, -4]]), "c": np.array(flag)} for flag in (True, False)]


@pytest.fixture
def own_rules():
    stock = dict(RULES)
    yield
    RULES.clear()
    RULES.update(stock)


def test_new_nodes_record_their_rule_and_origin_and_tensors_keep_their_names():
    result = rewrite(parse("(float[B,4] x) => (float[B,4] y) { [act] m = Mish(x) [last] y = Neg(m) }", 18), "trt8.6")
    *new, last = result.model.graph.node
    assert [node.op_type for node in new] == ["Softplus", "Tanh", "Mul"]
    for node in new:
        assert {entry.key: entry.value for entry in node.metadata_props} == {
            "polyfix.rule": "decompose-mish",
            "polyfix.origin": "act",
        }
    assert (last.name, list(last.input), list(last.metadata_props)) == ("last", ["m"], [])


def test_inlined_and_new_names_do_not_collide():
    model = parse("""(float[B,4] x, bool c) => (float[B,4] y) <bool yes = {1}> {
        "m/decompose-mish/Tanh_output" = Neg(x)
        a = If(yes) <then_branch = p () => (o) <float w = {2}> { t = Mul(x, w) m = Mish(t) o = Abs(m) },
                   else_branch = q () => (o) { o = Exp(x) }>
        b = If(c) <then_branch = p () => (o) <float w = {3}> { t = Mul(a, w) o = Sin(t) },
                   else_branch = q () => (t) { t = Cos(a) }>
        y = Add(b, "m/decompose-mish/Tanh_output")
    }""")
    result = rewrite(model, "trt8.6")
    onnx.checker.check_model(result.model)
    assert_same_outputs(model, result.model, X)


def test_outputs_that_become_one_value_or_an_input_stay_apart():
    model = parse("""(float[B,4] x) => (float[B,4] y, float[B,4] z, int64 n) <bool yes = {1}> {
        y, z = If(yes) <then_branch = p () => (o, o) { o = Identity(x) },
                   else_branch = q () => (e, f) { e = Exp(x) f = Neg(x) }>
        s = Shape(x)
        n = Size(s)
    }""")
    result = rewrite(model)
    onnx.checker.check_model(result.model)
    assert [port.name for port in result.model.graph.output] == ["y", "z", "n"]


def test_only_the_calls_that_need_a_fix_are_inlined():
    model = parse("""<ir_version: 10, opset_import: ["": 18, "f": 1]>
        main (float[B,4] x, float[B,T] z) => (float[B,4] y, float[B,T] w) {
            y = f.Outer<k=0.5>(x)
            w = f.Outer<k=2.0>(z)
        }
        <domain: "f", opset_import: ["": 18, "f": 1]> Outer <k> (v) => (r) { r = f.Inner<alpha: float = @k>(v) }
        <domain: "f", opset_import: ["": 18]> Inner <alpha> (v) => (r) {
            n = Shape<start=1>(v)
            f = Cast<to=1>(n)
            e = Elu<alpha: float = @alpha>(v)
            r = Div(e, f)
        }""")
    result = rewrite(model)
    assert result.operators == ["Elu", "Div", "Outer"]
    assert_same_outputs(model, result.model, [{**X[0], "z": np.float32([[-1, 2]])}])


def test_a_carried_value_that_grows_is_not_taken_for_static():
    model = parse("""(float[1] x, int64 trips) => (int64 n) <bool go = {1}> {
        grown = Loop(trips, go, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
            d = Identity(c)
            t = Concat<axis=0>(s, x)
        }>
        n = Size(grown)
    }""")
    assert "Size" in rewrite(model).operators


@pytest.mark.usefixtures("own_rules")
def test_a_rule_that_declines_leaves_no_trace():
    @rule("Neg")
    def give_up(op, x):
        op.Abs(x * 2)
        op.decline("it changed its mind")

    model = parse("(float[B,4] x) => (float[B,4] y) { y = Neg(x) }")
    assert onnx.printer.to_text(rewrite(model).model) == onnx.printer.to_text(model)


@pytest.mark.usefixtures("own_rules")
def test_a_rule_without_end_is_named():
    @rule("Neg")
    def again(op, x):
        return op.Neg(x)

    with pytest.raises(PolyfixError, match="'again' rewrites 'y' without end"):
        rewrite(parse("(float[B,4] x) => (float[B,4] y) { y = Neg(x) }"))


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.usefixtures("own_rules")
def test_the_builder_follows_the_opset_and_computes_dynamic_sizes(opset):
    @rule("Flatten")
    def flatten_by_reshape(op, x):
        rows, columns = x.shape
        return op.Squeeze(op.Reshape(op.ReduceSum(op.Unsqueeze(x, axes=[0]), axes=[0]), [1, rows, columns]), axes=[0])

    model = parse("(float[B,4] x) => (float[B,4] y) { y = Flatten(x) }", opset)
    result = rewrite(model)
    assert "Flatten" not in result.operators
    assert_same_outputs(model, result.model, X)


def test_only_the_last_new_node_inherits_an_exporters_trace():
    model = parse("(float[B,4] x) => (float[B,4] y) { y = Mish(x) }")
    onnx.helper.set_metadata_props(model.graph.node[0], {"pkg.torch.onnx.stack_trace": "long", "namespace": "m/act"})
    keys = [{entry.key for entry in node.metadata_props} for node in rewrite(model, "trt8.6").model.graph.node]
    assert ["pkg.torch.onnx.stack_trace" in each for each in keys] == [False, False, True]
    assert all("namespace" in each for each in keys)


def test_a_blocker_says_when_overridable_weights_may_be_its_cause():
    model = parse("""(float[B,4] x, int64[1] a) => (float[?,?] y) <int64[1] a = {1}> {
        axes = Neg(a)
        y = ReduceSum(x, axes)
    }""")
    (blocker,) = rewrite(model, "trt10.3").blockers
    assert "--enable freeze-default-inputs" in blocker.declined[-1]
    assert rewrite(model, "trt10.3", enable=["freeze-default-inputs"]).blockers == []
