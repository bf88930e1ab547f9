"""Forms of LSTM, GRU and RNN."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from polyfix.facts import NodeView, Unknown
from polyfix.forms.form import form
from polyfix.ir import graphs
from polyfix.ir.traits import RECURRENT, REORDERING

USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_TAKERS = {
    "activation_alpha": {"affine", "elu", "hardsigmoid", "leakyrelu", "scaledtanh", "thresholdedrelu"},
    "activation_beta": {"affine", "hardsigmoid", "scaledtanh"},
}


def activations_by_direction(node: NodeView) -> list[dict[str, Any]]:
    """The activation attributes of the forward and of the reverse half. Each function takes the numbers it needs."""
    names = list(node.attr("activations") or ())
    if len(names) != {"RNN": 2, "GRU": 4, "LSTM": 6}[node.operator]:
        raise Unknown("the activations are not listed for both directions")
    forward, reverse = names[: len(names) // 2], names[len(names) // 2 :]
    halves: list[dict[str, Any]] = [{"activations": forward}, {"activations": reverse}]
    for attribute, takers in _TAKERS.items():
        numbers, taken = list(node.attr(attribute) or ()), sum(name.lower() in takers for name in forward)
        halves[0][attribute], halves[1][attribute] = numbers[:taken] or None, numbers[taken:] or None
    return halves


@form(*RECURRENT)
def recurrent_layout(node: NodeView) -> bool:
    """A recurrent operator with the batch axis first (`layout=1`)."""
    return node.attr("layout") == 1


@form(*RECURRENT)
def recurrent_directions_differ(node: NodeView) -> bool:
    """A recurrent operator whose two directions have different activations."""
    if node.attr("direction") != "bidirectional":
        return False
    forward, reverse = activations_by_direction(node)
    return forward != reverse


@form(*RECURRENT)
def recurrent_hidden_size(node: NodeView) -> bool:
    """A recurrent operator without `hidden_size`."""
    return node.attr("hidden_size") is None


@form("LSTM")
def lstm_input_forget(node: NodeView) -> bool:
    """LSTM with coupled input and forget gates."""
    return bool(node.attr("input_forget"))


@form(*RECURRENT)
def recurrent_affine_activation(node: NodeView) -> bool:
    """A recurrent operator with an Affine activation."""
    return "Affine" in (node.attr("activations") or ())


@form("GRU", "LSTM", "RNN")
def widened_recurrent_input(node: NodeView) -> bool:
    """A recurrent operator in FLOAT whose input is cast from FLOAT16."""
    value = node.input_value(0) if node[0].dtype is ir.DataType.FLOAT else None
    while (
        value is not None
        and (producer := value.producer())
        and graphs.operator(producer) in {*REORDERING, "Cast", "Concat"}
    ):
        if (value := producer.inputs[0]) is not None and node.facts[value].dtype is ir.DataType.FLOAT16:
            return True
    return False


@form(*RECURRENT)
def short_sequences(node: NodeView) -> bool:
    """A recurrent operator whose `sequence_lens` may end a sequence early."""
    lengths = node.input("sequence_lens")
    return lengths is not None and (lengths.value is None or bool((lengths.value != node[0].dims[0]).any()))


@form(*RECURRENT)
def unusual_cell(node: NodeView) -> bool:
    """A recurrent operator with `clip`, or with other activations than its default ones."""
    names, usual = list(node.attr("activations") or ()), USUAL_ACTIVATIONS[node.operator]
    return node.attr("clip") is not None or names != usual * (len(names) // len(usual))
