"""The node that a rule is asked to rewrite, with a builder for its replacement."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from polyfix.authoring.builder import Builder
from polyfix.authoring.registry import Grade
from polyfix.authoring.tensor import Tensor
from polyfix.authoring.workspace import Workspace
from polyfix.facts import NodeView


@dataclass
class Walk:
    """What the driver knows of the graph that it is going through.

    would_change: Whether a node is refused or would be rewritten. For a call, that is asked of the function's body too.
    visited: The nodes that it has passed.
    notes: Room for a rule to remember nodes in, until the end of this graph.
    """

    would_change: Callable[[NodeView], bool]
    visited: set[ir.Node] = field(default_factory=set)
    notes: dict[Hashable, Any] = field(default_factory=dict)


class Site(Builder):
    """By convention the rule's first parameter, `op`.

    A rule may set `detail`, a remark for the report, and `grade`, where this rewrite is not of the
    rule's usual grade.
    """

    def __init__(self, work: Workspace, view: NodeView, walk: Walk) -> None:
        super().__init__(work)
        self.view, self.node, self.target, self.walk = view, view.node, work.target, walk
        self.detail = ""
        self.cost = ""  # why the result may run slower
        self.grade: Grade | None = None
        self.upstream: list[ir.Value] = []  # earlier values whose dimensions `dims` may read too

    @property
    def outputs(self) -> list[Tensor]:
        """The node's own outputs, for their facts."""
        return [Tensor(value, self) for value in self.node.outputs]

    def same(self, *inputs: Any, **settings: Any) -> list[Tensor]:
        """This node again, with other inputs or settings."""
        return self.redo(self.view, *inputs, **settings)

    def is_available(self, value: ir.Value) -> bool:
        """For an input of a later node of this graph: whether it is computed before this node."""
        producer = value.producer()
        return producer is None or (producer is not self.node and producer in self.walk.visited)

    def at_hand(self) -> Iterable[ir.Value]:
        return [value for value in self.node.inputs if value is not None] + self.upstream
