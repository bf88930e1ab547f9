import numpy as np
import pytest
from dice import TARGETS, Static, check_unbounded, drawn, with_weights
from harness import own_definition, parse, rewrite, rule_tests
from models.contrib import case

from polyfix.targets.tensorrt.plugins import Plugin

CASES = [
    case(
        "expand-bias-gelu",
        "y = com.microsoft.BiasGelu(x, b)",
        near_miss=own_definition("BiasGelu (x, b) => (y) { y = Add(x, b) }"),
    ),
    case(
        "expand-fast-gelu",
        "y = com.microsoft.FastGelu(x, b)",
        near_miss=own_definition("FastGelu (x, b) => (y) { y = Add(x, b) }"),
    ),
    case("expand-quick-gelu", "y = com.microsoft.QuickGelu(x)", near_miss={"target": "qnn-htp"}),
]
test_rule = rule_tests(CASES)

FLOATS = [np.float32, np.float16]


@drawn(16)
def test_gelus(dice):
    name = dice.pick("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    dtype = dice.pick(*FLOATS)
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    dice.dtype = dtype
    x = Static(dice.floats([dice.number(1, 3), 5]) * dice.pick(1, 5, 100), 1)
    bias = {"BiasGelu": dice.floats([5]), "FastGelu": dice.pick(None, dice.floats([5]))}.get(name)
    alpha = dice.pick(None, 1.0, -0.5) if name == "QuickGelu" else None
    check_unbounded(None, *with_weights(f"com.microsoft::{name}", [x, bias], opset=opset, alpha=alpha), target=target)


@pytest.mark.parametrize(("plugin", "stays"), [(Plugin("BiasGelu"), True), (Plugin("BiasGelu", "2"), False)])
def test_a_loaded_plugin_keeps_its_node(plugin, stays):
    model = parse("(float[B,4] x, float[4] b) => (float[B,4] y) { y = com.microsoft.BiasGelu(x, b) }")
    result = rewrite(model, "trt10.3", loaded=[plugin])
    assert not result.blockers
    assert (result.operators == ["BiasGelu"]) == stays
