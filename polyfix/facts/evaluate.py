"""Computes the outputs of a node whose inputs are all constant, on demand."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from polyfix.facts.fact import Fact
from polyfix.facts.standard import standalone
from polyfix.facts.view import NodeView
from polyfix.ir.traits import QUANTIZING_OPERATORS, RANDOM_OPERATORS

# No input or output of an evaluated node has more elements than this.
MAX_EVALUATED_ELEMENTS = 2**22
_MAX_CHAIN = 100
_MAX_CACHED_BYTES = 4096
_SHRINKING = ("Compress", "NonZero", "Unique")


def with_values(view: NodeView, results: list[Fact]) -> list[Fact]:
    """The results, made constant where the node can be evaluated."""
    inputs = [fact for fact in view.inputs if fact is not None]
    if not inputs or not all(fact.is_constant for fact in inputs) or all(fact.is_constant for fact in results):
        return results
    if view.node.domain or view.signature is None or view.operator in RANDOM_OPERATORS | QUANTIZING_OPERATORS:
        return results
    depth = 1 + max(fact.recipe_depth for fact in inputs)
    if depth > _MAX_CHAIN or not all(map(_is_affordable, inputs)):
        return results
    if view.operator in _SHRINKING:
        return [Fact.of_tensor(ir.Tensor(array)) for array in _evaluate(view) if array is not None] or results
    if not all(map(_is_affordable, results)):
        return results
    arrays = functools.cache(functools.partial(_evaluate, view))

    def recipe(index: int) -> np.ndarray | None:
        array, fact = arrays()[index], results[index]
        agrees = array is not None and fact.dtype and (array.dtype, array.shape) == (fact.dtype.numpy(), fact.shape)
        return array if agrees else None

    return [fact.computed_by(functools.partial(recipe, index), depth) for index, fact in enumerate(results)]


def _is_affordable(fact: Fact) -> bool:
    size = fact.size
    return fact.dtype not in (None, ir.DataType.STRING) and size is not None and size <= MAX_EVALUATED_ELEMENTS


def _evaluate(view: NodeView) -> Sequence[np.ndarray | None]:
    node = standalone(view)
    failure = [None] * len(node.output)
    values = {name: fact.value for name, fact in zip(node.input, view.inputs, strict=True) if fact is not None}
    arrays = {name: array for name, array in values.items() if array is not None}
    if len(arrays) < len(values) or not all(node.output):
        return failure
    if view.operator in ("Div", "Mod") and arrays["i1"].dtype.kind in "iu" and not arrays["i1"].all():
        return failure
    graph = onnx.helper.make_graph(
        [node],
        "constant",
        [],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opset = onnx.helper.make_opsetid("", max(view.since, min(view.facts.opsets[""], 13)))
    model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=10).SerializeToString()
    return (_run_cached if len(model) <= _MAX_CACHED_BYTES else _run)(model) or failure


def _run(model: bytes) -> list[np.ndarray] | None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception:  # no kernel; ONNX Runtime's errors share no narrower base
        from onnx.reference import ReferenceEvaluator

        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [np.asarray(array) for array in ReferenceEvaluator(model).run(None, {})]
        return None
    with contextlib.suppress(Exception):  # a node that fails here fails at run time too, if it is ever reached
        return session.run(None, {})
    return None


_run_cached = functools.lru_cache(maxsize=4096)(_run)
