import onnx
import pytest
import scopes
from harness import assert_same_outputs, parse, prepare, rewrite, sample_feeds

from polyfix.targets.tensorrt.plugins import Plugin
from polyfix.targets.tensorrt.worker import OUR_PLUGINS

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


def test_a_parser_that_prefers_the_function_gets_no_plugin_node():
    (blocker,) = rewrite(parse(PAST_BUDGET["top-k"][1]), "trt10.6", loaded=LOADED).blockers
    assert any("needs TensorRT 10.7" in reason for reason in blocker.declined)
