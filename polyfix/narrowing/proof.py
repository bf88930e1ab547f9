"""Proves by interval arithmetic that each INT64 tensor fits in 32 bits, so that nothing has to run."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from polyfix import graphs, profile
from polyfix.authoring import Workspace
from polyfix.facts import Facts, Sym, symbolic
from polyfix.facts.ranges import GROWING, range_of

T = ir.DataType
_FLOAT_DIGITS = 2**24


def first_unproven(work: Workspace, spans: Mapping[str, tuple[float, float]]) -> ir.Node | None:
    """The first node whose integers may not fit, if the inputs are within these spans.

    Arithmetic on sizes alone is taken to fit, since no tensor has 2^31 elements on these targets.
    """
    model, is_htp = work.model, work.target.within("qnn")
    facts = Facts(model, profile.hull(work.profiles, model.graph), spans)
    facts.learn_all(model.graph)
    types, most = ((T.INT32, T.INT64), _FLOAT_DIGITS) if is_htp else ((T.INT64,), 2**31 - 1)
    for node in graphs.walk(model.graph):
        ports = [value for value in node.inputs if value is not None and value.name in spans and value.is_graph_input()]
        is_opaque = node.op_identifier() in model.functions or bool(graphs.bodies(node))
        for value in (*ports, *(node.outputs if node.op_type in GROWING or is_opaque else ())):
            fact = facts[value]
            if value in ports:
                fits = max(map(abs, spans[value.name or ""])) <= most or not (fact.dtype or T.FLOAT).is_integer()
            elif fact.dtype not in types or (fact.is_informative and all(map(_is_size, fact.items()))):
                continue
            else:
                source = facts[node.inputs[0]].dtype if node.inputs and node.inputs[0] is not None else None
                is_from_float = source is None or source.is_floating_point()  # its bound would take reading all weights
                fits = not is_opaque and not is_from_float and range_of(value, facts).size <= most
            if not fits:
                return node
    return None


def _is_size(item: int | Sym) -> bool:
    return not isinstance(item, Sym) or symbolic.is_size_arithmetic(item)
