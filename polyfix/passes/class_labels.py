"""Class labels that are strings, which no target has."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Change, Grade, Workspace, model_pass
from polyfix.forms.types import missing_type
from polyfix.ir import graphs
from polyfix.ir.traits import PICKING
from polyfix.rules.ml.scores import listed

_CLASSIFIERS = {
    "ai.onnx.ml::LinearClassifier": "classlabels_ints",
    "ai.onnx.ml::TreeEnsembleClassifier": "classlabels_int64s",
}
_PASSING_ON = {*PICKING, "Cast", "ai.onnx.ml::ArrayFeatureExtractor"}
T = ir.DataType


@model_pass(helps=missing_type, grade=Grade.INTERFACE)
def number_class_labels(work: Workspace) -> Iterator[Change]:
    """Makes a model of ai.onnx.ml whose classes are named by strings give the number of the class, as INT64.

    The classes are counted from 0, in the order of scikit-learn's `classes_`.
    """
    for output in work.model.graph.outputs if "ai.onnx.ml" in work.model.opset_imports else ():
        if work.facts[output].dtype is not T.STRING or not (chain := _way_of_labels(work, output)):
            continue
        labels = _number(chain[-1])
        for value in chain:
            work.retype(value, T.INT64)
        work.learn()
        yield Change(output.name or "", f"now gives the number of the class, from 0: {listed(labels)}", "output")


def _way_of_labels(work: Workspace, output: ir.Value) -> list[ir.Value]:
    """From the output back to a classifier or a constant list, if the labels are only passed on to it."""
    chain = [output]
    while (node := chain[-1].producer()) is not None and graphs.operator(node) in _PASSING_ON:
        source = node.inputs[0]
        if source is None or len(source.uses()) > 1 or source.is_graph_output():
            return []
        chain.append(source)
    is_list = node is None and chain[-1].const_value is not None and not chain[-1].is_graph_input()
    is_source = is_list or (node is not None and graphs.operator(node) in _CLASSIFIERS)
    return chain if is_source and not output.uses() and work.facts[chain[-1]].dtype is T.STRING else []


def _number(source: ir.Value) -> np.ndarray:
    """Puts numbers in the place of the strings, and gives those."""
    if (node := source.producer()) is not None:
        labels = np.array(node.attributes.pop("classlabels_strings").value)
        node.attributes.add(ir.AttrInt64s(_CLASSIFIERS[graphs.operator(node)], range(labels.size)))
        return labels
    assert source.const_value is not None
    labels = source.const_value.numpy()
    source.const_value = ir.Tensor(np.arange(labels.size, dtype=np.int64).reshape(labels.shape), name=source.name)
    return labels
