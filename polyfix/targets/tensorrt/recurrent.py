"""The settings of LSTM, GRU and RNN that the parser lacks."""

from __future__ import annotations

from typing import Any

from polyfix.facts import NodeView, Unknown
from polyfix.targets.limits import limit

RECURRENT = ("GRU", "LSTM", "RNN")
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


@limit(*RECURRENT, misread=True, advice="Export it with the sequence axis first.")
def recurrent_layout(node: NodeView) -> bool:
    """A recurrent operator ignores `layout=1`, and takes the batch for the sequence."""
    return node.attr("layout") == 1


@limit(
    *RECURRENT,
    error="The parser does not currently support cases where activations for the reverse pass",
    advice="Export the two directions as separate nodes.",
)
def recurrent_directions_differ(node: NodeView) -> bool:
    """Both directions of a recurrent operator must have the same activations."""
    if node.attr("direction") != "bidirectional":
        return False
    forward, reverse = activations_by_direction(node)
    return forward != reverse


@limit(*RECURRENT, error="Attribute not found: hidden_size", advice="Set `hidden_size`.")
def recurrent_hidden_size(node: NodeView) -> bool:
    """A recurrent operator must have `hidden_size`."""
    return node.attr("hidden_size") is None


@limit("LSTM", error="Coupled input/forget is unsupported in the LSTM converter", advice="Export it uncoupled.")
def lstm_input_forget(node: NodeView) -> bool:
    """LSTM cannot couple its input and forget gates."""
    return bool(node.attr("input_forget"))


@limit(*RECURRENT, error="Unknown activation type: Affine", advice="Export the cell as a Loop.")
def recurrent_affine_activation(node: NodeView) -> bool:
    """A recurrent operator has no Affine activation."""
    return "Affine" in (node.attr("activations") or ())
