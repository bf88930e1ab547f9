"""Builds nodes beside the graph. They join it only if the rule returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import onnx
import onnx_ir as ir

from polyfix.authoring.sizes import size_vector
from polyfix.authoring.tensor import Tensor
from polyfix.authoring.workspace import Workspace
from polyfix.facts import Dim, Fact, NodeView, Sym
from polyfix.facts.fact import declare
from polyfix.ir import graphs, schemas
from polyfix.ir.schemas import Signature

INT64 = ir.DataType.INT64
# Until this opset, operators such as Min, Less and Relu were still gaining the integer types.
_INTEGER_OPSET = 14
_NUMBER_ATTRIBUTES = {"value_int": "int64", "value_ints": "int64", "value_float": "float32", "value_floats": "float32"}


class Decline(Exception):
    """The rule cannot rewrite this node. The message is shown with the blocker."""


class NeedsOpset(Decline):
    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"it needs {what}, which comes with opset {opset}")
        self.opset = opset


class Builder:
    """`op.Softplus(x)` builds a node.

    An input may be a `Tensor`, None, an array, or numbers and `Dim`s, which take the type that the
    schema ties them to. A keyword becomes an attribute or an input, as the model's opset has it:
    `op.Squeeze(x, axes=[0])` is right in each. With `outputs=n` the result is a list.
    """

    def __init__(self, work: Workspace) -> None:
        self.work, self.facts = work, work.facts
        self.nodes: list[ir.Node] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.emit, op_type)

    def decline(self, reason: str) -> NoReturn:
        raise Decline(reason)

    def require(self, condition: object, reason: str) -> None:
        if not condition:
            raise Decline(reason)

    def require_opset(self, opset: int, what: str) -> None:
        """Declines in an earlier opset. The model then moves to this one, and the rule is tried again."""
        if self.work.opset < opset:
            raise NeedsOpset(what, opset)

    def tensor(self, value: ir.Value | None) -> Tensor:
        if value is None:
            raise Decline("an input is absent")
        return Tensor(value, self)

    def const(self, data: Any, dtype: ir.DataType | None = None) -> Tensor:
        """A constant; by default INT64 for Python integers and FLOAT for Python floats."""
        array = np.asarray(data, dtype.numpy() if dtype else None)
        if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.size else np.int64)
        return Tensor(self.work.constant(array), self)

    def emit(self, op_type: str, *inputs: Any, domain: str = "", outputs: int | None = None, **settings: Any) -> Any:
        signature = schemas.signature(domain, op_type, self.facts.opsets.get(domain))
        if signature is None and not domain:
            raise NeedsOpset(op_type, _opset_with(op_type, self.work.opset))
        given, attributes = list(inputs), []
        for name, setting in settings.items():
            if setting is None:
                continue
            if signature is not None and name in signature.inputs:
                given += [None] * (signature.inputs[name] + 1 - len(given))
                given[signature.inputs[name]] = setting
            else:
                attributes.append(self._attribute(op_type, signature, name, setting))
        while given and given[-1] is None:
            given.pop()
        if signature is not None and not domain and len(given) > signature.schema.max_input:
            raise NeedsOpset(f"{op_type} with {len(given)} inputs", _opset_with(op_type, self.work.opset, len(given)))
        values = [self._input(signature, given, index) for index in range(len(given))]
        if signature is not None and not domain and self.work.opset < _INTEGER_OPSET:
            self._check_types(op_type, signature, values)
        if op_type == "Conv" and not domain and settings.get("kernel_shape") is None:
            attributes += self._kernel_shape(values[1])
        results = self.add(ir.Node(domain, op_type, values, attributes, num_outputs=outputs or 1))
        return results if outputs else results[0]

    def _check_types(self, op_type: str, signature: Signature, values: Sequence[ir.Value | None]) -> None:
        for index, value in enumerate(values):
            if value is None or (dtype := self.facts[value].dtype) is None or _takes(signature, index, dtype):
                continue
            for opset in range(self.work.opset + 1, _INTEGER_OPSET + 1):
                if (later := schemas.signature("", op_type, opset)) is not None and _takes(later, index, dtype):
                    raise NeedsOpset(f"{op_type} on {dtype.name}", opset)

    def _kernel_shape(self, weights: ir.Value | None) -> list[ir.Attr]:
        """ONNX lets a Conv leave it out, and some parsers then read uninitialized memory."""
        kernel = (self.tensor(weights).fact.shape or ())[2:]
        sizes = [size for size in kernel if isinstance(size, int)]
        return [ir.AttrInt64s("kernel_shape", sizes)] if sizes and len(sizes) == len(kernel) else []

    def add(self, node: ir.Node) -> list[Tensor]:
        for inner in graphs.walk([node]):
            _spell_plainly(inner)
        self.nodes.append(node)
        return [Tensor(value, self) for value in node.outputs]

    def replace(self, old: ir.Node, results: Sequence[Tensor]) -> None:
        """For a pass: put the built nodes in the place of this one. A rule returns its results instead."""
        self.work.splice(
            old, self.nodes, {value: x.value for value, x in zip(old.outputs, results, strict=True) if value.name}
        )

    def _attribute(self, op_type: str, signature: Signature | None, name: str, setting: Any) -> ir.Attr:
        if signature is None:
            return ir.convenience.convert_attribute(name, setting)
        if name not in signature.attributes:
            raise NeedsOpset(f"`{name}` on {op_type}", _opset_with(op_type, self.work.opset, name))
        kind = signature.attributes[name]
        if isinstance(setting, Tensor) or _has_formula(setting):
            fact = (setting if isinstance(setting, Tensor) else self.dims(setting)).fact
            if fact.value is None:
                raise NeedsOpset(f"a computed `{name}` on {op_type}", _opset_with(op_type, self.work.opset, name))
            setting = fact.value
        if kind is ir.AttributeType.TENSOR and isinstance(setting, np.ndarray):
            setting = ir.Tensor(setting)
        return ir.Attr(name, kind, setting)

    def _input(self, signature: Signature | None, given: Sequence[Any], index: int) -> ir.Value | None:
        item = given[index]
        if item is None or isinstance(item, Tensor):
            return None if item is None else item.value
        dtype = None
        if signature is not None:
            variable = signature.type_of_input(index)
            allowed = signature.allowed_types[variable]
            peers = [t for i, t in enumerate(given) if isinstance(t, Tensor) and signature.type_of_input(i) == variable]
            if peers and signature.schema.inputs[min(index, len(signature.inputs) - 1)].is_homogeneous:
                dtype = peers[0].dtype
            elif allowed in (("tensor(float)",), ("tensor(int64)",)):
                dtype = ir.DataType.FLOAT if "float" in allowed[0] else INT64
        return (self.dims(item).cast(dtype or INT64) if _has_formula(item) else self.const(item, dtype)).value

    def dims(self, sizes: Dim | Tensor | Sequence[Dim | Tensor]) -> Tensor:
        """Sizes as an INT64 tensor: a scalar for one, a vector for a list. Tensors in the list are vectors."""
        if isinstance(sizes, Tensor):
            return sizes
        if not _has_formula(sizes):
            return self.const(sizes, INT64)
        if isinstance(sizes, Sym):
            return self.emit("Squeeze", size_vector(self, sizes), axes=[0])
        parts = [size if isinstance(size, Tensor) else size_vector(self, size) for size in sizes]  # type: ignore[union-attr]
        return parts[0] if len(parts) == 1 else self.emit("Concat", *parts, axis=0)

    def at_hand(self) -> Iterable[ir.Value]:
        """Values in scope whose dimensions `dims` may read."""
        return ()

    def graph(self, build: Callable[..., Sequence[Tensor]], *inputs: Fact) -> ir.Graph:
        """A body for If, Loop or Scan. `build` gets a tensor for each of `inputs` and returns the outputs."""
        parameters = [ir.Value() for _ in inputs]
        for value, fact in zip(parameters, inputs, strict=True):
            self.facts[value] = fact
            declare(value, fact)
        outer, self.nodes = self.nodes, []
        try:
            results: list[ir.Value] = []
            for tensor in build(*(Tensor(value, self) for value in parameters)):
                is_own = tensor.value.producer() in self.nodes and tensor.value not in results
                results.append(tensor.value if is_own else self.emit("Identity", tensor).value)
        except BaseException:
            outer += self.nodes
            raise
        finally:
            inner, self.nodes = self.nodes, outer
        for value in results:
            declare(value, Fact(self.facts[value].dtype, container=self.facts[value].container))
        parts: list[ir.Node | ir.Value] = [*parameters, *inner, *(value for node in inner for value in node.outputs)]
        unnamed = [part for part in parts if part.name is None]
        graph = ir.Graph(parameters, results, nodes=inner, name="body")
        for item in unnamed:  # onnx-ir's own names can collide with the model's; the driver gives better ones
            item.name = None
        return graph

    def inline(
        self, graph: ir.Graph, *inputs: Tensor, instead: Mapping[ir.Value, ir.Value] | None = None
    ) -> list[Tensor]:
        """A copy of a body's nodes here, on these inputs. Gives the body's outputs.

        `instead` maps values of the graphs around the body to those that the copy is to read.
        """
        weights = {value: graphs.copy_value(value) for value in graph.initializers.values()} | dict(instead or {})
        copier = graphs.Copier(weights | {formal: x.value for formal, x in zip(graph.inputs, inputs, strict=True)})
        for node in graph:
            self.add(copier.node(node))
        return [self.tensor(copier[value]) for value in graph.outputs]

    def redo(self, view: NodeView, *inputs: Any, **settings: Any) -> list[Tensor]:
        """A node like this one, with other inputs if any are given, and with these settings; None removes one."""
        node, signature = view.node, view.signature
        given = list(inputs) or [None if value is None else Tensor(value, self) for value in node.inputs]
        for name in settings:
            if signature is not None and signature.inputs.get(name, len(given)) < len(given):
                given[signature.inputs[name]] = None
        results = self.emit(node.op_type, *given, domain=node.domain, outputs=len(node.outputs), **settings)
        made, copier = self.nodes[-1], graphs.Copier({})
        for attribute in node.attributes.values():
            if attribute.name not in settings and (copy := copier.attribute(attribute)):
                made.attributes.add(copy)
        made.overload, made.doc_string = node.overload, node.doc_string
        for old, new in zip(node.outputs, made.outputs, strict=True):
            new.name = "" if old.name == "" else None
        return results


def _spell_plainly(node: ir.Node) -> None:
    """Of ONNX's ways to write a Constant and an absent input, keep to the one that every parser reads."""
    if graphs.operator(node) == "Constant":
        for name in _NUMBER_ATTRIBUTES.keys() & node.attributes.keys():
            if not node.attributes[name].is_ref():
                array = np.array(node.attributes.pop(name).value, _NUMBER_ATTRIBUTES[name])
                node.attributes.add(ir.AttrTensor("value", ir.Tensor(array)))
    elif not node.domain and node.op_type != "Loop":  # a Loop must list its trip count and condition
        while node.inputs and node.inputs[-1] is None:
            node.resize_inputs(len(node.inputs) - 1)


def _takes(signature: Signature, index: int, dtype: ir.DataType) -> bool:
    return f"tensor({dtype.name.lower()})" in signature.allowed_types[signature.type_of_input(index)]


def _has_formula(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(isinstance(each, Sym | Tensor) for each in item)
    return isinstance(item, Sym)


def _opset_with(op_type: str, current: int, feature: str | int = 0) -> int:
    """The next opset in which the operator takes this many inputs, or gains an input or attribute of this name."""
    now = schemas.signature("", op_type, current)
    for opset in range(current + 1, onnx.defs.onnx_opset_version() + 1):
        if (later := schemas.signature("", op_type, opset)) is None:
            continue
        names = later.inputs.keys() | (later.attributes.keys() - (now.attributes if now else ()))
        if feature <= later.schema.max_input if isinstance(feature, int) else feature in names:
            return opset
    raise Decline(f"opset {current} and later ones have no {op_type}" + (f" with `{feature}`" if feature else ""))
