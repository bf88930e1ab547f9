"""Moves tensors from a type that the target lacks into one that it has, their carrier."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from polyfix.authoring import Builder, Change, Grade, Tensor, Workspace
from polyfix.facts import Fact, NodeView
from polyfix.ir import graphs
from polyfix.ir.editor import as_type

_TYPE_ATTRIBUTES = ("dtype", "output_datatype", "output_dtype", "precision", "softmax_precision", "stash_type", "to")


@dataclass
class Group:
    """Tensors of one type that must change it together, since nodes link them. The nodes are in order."""

    dtype: ir.DataType
    values: list[ir.Value] = field(default_factory=list)
    views: list[NodeView] = field(default_factory=list)

    def constants(self) -> Iterator[ir.TensorProtocol]:
        yield from (value.const_value for value in self.values if value.const_value is not None)
        for view in self.views:
            if view.operator in ("Constant", "ConstantOfShape") and (tensor := view.attr("value")) is not None:
                yield tensor


def linked_groups(work: Workspace, dtype: ir.DataType) -> list[Group]:
    facts, main = work.facts, work.model.graph
    if dtype not in facts.types():
        return []
    leaders = {value: value for value in (*main.inputs, *main.outputs) if facts[value].dtype == dtype}

    def leader(value: ir.Value) -> ir.Value:
        while (above := leaders.setdefault(value, value)) is not value:
            leaders[value] = leaders[above]
            value = above
        return value

    touching = []
    for node in graphs.walk(main):
        ports = (value for body in graphs.bodies(node) for value in (*body.inputs, *body.outputs))
        if linked := [v for v in (*node.inputs, *node.outputs, *ports) if v is not None and facts[v].dtype == dtype]:
            touching.append((node, linked[0]))
            for value in linked:
                leaders[leader(value)] = leader(linked[0])
    found: dict[ir.Value, Group] = {}
    for value in leaders:
        found.setdefault(leader(value), Group(dtype)).values.append(value)
    for node, value in touching:
        found[leader(value)].views.append(NodeView(node, facts))
    return list(found.values())


def holds_containers(view: NodeView) -> bool:
    return any(fact is not None and fact.container is not None for fact in (*view.inputs, *view.outputs))


def carry(
    work: Workspace,
    group: Group,
    carrier: ir.DataType,
    mend: Callable[[Builder, NodeView], list[Tensor] | None] = lambda op, view: None,
    *,
    keep_ports: bool = False,
) -> Iterator[Change]:
    """Retype the group. `mend` may replace a node; its view still has the facts of the inputs as they were.

    The model's inputs and outputs change their type too, unless `keep_ports` has them cast at the edge.
    """
    main, dtype, values = work.model.graph, group.dtype, list(group.values)
    ports = [value for value in values if value.graph is main and (value.is_graph_input() or value.is_graph_output())]
    kinds = {port.name or "": "input" if port.is_graph_input() else "output" for port in ports}
    subject = graphs.label(group.views[0].node) if group.views else ""
    for port in ports if keep_ports else ():
        if port.is_graph_input():
            values.remove(port)
            values.append(work.divert(port, lambda x: work.cast(x, carrier)))
        else:
            work.return_instead(port, work.cast(port, dtype))
    for value in values:
        if work.retype(value, carrier) is value:
            work.facts[value] = Fact(carrier, work.facts[value].shape)
    for view in group.views:
        _retype_attributes(view.node, dtype, carrier)
    for view in group.views:
        op = Builder(work)
        if (results := mend(op, view)) is not None:
            for value, result in zip(view.node.outputs, results, strict=True):
                work.facts[result.value] = work.facts[value]
            op.replace(view.node, results)
    if group.views:
        count = f"{len(group.views):,} node{'s' * (len(group.views) > 1)}"
        detail, nodes = f"{dtype.name} is held in {carrier.name} in {count}", [view.node for view in group.views]
        yield Change(subject, detail, group.views[0].operator, nodes=nodes)
    for name, kind in () if keep_ports else kinds.items():
        yield Change(name, f"is now {carrier.name}, and was {dtype.name}", kind, Grade.INTERFACE)


def _retype_attributes(node: ir.Node, dtype: ir.DataType, carrier: ir.DataType) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.type is ir.AttributeType.TENSOR and attribute.value.dtype == dtype:
            node.attributes[name] = ir.AttrTensor(name, as_type(attribute.value, carrier))
        elif name in _TYPE_ATTRIBUTES and attribute.value == dtype:
            node.attributes[name] = ir.AttrInt64(name, carrier)
