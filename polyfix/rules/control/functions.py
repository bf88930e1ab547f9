"""Calls of the model's own functions, and standard operators that ONNX defines by a function, as their bodies."""

from __future__ import annotations

import functools
from typing import Any

import onnx
import onnx_ir as ir

from polyfix.authoring import CALL, Builder, NeedsOpset, Site, Tensor, rule
from polyfix.facts import Fact, NodeView, Unknown
from polyfix.facts.standard import standalone
from polyfix.forms.attention import rotary_form
from polyfix.forms.form import ANY
from polyfix.forms.operators import (
    attribute_too_new,
    call_without_input,
    function_input_hidden,
    function_name_taken,
    local_function,
    missing_operator,
    window_or_crd_mode,
)
from polyfix.ir import graphs, schemas
from polyfix.rules.layers.attention import ATTENTION_FORMS
from polyfix.rules.support.restating import differs, restate

# Bernoulli's body draws 1 with probability 1 - p. GroupedMatMul's copies the weights for each row.
_UNFIT = ("Bernoulli", "GroupedMatMul")


@rule(CALL, helps=[local_function, call_without_input, function_name_taken, function_input_hidden], before_bodies=True)
def inline_function(op: Site) -> dict[ir.Value, Tensor] | None:
    """Replaces a call of a local function by its body, where the body needs a fix or the target has no functions.

    What is provable differs from call to call, so each call gets its own copy. Other calls stay calls,
    except with --fp16.
    """
    if op.target.plugins.serves(op.node, op.work.model):
        return None
    return inlined(op, op.node) if op.work.options.fp16 or op.walk.would_change(op.view) else None


def inlined(op: Builder, call: ir.Node) -> dict[ir.Value, Tensor]:
    """Build the body of the function that is called. Gives what stands for each of the call's outputs."""
    function = op.work.model.functions[call.op_identifier()]
    op.nodes, results = graphs.instantiate(function, call)
    for domain, version in function.opset_imports.items():
        op.work.model.opset_imports.setdefault(domain, version)
    return {old: op.tensor(new) for old, new in zip(call.outputs, results, strict=False) if new and old.name}


@rule(ANY, cures=[missing_operator, attribute_too_new, window_or_crd_mode, rotary_form, *ATTENTION_FORMS])
def expand_function(op: Site) -> list[Tensor | None] | None:
    """Replaces a standard operator by the body that defines it in the ONNX specification.

    It is the last resort, and covers Attention, the losses, RMSNormalization, RotaryEmbedding, Gelu
    and any later operator that has a body. The types of the inputs must be known. Attention's body
    holds the whole matrix of scores, unless the compiler fuses it again.
    """
    if op.view.operator in _UNFIT or (body := _body(op.view, op.work.opset)) is None:
        return None
    assert op.view.signature is not None
    signature, opset = op.view.signature, body.opset_imports[""]
    defaults = {name: ir.Attr(name, signature.attributes[name], value) for name, value in signature.defaults.items()}
    actual = dict.fromkeys(body.inputs) | dict(zip(body.inputs, op.node.inputs, strict=False))
    copier = graphs.Copier(actual, {**defaults, **op.node.attributes})
    for formal in body:
        results = _add(op, copier.node(formal), opset)
        copier.values.update(zip(formal.outputs, (result.value for result in results), strict=True))
    made = {value.name: op.tensor(copier[value]) for value in body.outputs}
    return [made.get(formal.name) for formal in signature.schema.outputs]


def _add(op: Site, node: ir.Node, opset: int) -> list[Tensor]:
    """Add a node of the body's opset. The driver names it."""
    results = op.add(node)
    for inner in graphs.walk([node]):
        inner.name = None
        for value in (*inner.outputs, *(value for body in graphs.bodies(inner) for value in body.inputs)):
            value.name = value.name and None
        if differs(inner.op_type, opset, op.work.opset):
            if schemas.signature("", inner.op_type, op.work.opset) is None:
                raise NeedsOpset(inner.op_type, opset)
            if (restated := restate(op, inner, opset)) is not None:
                op.require(inner is node, f"its body is written for opset {opset}")
                op.nodes.remove(node)
                graphs.detach([node])
                return restated
    return results


def _body(view: NodeView, opset: int) -> ir.Function | None:
    if view.signature is None or view.node.domain:
        return None
    schema = view.signature.schema
    if not schema.has_function and not schema.has_context_dependent_function:  # type: ignore[attr-defined]
        return None
    node = standalone(view).SerializeToString()
    return _specialized(view.operator, opset, node, tuple(map(_type, view.inputs)))


def _type(fact: Fact | None) -> bytes:
    if fact is None:
        return b""
    if fact.container is not None:
        return fact.container.SerializeToString()
    if fact.dtype is None:
        raise Unknown("the type of an input is unknown")
    dims = None if fact.shape is None else [dim if isinstance(dim, int) else None for dim in fact.shape]
    return onnx.helper.make_tensor_type_proto(fact.dtype, dims).SerializeToString()


@functools.lru_cache(maxsize=256)
def _specialized(op_type: str, opset: int, node: bytes, types: tuple[bytes, ...]) -> ir.Function | None:
    """The body for this node, in the version nearest to the opset."""
    schema: Any = onnx.defs.get_schema(op_type, opset)
    dependent = schema.has_context_dependent_function
    known = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
    known = [version for version in known if version >= schema.since_version] or known
    version = max((version for version in known if version <= opset), default=min(known))
    if dependent:
        data = schema.get_context_dependent_function_with_opset_version(version, node, list(types))
    else:
        data = schema.get_function_with_opset_version(version)
    proto = onnx.FunctionProto.FromString(data)
    if not proto.node:
        raise Unknown("ONNX defines no body for these inputs and attributes")
    produced = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name for name in proto.output if name in produced]
    body = ir.serde.deserialize_function(proto)
    body.opset_imports.setdefault("", version)
    return body
