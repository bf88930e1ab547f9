"""What the model says about itself, where that is broken and the computation is not."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator

import onnx_ir as ir

from polyfix.authoring import Change, Workspace, model_pass
from polyfix.errors import PolyfixError
from polyfix.facts import Dim, Fact, claims
from polyfix.facts.fact import declare
from polyfix.ir import graphs, profile, schemas

_NAME_CLASH = (
    "Input dimensions with this name have different constant values or have contradictory IOptimizationProfile"
)
_PER_AXIS = ("dilations", "kernel_shape", "output_padding", "output_shape", "pads", "strides")


@model_pass(error="Nodes in a graph must be topologically sorted", tidying=True)
def sort_nodes(work: Workspace) -> Iterator[Change]:
    """Puts each node after those that it reads from."""
    for graph in (work.model.graph, *(function.graph for function in work.model.functions.values())):
        if not _is_sorted(graph, set()):
            try:
                graph.sort()
            except ValueError:
                raise PolyfixError("The model is broken: its nodes form a cycle.") from None
            yield Change(graph.name or "", operator="graph")


def _is_sorted(graph: ir.Graph, done: set[ir.Node | None]) -> bool:
    done.add(None)
    for node in graph:
        if any(value is not None and value.producer() not in done for value in node.inputs):
            return False
        if not all(_is_sorted(body, done) for body in graphs.bodies(node)):
            return False
        done.add(node)
    return True


@model_pass(tidying=True)
def rename_duplicate_nodes(work: Workspace) -> Iterator[Change]:
    """Renames a node that has the name of an earlier one in its graph. ONNX Runtime refuses such a model."""
    for graph in graphs.all_graphs(work.model):
        taken: set[str | None] = set()
        for node in graph:
            if (old := node.name) and old in taken:
                work.node_names.release(old)
                node.name = work.node_names.claim(old)
                yield Change(old, f"is now '{node.name}'", graphs.operator(node))
            taken.add(node.name)


@model_pass(error="No opset import for domain")
def import_domains(work: Workspace) -> Iterator[Change]:
    """Adds the opset import that a node of a custom domain lacks, as version 1.

    A model that only calls functions gets their standard opset, and one of only ai.onnx.ml gets opset 13.
    """
    model = work.model
    for owner in (model.graph, *(function.graph for function in model.functions.values())):
        for domain in sorted({node.domain for node in graphs.walk(owner)} - {"", *owner.opset_imports}):
            owner.opset_imports[domain] = model.opset_imports.get(domain, 1)
            yield Change(domain, operator="domain")
    standard = max((function.opset_imports.get("", 0) for function in model.functions.values()), default=0)
    standard = standard or 13 * ("ai.onnx.ml" in model.opset_imports)
    if standard and "" not in model.opset_imports:
        model.opset_imports[""] = standard
        yield Change("ai.onnx", operator="domain")


@model_pass(error="Attribute 'dilations' is expected to have field 'ints'")
def drop_empty_attributes(work: Workspace) -> Iterator[Change]:
    """Removes a per-axis attribute that is an empty list, such as `dilations`, so that its default applies."""
    for graph in graphs.all_graphs(work.model):
        for node in graph:
            for name, attribute in list(node.attributes.data.items()):
                if name in _PER_AXIS and not attribute.is_ref() and attribute.value in ((), None):
                    signature = schemas.signature(node.domain, node.op_type, work.opset)
                    if signature and name in signature.attributes and not signature.schema.attributes[name].required:
                        del node.attributes[name]
                        yield Change(graphs.label(node), f"`{name}`", node.op_type)


def _is_placeholder(dim: int | ir.SymbolicDim) -> bool:
    return dim < 0 if isinstance(dim, int) else dim.value in profile.PLACEHOLDERS


def _with_dim(value: ir.Value, axis: int, dim: int | str | None) -> None:
    assert value.shape is not None
    value.shape = value.shape.copy()
    value.shape[axis] = dim


def _dimension_names(graph: ir.Graph) -> graphs.Names:
    return graphs.Names(str(dim) for value in (*graph.inputs, *graph.outputs) for dim in value.shape or ())


@model_pass(error=_NAME_CLASH)
def name_dynamic_dimensions(work: Workspace) -> Iterator[Change]:
    """Gives each input dimension declared as `-1` or `?` a name of its own.

    TensorRT takes `?` for a name, and requires all dimensions of one name to be equal.
    """
    names = _dimension_names(work.model.graph)
    for value in work.model.graph.inputs:
        shapes = [each[value.name][0] for each in work.profiles if value.name in each]
        if value.shape is None and shapes:
            value.shape = ir.Shape([-1] * len(shapes[0]))
        if axes := [axis for axis, dim in enumerate(value.shape or ()) if _is_placeholder(dim)]:
            for axis in axes:
                _with_dim(value, axis, names.claim(f"{value.name}_dim{axis}"))
            yield Change(value.name or "", f"is now {value.shape}", "input")


@model_pass(error=_NAME_CLASH)
def separate_dimension_names(work: Workspace) -> Iterator[Change]:
    """Renames an input dimension whose profile differs from that of another dimension of the same name."""
    names = _dimension_names(work.model.graph)
    named: dict[str, dict[tuple[int, ...], str]] = defaultdict(dict)
    for value in work.model.graph.inputs:
        shapes = [shape for each in work.profiles for shape in each.get(value.name or "", ())]
        for axis, dim in enumerate(value.shape or ()):
            if isinstance(dim, int) or dim.value is None or not shapes or profile.gives_content(value, shapes):
                continue
            sizes, variants = tuple(shape[axis] for shape in shapes), named[dim.value]
            if sizes not in variants:
                variants[sizes] = names.claim(f"{value.name}_dim{axis}") if variants else dim.value
            if variants[sizes] != dim.value:
                _with_dim(value, axis, variants[sizes])
                yield Change(value.name or "", f"axis {axis} was named '{dim.value}'", "input")


@model_pass(error="Graph must be in single static assignment (SSA) form", tidying=True)
def rename_hiding_tensors(work: Workspace) -> Iterator[Change]:
    """Renames a tensor of a body, where a fix has made it hide an outer tensor of the same name."""
    for value in _hiding(work.model.graph, ChainMap()):
        old, value.name = value.name or "", work.value_names.claim(value.name or "")
        yield Change(old, f"is now '{value.name}'", "tensor")


def _hiding(graph: ir.Graph, outer: ChainMap[str | None, ir.Value]) -> Iterator[ir.Value]:
    """An input or initializer may hide a name that the body does not read. A node's output may hide none."""
    own = graphs.own_values(graph)
    for value in own:
        if value.name in outer and _reads(graph, [each.get(value.name) for each in outer.maps]):
            yield value
    visible = outer.new_child(scope := {value.name: value for value in own})
    for node in graph:
        for body in graphs.bodies(node):
            yield from _hiding(body, visible)
        for value in node.outputs:
            if outer.maps[1:] and value.name and value.name in outer:
                yield value
            scope[value.name] = value


def _reads(graph: ir.Graph, values: Collection[ir.Value | None]) -> bool:
    return any(x is not None and x in values for node in graphs.walk(graph) for x in node.inputs)


@model_pass(error="Inferred shape and existing shape differ", tidying=True)
def correct_declared_shapes(work: Workspace) -> Iterator[Change]:
    """Corrects the outputs, inputs of bodies and `value_info` entries whose type or shape the facts contradict.

    A claim that is neither proven nor refuted stays.
    """
    main, resized = work.model.graph, bool(work.options.input_shapes)
    meanings = {
        dim.value: known
        for value in reversed(main.inputs)
        for dim, known in zip(value.shape or (), work.facts[value].shape or (), strict=False)
        if isinstance(dim, ir.SymbolicDim)
    }
    for graph in (main, *(body for node in graphs.walk(main) for body in graphs.bodies(node))):
        for value in (*graphs.own_values(graph), *(value for node in graph for value in node.outputs)):
            is_result = graph is main and value.is_graph_output()
            if (value.type is None and not is_result) or (graph is main and value.is_graph_input()):
                continue
            before = f"{value.dtype.name.lower() if value.dtype else '?'}{value.shape or '[]'}"
            if _correct(value, work.facts[value], meanings, is_result=is_result, pin=is_result and resized):
                yield Change(value.name or "", f"was declared {before}", "output" if is_result else "tensor")


def _correct(value: ir.Value, fact: Fact, meanings: dict[str | None, Dim], *, is_result: bool, pin: bool) -> bool:
    """With `pin`, a dimension that has become static is declared so."""
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        return False
    shape = value.shape
    wrong_rank = fact.shape is not None and (is_result if shape is None else len(shape) != fact.rank)
    if fact.dtype is not None and (wrong_rank or value.dtype != fact.dtype):
        declare(value, fact)
        value.shape = shape if fact.shape is None else value.shape
        return True
    changed = False
    for axis, dim in enumerate(shape or ()):
        known = None if fact.shape is None else fact.shape[axis]
        stale = _is_placeholder(dim)
        if not stale and known is not None and dim != ir.SymbolicDim(None):
            claimed = dim if isinstance(dim, int) else meanings.setdefault(dim.value, known)
            stale = claims.is_refuted(claimed, known)
        if stale or (pin and isinstance(known, int) and dim != known):
            _with_dim(value, axis, known if isinstance(known, int) else None)
            changed = True
    return changed
