"""Where a node came from: which node of the user's model, and where in the program that was exported."""

from __future__ import annotations

import itertools
import re

import onnx_ir as ir

from polyfix.ir import graphs

_PYTHON_FRAME = re.compile(r'^\s*File "([^"\n]+)", line (\d+)', re.MULTILINE)
_TORCHSCRIPT_FRAME = re.compile(r"^([^\n(]+\.py)\((\d+)\)", re.MULTILINE)
_INSIDE_TORCH = re.compile(r"-packages[/\\]torch[/\\]")
RULE_KEY, ORIGIN_KEY = "polyfix.rule", "polyfix.origin"


def origin(node: ir.Node) -> str:
    """The node of the user's model that this one stands for."""
    return node.metadata_props.get(ORIGIN_KEY) or graphs.label(node)


def source(node: ir.Node) -> str:
    """The PyTorch module and the source line, as in `encoder.norm (LayerNorm) at model.py:12`; else empty."""
    return " at ".join(filter(None, (_module(node), _line(node))))


def _module(node: ir.Node) -> str:
    """The dynamo exporter lists `path: class` down to the operator. The TorchScript one names nodes by their path."""
    if scopes := node.metadata_props.get("namespace", "").split("/")[:-1]:
        path, _, kind = scopes[-1].partition(": ")
        kind = kind.rpartition(".")[2]
        return f"{path} ({kind})" if path and kind else path or kind
    name = node.metadata_props.get(ORIGIN_KEY) or node.name or ""
    scopes = name.split("/")[1:-1] if name.startswith("/") else []
    # A child of a Sequential repeats its parent's name: /blocks/blocks.2/Conv.
    return ".".join(scope for scope, inner in itertools.pairwise([*scopes, ""]) if not inner.startswith(f"{scope}."))


def _line(node: ir.Node) -> str:
    """The innermost frame that is not PyTorch's own."""
    frames = _PYTHON_FRAME.findall(node.metadata_props.get("pkg.torch.onnx.stack_trace", ""))[::-1]
    frames = frames or _TORCHSCRIPT_FRAME.findall(node.doc_string or "")
    frames = [frame for frame in frames if not _INSIDE_TORCH.search(frame[0])] or frames
    return "{}:{}".format(*frames[0]) if frames else ""
