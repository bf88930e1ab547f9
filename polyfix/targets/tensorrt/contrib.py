"""The few operators of ONNX Runtime that TensorRT-RTX reads itself."""

from __future__ import annotations

from polyfix.facts import NodeView, symbolic
from polyfix.targets.limits import limit
from polyfix.targets.tensorrt.operators import missing_operator

_NATIVE = "rtx>=1.7"
_ADVICE = "Give polyfix the model from before ONNX Runtime's optimizer."


def _has_inputs_after(node: NodeView, count: int) -> bool:
    return any(fact is not None for fact in node.inputs[count:])


@limit(
    "SimplifiedLayerNormalization",
    "com.microsoft::SkipSimplifiedLayerNormalization",
    on=_NATIVE,
    like=[missing_operator],
    error="only support output and input_skip_bias_sum in SkipSimplifiedLayerNormalization",
    advice=_ADVICE,
)
def simplified_norm_form(node: NodeView) -> bool:
    """Only the plain form is known to be read right: the last axis, one type, a given epsilon and no bias."""
    if node.uses_output(1) or node.uses_output(2) or _has_inputs_after(node, 3):
        return True
    if node.attr("epsilon") is None or node.attr("axis", -1) != -1 or node[0].dtype != node[1].dtype:
        return True
    return node[0].shape is None or (bool(node.node.domain) and len(node[1].shape or ()) != node[0].rank)


@limit(
    "com.microsoft::MultiHeadAttention",
    on=_NATIVE,
    like=[missing_operator],
    error="TensorRT-RTX only supports MultiHeadAttention with a single context output",
    advice=_ADVICE,
)
def multi_head_attention_form(node: NodeView) -> bool:
    """Only the plain form is known to be read right: three inputs of rank 3 and of one size, and one output."""
    inputs = node.node.inputs
    if len(node.node.outputs) > 1 or _has_inputs_after(node, 3) or len({*inputs[:3]} - {None}) < 3:
        return True
    if node.node.attributes.keys() != {"num_heads"} or any(len(node[i].shape or ()) != 3 for i in range(3)):
        return True
    return not symbolic.equal(node[0].dims[2], node[2].dims[2])
