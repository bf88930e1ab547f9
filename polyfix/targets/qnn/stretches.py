"""Measures many stretches of a model in one run of the simulator, each by itself.

Every stretch gets the CPU's values as its inputs, so the error of its results is its own. No cut is made inside a
fusion, which would turn it off and hide its fault.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.facts import Fact, NodeView
from polyfix.facts.fact import declare
from polyfix.files.inputs import Feed
from polyfix.forms.kernels import inside_kernels, kernels
from polyfix.forms.units import Grid
from polyfix.ir import cuts, graphs
from polyfix.ir.editor import Editor
from polyfix.ir.traits import DEQUANTIZING, MOVING, QUANTIZING
from polyfix.passes.quantized_units import requantized
from polyfix.targets.qnn.accuracy import MAX_ERROR
from polyfix.targets.qnn.bench import Bench
from polyfix.verify import reach
from polyfix.verify.ideal import distance
from polyfix.verify.sameness import Bound, agreement

T = ir.DataType
# For each result of a stretch, what the CPU and what the simulator gave in each run.
Pairs = dict[ir.Value, tuple[Sequence[np.ndarray], Sequence[np.ndarray]]]

_MAX_CUT_ELEMENTS = 2**25
_MAX_PORT_RANK = 4


def measure(
    work: Workspace, bench: Bench, nodes: Collection[ir.Node], ends: Collection[ir.Value], feeds: Sequence[Feed]
) -> Pairs:
    """Runs these nodes, with the model cut at `ends`. Raises `ChildError` if they cannot run so."""
    model, facts = work.model, work.facts
    chosen = _with_constants(model, nodes)
    computed = [value for node in chosen for value in node.outputs]
    among, live = set(chosen), _live(model)
    outputs = [v for v in computed if v in ends or (v in live and not among.issuperset(v.consumers()))]
    part, copier = cuts.extract(model, chosen, outputs)
    originals = {value.name: value for value in (*model.graph.inputs, *cuts.computed(model).values())}
    sources = {port: originals[port.name] for port in part.graph.inputs}
    severed = [value for value in outputs if value in ends and not among.isdisjoint(value.consumers())]
    copies = [copy for copy in map(copier.__getitem__, severed) if copy is not None]
    sources.update(zip(cuts.sever(part, copies, [facts[v].dtype or T.FLOAT for v in severed]), severed, strict=True))
    editor = Editor(part)
    for port, value in sources.items():
        if (
            (node := value.producer())
            and graphs.operator(node) in DEQUANTIZING
            and (grid := Grid.of(NodeView(node, facts)))
        ):
            editor.divert(port, functools.partial(requantized, editor, grid=grid, domain=node.domain))
    # An activation is fused only if a layer or a sum reads it, so it leaves the part as the sum of itself and itself.
    doubled = {value for kernel in kernels(facts) for value in kernel.results}
    for at, (port, value) in enumerate(zip(list(part.graph.outputs), outputs, strict=True)):
        if value in doubled:
            part.graph.outputs[at] = editor.behind(port, "Add", port)
    for port, value in (*sources.items(), *zip(part.graph.outputs, outputs, strict=True)):
        declare(port, Fact(facts[value].dtype, facts[value].shape))
    given = [
        {port.name or "": arrays[value.name or ""] for port, value in sources.items()}
        for arrays in _inner_values(model, bench, [value for value in sources.values() if value.producer()], feeds)
    ]
    with bench.saved(part) as path:
        wanted, found = bench.on_cpu(path, given), bench.on_htp(path, given)
    columns = zip(zip(*wanted, strict=True), zip(*found, strict=True), strict=True)
    return {
        value: ([x / 2 for x in want], [x / 2 for x in got]) if value in doubled else (want, got)
        for value, (want, got) in zip(outputs, columns, strict=True)
    }


def _live(model: ir.Model) -> set[ir.Value]:
    """The values that depend on an input."""
    live = set(graphs.fed_inputs(model.graph))
    for node in model.graph:
        live.update(() if live.isdisjoint(graphs.free_values(node)) else node.outputs)
    return live


def _with_constants(model: ir.Model, nodes: Collection[ir.Node]) -> list[ir.Node]:
    """These nodes and those that prepare their weights, in the order of execution."""
    live, needed = _live(model), set(nodes)
    for node in reversed(model.graph):
        if node in needed:
            needed.update(filter(None, (value.producer() for value in graphs.free_values(node) if value not in live)))
    return [node for node in model.graph if node in needed]


def _inner_values(model: ir.Model, bench: Bench, values: Sequence[ir.Value], feeds: Sequence[Feed]) -> list[Feed]:
    """Each feed, with these tensors as the CPU computes them."""
    names, opened = [value.name or "" for value in values], model.clone()
    cuts.expose(opened, [*map(cuts.computed(opened).__getitem__, names)])
    runs = zip(feeds, bench.on_cpu(opened, feeds), strict=True)
    return [feed | dict(zip(names, arrays[len(model.graph.outputs) :], strict=True)) for feed, arrays in runs]


def worst_stretch(work: Workspace, bench: Bench, feed: Feed) -> tuple[ir.Node | None, float]:
    """The first node that is wrong by itself, or else the one with the largest error of its own, and that error."""
    pairs = measure(work, bench, work.model.graph, _cuts(work), [feed])
    is_random = any(reach.random_outputs(work.facts))
    bound = Bound(half=MAX_ERROR, is_random=is_random, saturates=True, noise=math.inf)
    errors = {value: distance(*pair).relative for value, pair in pairs.items()}
    wrong = (value for value, ((want,), (got,)) in pairs.items() if agreement(want, got, bound).fault)
    if (value := next(wrong, None) or max(errors, key=errors.__getitem__, default=None)) is None:
        return None, 0
    node = next((kernel.node for kernel in kernels(work.facts) if value in kernel.results), value.producer())
    while node is not None and graphs.operator(node) in (*MOVING, *QUANTIZING, *DEQUANTIZING):
        if (source := node.inputs[0]) is None or source in pairs or source.producer() is None:
            break
        node = source.producer()
    return node, errors[value]


def _cuts(work: Workspace) -> set[ir.Value]:
    """All tensors that the HTP takes as inputs and outputs, as far as memory allows. The largest stay uncut."""
    facts, hidden, live = work.facts, inside_kernels(work.facts), _live(work.model)

    def is_port(value: ir.Value, node: ir.Node) -> bool:
        fact = facts[value]
        if value not in live or value in hidden or not fact.size or fact.is_constant or fact.rank > _MAX_PORT_RANK:
            return False
        if graphs.operator(node) in DEQUANTIZING:
            return Grid.of(NodeView(node, facts)) is not None
        is_in_unit = any(graphs.operator(user) in QUANTIZING for user in value.consumers())
        return not is_in_unit and fact.dtype in (T.FLOAT, T.FLOAT16, T.INT32, T.BOOL)

    results = ((value, node) for node in work.model.graph for value in node.outputs)
    found, room = {value for value in work.model.graph.outputs if value.producer()}, _MAX_CUT_ELEMENTS
    for value in sorted(
        (v for v, node in results if graphs.is_used(v) and is_port(v, node)), key=lambda v: facts[v].size or 0
    ):
        if (room := room - (facts[value].size or 0)) >= 0:
            found.add(value)
    return found
