"""Reads TensorRT's error messages: which node one is about, and what the user can do."""

from __future__ import annotations

import re

import onnx_ir as ir

from polyfix import shell
from polyfix.ir import graphs

# Without a GPU it adds this line to every error, which says nothing of the model.
_NO_DRIVER = re.compile(r"\n[^\n]*catchCudaError[^\n]*CUDA driver version is insufficient[^\n]*")
_INFERRED = re.compile(r"shape inference of\s+(\S+) : ")
_FUSED_RANGE = re.compile(r"ForeignNode\[[^}]*\.\.\.[^}]*\}")  # its first and last layer, which need not be at fault
_SHAPE_INPUT = re.compile(r"Network input (.+?) is a shape tensor")


def on_one_line(message: str) -> str:
    """It is never cut short, since the reason often comes last."""
    return " ".join(_NO_DRIVER.sub("", message).split())


def named_node(graph: ir.Graph, index: int | None, name: str, message: str) -> ir.Node | None:
    """The parser says which node it was at. The builder quotes a layer or a tensor, and the first one counts."""
    nodes = list(graphs.walk(graph))
    if node := next((node for node in nodes if name and node.name == name), None):
        return node
    if index is not None and 0 <= index < len(graph):
        return graph[index]
    by_tensor = {value.name: node for node in nodes for value in node.outputs if value.name}
    by_layer = {node.name or f"node_of_{graphs.label(node)}": node for node in nodes}
    if found := _INFERRED.search(message):
        return by_tensor.get(found[1]) or by_layer.get(found[1])
    # A name of only letters or only digits may be a word of the sentence, so it needs a layer's colon behind it.
    for word in _FUSED_RANGE.sub(" ", message).split():
        for text in (word, word.strip("()[]{}'\",:;."), word.rpartition("(")[2].rstrip(":")):
            if text.isalpha() or text.isdigit():
                if text in by_layer and text.isalpha() and word.endswith(":"):
                    return by_layer[text]
            elif node := by_layer.get(text) or by_tensor.get(text):
                return node
    return None


def remedy(graph: ir.Graph, message: str) -> str:
    """The flag that gets past this error, if one does."""
    if (found := _SHAPE_INPUT.search(message)) and any(value.name == found[1] for value in graph.inputs):
        return f"Make that input a constant: --freeze-input {shell.quote(f'{found[1]}:VALUE')}"
    return ""
