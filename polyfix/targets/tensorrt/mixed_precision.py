"""What fails where FP16 and FP32 meet."""

from __future__ import annotations

import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import NodeView
from polyfix.targets.limits import limit

_REARRANGING = ("Cast", "Concat", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


@limit("GRU", "LSTM", "RNN", on="trt>=10 rtx", error="Mismatched number of elements in reshape op")
def widened_recurrent_input(node: NodeView) -> bool:
    """The builder can fail on a recurrent layer in FLOAT whose input is cast from FLOAT16.

    Seen on TensorRT-RTX with static shapes. It is assumed for TensorRT 10 and 11, since the cure is exact.
    """
    value = node.input_value(0) if node[0].dtype is ir.DataType.FLOAT else None
    while value is not None and (producer := value.producer()) and graphs.operator(producer) in _REARRANGING:
        if (value := producer.inputs[0]) is not None and node.facts[value].dtype is ir.DataType.FLOAT16:
            return True
    return False
