"""Which outputs lie downstream of which nodes, and so which bound each output is held to."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import replace

import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.ir import graphs
from polyfix.ir.provenance import origin
from polyfix.ir.traits import RANDOM_OPERATORS
from polyfix.verify.sameness import Bound

# On floats, these turn a rounding error into a jump.
_STEPS = {"ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod"}
_STEPS |= {"Hardmax", "NonMaxSuppression", "QuantizeLinear", "Round", "Sign", "ThresholdedRelu", "TopK"}


def downstream(model: ir.Model, is_source: Callable[[ir.Node], bool]) -> list[bool]:
    """For each output, whether its values depend on such a node. A loop or a function call counts as a whole."""
    reached: set[ir.Value | None] = set()

    def is_touched(node: ir.Node) -> bool:
        function = model.functions.get(node.op_identifier())
        is_fed = node.op_type not in ("Shape", "Size") and not reached.isdisjoint(node.inputs)
        return is_fed or is_source(node) or (function is not None and any(map(is_touched, graphs.walk(function))))

    def follow(graph: ir.Graph) -> None:
        for node in graph:
            if graphs.operator(node) == "If" and not is_touched(node):
                for branch in graphs.bodies(node):
                    follow(branch)
                    reached.update(y for y, x in zip(node.outputs, branch.outputs, strict=True) if x in reached)
            elif any(map(is_touched, graphs.walk([node]))):
                reached.update(node.outputs)

    follow(model.graph)
    return [value in reached for value in model.graph.outputs]


def random_outputs(facts: Facts, but: Container[ir.Node] = ()) -> list[bool]:
    """`but` are nodes that do not count."""

    def is_random(node: ir.Node) -> bool:
        if graphs.operator(node) != "Dropout":
            return graphs.operator(node) in RANDOM_OPERATORS and node not in but
        training = NodeView(node, facts).input("training_mode")
        return training is not None and (training.value is None or bool(training.value.any()))

    return downstream(facts.model, is_random)


def tolerances(model: ir.Model, by_origin: Mapping[str, float]) -> list[float]:
    """For each output of a fixed model, the loosest bound that a rule states for a node ahead of it."""
    found = [0.0] * len(model.graph.outputs)
    for level in sorted(set(by_origin.values())):
        behind = downstream(model, lambda node, level=level: by_origin.get(origin(node)) == level)  # type: ignore[misc]
        found = [level if is_behind else lower for lower, is_behind in zip(found, behind, strict=True)]
    return found


def is_step(node: ir.Node, facts: Facts) -> bool:
    """Whether it decides or rounds on floats, so that a small error in them can become a large one."""
    if node.op_type not in (*_STEPS, "Cast") or node.inputs[0] is None:
        return False
    source, result = facts[node.inputs[0]].dtype, facts[node.outputs[0]].dtype
    is_rounding = node.op_type != "Cast" or result is None or not result.is_floating_point()
    return is_rounding and source is not None and source.is_floating_point()


def half_bounds(facts: Facts, bound: Bound) -> list[Bound]:
    """This bound for each output of a model that is computed in FP16, with what lies ahead of the output."""
    pairs = zip(downstream(facts.model, lambda node: is_step(node, facts)), random_outputs(facts), strict=True)
    return [replace(bound, has_steps=has_steps, is_random=is_random) for has_steps, is_random in pairs]
