import numpy as np
import onnx
import pytest
import scopes
from harness import assert_same_outputs, parse, prepare, rewrite, sample_feeds

from polyfix.targets.tensorrt.plugins import Plugin
from polyfix.targets.tensorrt.worker import OUR_PLUGINS
from polyfix.verify import cpu_worker

LOADED = [Plugin(name) for name in OUR_PLUGINS]
NMS = "(float[1,N,4] boxes, float[1,50,N] scores) => (int64[?,3] y)"
SCATTER = "(float[500,2] x, int64[40000,{0}] i, float[40000,2] u) => (float[500,2] y)"
PAST_BUDGET = {
    "nms": (
        "PolyfixNonMaxSuppression",
        NMS + "<int64[1] k = {3}, float[1] iou = {0.4}, float[1] least = {0.9}> "
        "{ y = NonMaxSuppression<center_point_box=1>(boxes, scores, k, iou, least) }",
    ),
    "nms-defaults": (
        "PolyfixNonMaxSuppression",
        NMS + "<int64[1] k = {2}> { y = NonMaxSuppression(boxes, scores, k) }",
    ),
    "unique": ("PolyfixUnique", "(int64[20000] x) => (int64[?] y, int64[?] n) { y, a, b, n = Unique<sorted=0>(x) }"),
    "unique-axis": ("PolyfixUnique", "(int64[2,20000] x) => (int64[2,?] y) { y = Unique<axis=-1>(x) }"),
    "top-k": (
        "PolyfixTopK",
        "(float[60000,2] x) => (float[?,2] y, int64[?,2] i) <int64[1] k = {50000}> "
        "{ y, i = TopK<axis=0, largest=0>(x, k) }",
    ),
    "scatter-nd": ("PolyfixScatterND", SCATTER.format(1) + '{ y = ScatterND<reduction="max">(x, i, u) }'),
    "scatter-elements": (
        "PolyfixScatterElements",
        SCATTER.format(2) + '{ y = ScatterElements<reduction="add">(x, i, u) }',
    ),
}


@pytest.mark.parametrize("scope", ["top", "if", "function"])
@pytest.mark.parametrize("case", PAST_BUDGET)
def test_a_node_past_budget_goes_to_its_plugin(case, scope):
    plugin, text = PAST_BUDGET[case]
    original = scopes.WRAPPERS[scope](parse(text))
    result = rewrite(original, loaded=LOADED)
    assert plugin in result.operators
    assert len(result.rules & {"nms-plugin", "unique-plugin", "top-k-plugin", "scatter-plugin"}) == 1
    assert result.blockers == []
    onnx.checker.check_model(result.model, full_check=True)
    assert_same_outputs(original, result.model, sample_feeds(prepare(original).work)[1][:2])
    assert rewrite(result.model, loaded=LOADED).model == result.model


@pytest.mark.parametrize("case", PAST_BUDGET)
def test_without_the_library_the_blocker_names_the_plugin(case):
    plugin, text = PAST_BUDGET[case]
    for model in (parse(text), rewrite(parse(text), loaded=LOADED).model):
        (blocker,) = rewrite(model).blockers
        assert any(f"the plugin {plugin} would serve" in reason for reason in blocker.declined)


def test_nonzero_stays_as_it_is_for_its_plugin():
    model = parse("(float[100000000] x) => (int64[1,?] y) { y = NonZero(x) }")
    (blocker,) = rewrite(model).blockers
    assert "The plugin NonZero would serve" in blocker.detail
    result = rewrite(model, loaded=LOADED)
    assert (result.operators, result.blockers) == (["NonZero"], [])


def test_a_rewrite_within_budget_goes_first():
    result = rewrite(parse("(int64[20] x) => (int64[?] y) { y = Unique(x) }"), loaded=LOADED)
    assert result.blockers == []
    assert not result.model.functions


def test_an_old_opset_is_raised_for_the_function():
    original = parse("(float[60000] x) => (float[?] y, int64[?] i) { y, i = TopK<k=50000>(x) }", opset=9)
    result = rewrite(original, loaded=LOADED)
    assert "PolyfixTopK" in result.operators
    assert_same_outputs(original, result.model, sample_feeds(prepare(original).work)[1][:1])


def plugin_nodes_before_10_7(model):
    """The nodes that these parsers look up as plugins. They take the first function with a node's op type."""
    functions = {function.name: function for function in reversed(model.functions)}
    nodes = list(model.graph.node)
    for node in nodes:
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
        nodes += functions[node.op_type].node if node.op_type in functions else []
    return [node for node in nodes if node.domain and node.op_type not in functions]


def attributes(node):
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


@pytest.mark.parametrize(("target", "scope"), [("trt10.0", "top"), ("trt10.3", "if"), ("trt10.6", "function")])
@pytest.mark.parametrize("case", ["unique", "unique-axis", "top-k"])
def test_a_parser_that_prefers_the_function_reaches_the_plugin(case, target, scope):
    plugin, text = PAST_BUDGET[case]
    original = scopes.WRAPPERS[scope](parse(text))
    result = rewrite(original, target, loaded=LOADED)
    assert {node.op_type for node in plugin_nodes_before_10_7(result.model)} == {plugin}
    assert result.blockers == []
    onnx.checker.check_model(result.model, full_check=True)
    assert_same_outputs(original, result.model, sample_feeds(prepare(original).work)[1][:1])
    assert rewrite(result.model, target, loaded=LOADED).model == result.model
    assert any(f"{plugin} would serve" in why for why in rewrite(result.model, target).blockers[0].declined)


def test_each_stand_in_has_the_attributes_of_its_own_node():
    model = parse("""(int64[2,20000] x) => (int64[?] y, int64[2,?] z) {
        y = Unique<sorted=0>(x)  z = Unique<axis=1>(x) }""")
    nodes = plugin_nodes_before_10_7(rewrite(model, "trt10.3", loaded=LOADED).model)
    assert [*map(attributes, nodes)] == [{"sorted": 0}, {"axis": 1, "sorted": 1}]


@pytest.mark.parametrize(
    ("target", "inputs", "k"),
    [("trt10.0", 1, {"k": 50000}), ("trt10.1", 2, {"tensorrt_plugin_shape_input_indices": [1]})],
)
def test_k_is_an_attribute_where_the_parser_has_no_shape_inputs(target, inputs, k):
    (node,) = plugin_nodes_before_10_7(rewrite(parse(PAST_BUDGET["top-k"][1]), target, loaded=LOADED).model)
    assert (len(node.input), attributes(node)) == (inputs, {"axis": 0, "largest": 0, **k})


def test_a_dynamic_k_needs_shape_inputs():
    model = parse("""(float[N] x) => (float[?] y, int64[?] i) <int64[1] most = {50000}> {
        n = Shape(x)  k = Min(n, most)  y, i = TopK(x, k) }""")
    (blocker,) = rewrite(model, "trt10.0", loaded=LOADED).blockers
    assert any("only from TensorRT 10.1" in reason for reason in blocker.declined)
    assert rewrite(model, "trt10.1", loaded=LOADED).blockers == []


def test_a_model_fixed_for_a_newer_parser_is_fixed_again():
    newer = rewrite(parse(PAST_BUDGET["top-k"][1]), "trt10.7", loaded=LOADED).model
    assert plugin_nodes_before_10_7(newer) == []
    result = rewrite(newer, "trt10.3", loaded=LOADED)
    assert ([node.op_type for node in plugin_nodes_before_10_7(result.model)], result.blockers) == (["PolyfixTopK"], [])


def test_a_stand_in_that_another_tool_removed_is_put_back():
    model = rewrite(parse(PAST_BUDGET["top-k"][1]), "trt10.3", loaded=LOADED).model
    del model.functions[0]
    assert plugin_nodes_before_10_7(model) == []
    assert len(plugin_nodes_before_10_7(rewrite(model, "trt10.3", loaded=LOADED).model)) == 1


def test_the_reference_evaluator_runs_a_model_with_a_stand_in(tmp_path):
    onnx.save(rewrite(parse(PAST_BUDGET["unique-axis"][1]), "trt10.3", loaded=LOADED).model, tmp_path / "m.onnx")
    cpu_worker.load(str(tmp_path / "m.onnx"), "onnx.reference")
    assert cpu_worker.run({"x": np.arange(40000).reshape(2, -1) % 2})[0].tolist() == [[0, 1], [0, 1]]


def test_a_compiler_without_the_plugins_interface_gets_no_plugin_node():
    (blocker,) = rewrite(parse(PAST_BUDGET["top-k"][1]), "trt8.6", loaded=LOADED).blockers
    assert any("needs TensorRT 10.0" in reason for reason in blocker.declined)
