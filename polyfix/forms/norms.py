"""Forms of the normalizing operators."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.facts.view import normal_axis
from polyfix.forms.form import form
from polyfix.ir.traits import DEQUANTIZING


@form("GroupNormalization")
def group_norm_per_channel(node: NodeView) -> bool:
    """GroupNormalization with a scale and a bias for each channel, as since opset 21."""
    return node.since >= 21


@form("GroupNormalization")
def group_norm_rank(node: NodeView) -> bool:
    """GroupNormalization without a spatial axis."""
    return node[0].rank < 3


@form("LayerNormalization")
def layer_norm_outputs(node: NodeView) -> bool:
    """LayerNormalization that also gives the mean or the inverse deviation."""
    return len(node.node.outputs) > 1


@form("InstanceNormalization")
def instance_norm_form(node: NodeView) -> bool:
    """InstanceNormalization on more than five axes, or whose scale and bias are not initializers of FLOAT."""
    is_stored = node.is_initializer(1) and node.is_initializer(2) and node[1].dtype != ir.DataType.FLOAT16
    return not is_stored or node[0].rank > 5


@form("BatchNormalization")
def batch_norm_training(node: NodeView) -> bool:
    """BatchNormalization in training mode, or with several outputs."""
    return bool(node.attr("training_mode")) or len(node.node.outputs) > 1


@form("SimplifiedLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization")
def simplified_norm_form(node: NodeView) -> bool:
    """A simplified layer normalization with a bias, mixed types, no epsilon or another axis than the last."""
    if node.uses_output(1) or node.uses_output(2) or node.has_inputs_after(3):
        return True
    if node.attr("epsilon") is None or node.attr("axis", -1) != -1 or node[0].dtype != node[1].dtype:
        return True
    return node[0].shape is None or (bool(node.node.domain) and len(node[1].shape or ()) != node[0].rank)


@form("LayerNormalization", "RMSNormalization")
def norm_over_inner_axes(node: NodeView) -> bool:
    """A normalization over more than the last axis."""
    return normal_axis(node.attr("axis"), node[0].rank) != node[0].rank - 1


@form("LpNormalization", "LpPool")
def norm_order(node: NodeView) -> bool:
    """A norm whose order `p` is neither 1 nor 2."""
    return node.attr("p") not in (1, 2)


@form("LpNormalization", "LpPool")
def norm_order_or_l1(node: NodeView) -> bool:
    """LpNormalization whose order `p` is not 2, or LpPool whose order is neither 1 nor 2."""
    return node.attr("p") not in ((1, 2) if node.operator == "LpPool" else (2,))


@form("GlobalLpPool")
def odd_global_norm(node: NodeView) -> bool:
    """GlobalLpPool with an odd `p`."""
    return node.attr("p") % 2 != 0


@form("BatchNormalization", "InstanceNormalization")
def norm_of_volume(node: NodeView) -> bool:
    """BatchNormalization or InstanceNormalization over more than two spatial axes."""
    return node[0].rank > 4


@form("BatchNormalization")
def computed_statistics(node: NodeView) -> bool:
    """BatchNormalization whose scale, bias, mean or variance is not a constant."""
    sources = (node.producer(at, *DEQUANTIZING) for at in range(1, 5))
    return not all((each[0] if each else node[at]).is_constant for at, each in enumerate(sources, 1))
