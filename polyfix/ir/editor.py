"""The one way to change a model's graph: new names, shared constants, and new nodes in the place of an old one."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.provenance import ORIGIN_KEY, RULE_KEY, origin

CONSTANT_NAME = "polyfix/constant"
_MAX_SHARED_BYTES = 1024
# PyTorch's traces, kilobytes for each node. Only the nodes that give the old one's outputs inherit them.
_BULKY_METADATA = "pkg.torch."


class Editor:
    def __init__(self, model: ir.Model) -> None:
        self.open(model)

    def open(self, model: ir.Model) -> None:
        """Edit this model from now on."""
        self.model, scopes = model, graphs.all_graphs(model)
        self.node_names = graphs.Names(node.name for graph in scopes for node in graph)
        self.value_names = graphs.value_names(scopes)
        self._constants: dict[tuple[np.dtype, tuple[int, ...], bytes], ir.Value] = {}

    def constant(self, array: np.ndarray) -> ir.Value:
        """A value that holds the array; equal small ones are shared. `adopt` makes it part of the model."""
        key = (array.dtype, array.shape, array.tobytes()) if array.nbytes <= _MAX_SHARED_BYTES else None
        if key is None or key not in self._constants:
            value = ir.Value(const_value=ir.Tensor(np.array(array, order="C")))
            if key is None:
                return value
            self._constants[key] = value
        return self._constants[key]

    def adopt(self, value: ir.Value) -> ir.Value:
        """Make a constant an initializer of the main graph, where every scope sees it."""
        if not value.is_initializer():
            value.name = self.value_names.claim(value.name or CONSTANT_NAME)
            self.model.graph.initializers.add(value)
        return value

    def splice(
        self, old: ir.Node, rule: str, nodes: Sequence[ir.Node], replacements: Mapping[ir.Value, ir.Value]
    ) -> list[ir.Node]:
        """Insert `nodes` where `old` stands and rewire each replaced value. Gives the inserted nodes.

        A value that is replaced by a new one hands over its name and declaration, so tensors keep their names.
        """
        graph, nodes, source = old.graph, list(nodes), origin(old)
        assert graph is not None
        unnamed = {value for node in nodes for value in node.outputs}
        heirs: dict[ir.Value, ir.Value] = {}
        for value, new in replacements.items():
            if new not in unnamed and value.is_graph_output():
                nodes.append(ir.Node("", "Identity", [new]))
                new = nodes[-1].outputs[0]
            elif new not in unnamed:
                self._rewire(value, new)
                continue
            unnamed.discard(new)
            heirs[value] = new
        whole = old.metadata_props
        short = {key: text for key, text in whole.items() if not key.startswith(_BULKY_METADATA)}
        last = {new.producer() for new in heirs.values()}
        for node in graphs.walk(nodes):
            if node.name is None:  # built by the rule; a copied node keeps its own name and metadata
                node.metadata_props.update({**(whole if node in last else short), RULE_KEY: rule, ORIGIN_KEY: source})
        for value, new in heirs.items():
            self._rewire(value, new)
            new.name, new.type, new.shape, new.doc_string = value.name, value.type, value.shape, value.doc_string
            new.metadata_props.update(value.metadata_props)
        for node in _superseded(old, replacements):
            self._release(node)
            graphs.detach([node])
            if node is not old:
                graph.remove(node)
        named = {new for new in heirs.values() if new.name}
        for new in named:
            self.value_names.keep(new.name)
        self._claim(nodes, f"{source}/{rule}", named)
        graph.insert_before(old, nodes)
        graph.remove(old)
        return nodes

    def _rewire(self, value: ir.Value, new: ir.Value) -> None:
        self._adopt_if_constant(new)
        value.replace_all_uses_with(new, replace_graph_outputs=True)

    def _adopt_if_constant(self, value: ir.Value | None) -> None:
        if value is not None and value.graph is None and value.const_value is not None and value.producer() is None:
            self.adopt(value)

    def _release(self, old: ir.Node) -> None:
        for node in graphs.walk([old]):
            self.node_names.release(node.name)
            for value in (*node.outputs, *(value for body in graphs.bodies(node) for value in graphs.own_values(body))):
                self.value_names.release(value.name)

    def _claim(self, nodes: Sequence[ir.Node], stem: str, named: Container[ir.Value]) -> None:
        for node in graphs.walk(nodes):
            if node.name != "":
                node.name = self.node_names.claim(node.name or f"{stem}/{node.op_type}")
            for value in (*node.outputs, *(value for body in graphs.bodies(node) for value in graphs.own_values(body))):
                if value.name != "" and value not in named:
                    value.name = self.value_names.claim(value.name or f"{stem}/{node.op_type}_output")
            for source in node.inputs:
                self._adopt_if_constant(source)


def _superseded(old: ir.Node, replacements: Mapping[ir.Value, ir.Value]) -> list[ir.Node]:
    """The old node, and those downstream of it that only led to the replaced values."""
    gone = {old: None} | {producer: None for value in replacements if (producer := value.producer()) is not None}
    pending = [user for value in old.outputs for user in value.consumers()]
    while pending:
        if (node := pending.pop()) not in gone:
            gone[node] = None
            pending += [user for value in node.outputs for user in value.consumers()]
    return list(gone)
