"""Standard operators as the function bodies by which ONNX defines them."""

from __future__ import annotations

import functools
from typing import Any

import onnx
import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import NeedsOpset, Site, Tensor, rule
from polyfix.facts import Fact, NodeView, Unknown, schemas
from polyfix.facts.standard import standalone
from polyfix.rules import attention
from polyfix.rules.support import versions
from polyfix.targets import ANY
from polyfix.targets.tensorrt.attention import rotary_form
from polyfix.targets.tensorrt.operators import missing_operator
from polyfix.targets.tensorrt.opsets import attribute_too_new

# Bernoulli's body draws 1 with probability 1 - p. GroupedMatMul's copies the weights for each row.
_UNFIT = ("Bernoulli", "GroupedMatMul")
MAX_GROUPS = 256
_LIMITS = (missing_operator, attribute_too_new, rotary_form)


@rule(ANY, cures=[*_LIMITS, *attention.LIMITS], order=1000)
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
        if versions.differs(inner.op_type, opset, op.work.opset):
            if schemas.signature("", inner.op_type, op.work.opset) is None:
                raise NeedsOpset(inner.op_type, opset)
            if (restated := versions.restate(op, inner, opset)) is not None:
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


@rule("Bernoulli", cures=missing_operator)
def draw_bernoulli(op: Site, p: Tensor, *, seed: float | None) -> Tensor:
    """bernoulli(p) = uniform(0, 1) < p. The distribution is the same, and the numbers drawn are not."""
    chance = p.cast(ir.DataType.FLOAT)
    return (op.RandomUniformLike(chance, seed=seed) < chance).cast(op.outputs[0].dtype)


@rule("GroupedMatMul", cures=missing_operator)
def multiply_all_groups(op: Site, x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None) -> Tensor:
    """Multiplies each row by the weights of every group, and picks the selected results.

    With G groups of which a row selects S, that is G / S times the work. At most 256 groups.
    """
    op.require(weights.static(0) <= MAX_GROUPS, f"it has over {MAX_GROUPS} groups")
    products = x @ (op.Transpose(weights, perm=[0, 2, 1]) if op.view.attr("transB") else weights)
    by_row = op.Transpose(products, perm=[1, 0, 2])
    picks = op.Unsqueeze(groups.cast(ir.DataType.INT64), axes=[2])
    return op.GatherND(by_row if bias is None else by_row + bias, picks, batch_dims=1)
