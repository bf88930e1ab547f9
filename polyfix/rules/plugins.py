"""Nodes that no rewrite serves within its budget, as calls of the CUDA plugins in libpolyfix_plugins.so.

Each plugin node also names a local function that holds the standard operator. TensorRT prefers the plugin,
and ONNX Runtime runs the function, so the fixed model can be verified and stays valid everywhere.

Before 10.7 the parser prefers the function. But it takes the first function of a name, whatever its domain. So there
the node calls a function of another name, and ahead of that stands one of the same name that holds the plugin's node.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from polyfix.authoring import Need, NeedsOpset, Site, Tensor, rule
from polyfix.forms.dialect import STAND_IN_DOMAIN
from polyfix.forms.indexing import scatter_mean_or_narrow, scatter_reduction
from polyfix.forms.operators import missing_operator
from polyfix.forms.reductions import top_k_too_large
from polyfix.ir import graphs

DOMAIN = "polyfix"
_OLDEST_OPSET = 11
_T = ir.DataType
_FLOATS = (_T.FLOAT, _T.FLOAT16, _T.BFLOAT16)
_NUMBERS = (*_FLOATS, _T.INT8, _T.INT32, _T.INT64)

# `count` is the plugin's size tensor.
_FUNCTIONS = {
    "PolyfixNonMaxSuppression": """<center_point_box, max_output_bound>
        (boxes, scores, most, iou, score) => (y, count) {
        y = NonMaxSuppression <center_point_box: int = @center_point_box> (boxes, scores, most, iou, score)
        shape = Shape(y)
        first = Constant <value = int64 {0}> ()
        rows = Gather(shape, first)
        count = Cast <to = 6> (rows)
    }""",
    "PolyfixUnique": """<axis, sorted> (x) => (y, first, inverse, counts, count) {
        y, first, inverse, counts = Unique <axis: int = @axis, sorted: int = @sorted> (x)
        size = Size(counts)
        count = Cast <to = 6> (size)
    }""",
    "PolyfixTopK": """<axis, largest, tensorrt_plugin_shape_input_indices> (x, k) => (values, indices) {
        values, indices = TopK <axis: int = @axis, largest: int = @largest> (x, k)
    }""",
    "PolyfixScatterND": """<reduction> (data, indices, updates) => (y) {
        y = ScatterND <reduction: string = @reduction> (data, indices, updates)
    }""",
    "PolyfixScatterElements": """<axis, reduction> (data, indices, updates) => (y) {
        y = ScatterElements <axis: int = @axis, reduction: string = @reduction> (data, indices, updates)
    }""",
}
# For a parser that cannot pass K as an input. Such a function serves one node, so K is written into it.
_TOP_K_OF_CONSTANT = """<axis, largest, k> (x) => (values, indices) {{
    wanted = Constant <value = int64[1] {{{k}}}> ()
    values, indices = TopK <axis: int = @axis, largest: int = @largest> (x, wanted)
}}"""
_PLUGINS = (Need(lambda target: target.plugins.exist),)


def _plugin(op: Site, data: Tensor, types: tuple[ir.DataType, ...]) -> str:
    """The name of the plugin for this node. Declines if that cannot serve it."""
    name = f"Polyfix{op.node.op_type}"
    op.require(data.dtype in types, f"the plugin {name} takes no {data.dtype.name} data")
    if reason := op.target.plugins.why_not_loaded(name):
        op.decline(reason)
    if op.work.opset < _OLDEST_OPSET:
        raise NeedsOpset(f"the function behind {name}", _OLDEST_OPSET)
    return name


def _call(op: Site, name: str, *inputs: Any, definition: str = "", **attributes: Any) -> list[Tensor]:
    """A node that the compiler gives to the plugin `name`, and other runtimes to the function `definition`."""
    model = op.work.model
    header = f'<domain: "{DOMAIN}", opset_import: ["": {op.work.opset}]> {name} '
    function = ir.serde.deserialize_function(onnx.parser.parse_function(header + (definition or _FUNCTIONS[name])))
    if op.target.plugins.replace_functions:
        function.attributes.add(ir.Attr("plugin_namespace", ir.AttributeType.UNDEFINED, None))
        attributes["plugin_namespace"] = ""
    else:
        _free_name(op, name)
        taken = {other.name for other in model.functions.values()}
        function.name = next(each for n in itertools.count() if (each := f"Call{name}{n}") not in taken)
    results: list[Tensor] = op.emit(function.name, *inputs, domain=DOMAIN, outputs=len(function.outputs), **attributes)
    if function.name != name:
        _add_stand_in(model, op.nodes[-1], name)
    model.functions.setdefault(function.identifier(), function)
    model.opset_imports[DOMAIN] = 1
    model.ir_version = max(model.ir_version, 8)
    op.detail = f"It now needs the plugin {name}."
    return results


def _free_name(op: Site, plugin: str) -> None:
    """Remove the functions that would hide the plugin, such as those of a fix for a newer TensorRT."""
    model = op.work.model
    for key in [key for key, function in model.functions.items() if function.name == plugin]:
        op.require(key not in graphs.called_functions(model), f"the local function {plugin} would hide the plugin")
        del model.functions[key]


def _add_stand_in(model: ir.Model, call: ir.Node, plugin: str) -> None:
    """Add a function with the name that `call` calls, which hands the call's inputs and attributes to the plugin.

    Its inputs get long names, since these parsers read an outer tensor of the same name in their place.
    """
    inputs = [ir.Value(name=f"{call.op_type}_input_{index}") for index in range(len(call.inputs))]
    outputs = [ir.Value(name=f"{call.op_type}_output_{index}") for index in range(len(call.outputs))]
    node = ir.Node(STAND_IN_DOMAIN, plugin, inputs, [*call.attributes.values()], outputs=outputs, name=call.op_type)
    body = ir.Graph(inputs, outputs, nodes=[node], opset_imports={STAND_IN_DOMAIN: 1})
    stand_in = ir.Function(STAND_IN_DOMAIN, call.op_type, graph=body, attributes=[])
    model.functions[stand_in.identifier()] = stand_in
    model.opset_imports[STAND_IN_DOMAIN] = 1


@rule("NonMaxSuppression", cures=missing_operator, needs=_PLUGINS)
def nms_plugin(
    op: Site,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None,
    iou: Tensor | None,
    score: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    """Hands NonMaxSuppression to the plugin PolyfixNonMaxSuppression, where no rewrite is within budget.

    Needs `--plugins`. Unless the limit of boxes per class is a constant, the output has room for every box.
    """
    name = _plugin(op, boxes, _FLOATS)
    most = op.const([0]) if most is None else most
    bound = None if most.fact.value is None else int(np.clip(most.constant.item(), 0, np.iinfo(np.int32).max))
    thresholds = [op.const([0.0]) if iou is None else iou, *([] if score is None else [score])]
    inputs = [boxes, scores, most, *thresholds]
    return _call(op, name, *inputs, center_point_box=center_point_box, max_output_bound=bound)[0]


@rule("Unique", cures=missing_operator, needs=_PLUGINS)
def unique_plugin(op: Site, x: Tensor, *, axis: int | None, sorted: int) -> list[Tensor]:
    """Hands Unique to the plugin PolyfixUnique, where no rewrite is within budget. Needs `--plugins`."""
    name = _plugin(op, x, (*_NUMBERS, _T.BOOL))
    return _call(op, name, x, axis=axis, sorted=sorted)[:4]


@rule("TopK", cures=top_k_too_large, needs=_PLUGINS)
def top_k_plugin(op: Site, x: Tensor, k: Tensor, *, axis: int, largest: int = 1) -> list[Tensor]:
    """Hands TopK to the plugin PolyfixTopK, where no rewrite is within budget.

    Needs `--plugins`. On TensorRT 10.0, K must be a constant.
    """
    name = _plugin(op, x, _NUMBERS)
    if op.target.plugins.take_shapes:
        return _call(op, name, x, k, axis=axis, largest=largest, tensorrt_plugin_shape_input_indices=[1])
    op.require(k.fact.value is not None, "the plugin takes a K that is not constant only from TensorRT 10.1")
    size = k.constant.item()
    return _call(op, name, x, definition=_TOP_K_OF_CONSTANT.format(k=size), axis=axis, largest=largest, k=size)


@rule(
    "ScatterND",
    "ScatterElements",
    cures=[scatter_reduction, scatter_mean_or_narrow],
    needs=_PLUGINS,
)
def scatter_plugin(op: Site, data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> list[Tensor]:
    """Hands a reducing scatter to PolyfixScatterND or PolyfixScatterElements, where no rewrite is within budget.

    Needs `--plugins`. Floating-point updates of one element are combined in any order.
    """
    op.require(reduction in ("add", "mul", "max", "min"), f"no plugin has the reduction `{reduction}`")
    name = _plugin(op, data, _NUMBERS)
    return _call(op, name, data, indices, updates, axis=op.view.attr("axis"), reduction=reduction)
