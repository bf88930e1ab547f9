"""Tells the cause of a dynamic shape from its consequences, for a target that needs static ones.

Such a compiler refuses every node behind a NonZero. The user has one thing to deal with, so the report has one blocker.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.forms.operators import missing_operator
from polyfix.forms.shapes import dynamic_input
from polyfix.forms.sizes import size_from_data
from polyfix.ir import graphs
from polyfix.ir.provenance import origin
from polyfix.report import Blocker
from polyfix.report.wording import count

_Place = tuple[str, str]  # a blocker's node and operator


def causes_only(work: Workspace, blockers: Sequence[Blocker]) -> list[Blocker]:
    """Leaves out the nodes that are refused for a shape that an earlier blocker makes dynamic, and counts them."""
    if not blockers or not work.target.has_limit(dynamic_input):
        return list(blockers)
    forms = {limit.name: limit.form for limit in work.target.limits}
    first_readers: dict[str, _Place] = {}  # the detail names the input
    at_inputs = {
        _place(each): first_readers.setdefault(each.detail, _place(each))
        for each in blockers
        if forms.get(each.limit) is dynamic_input
    }
    on_data = {_place(each) for each in blockers if forms.get(each.limit) is size_from_data}
    unexplained = {_place(each) for each in blockers if each.limit == "compiler"}
    roots = _roots(work, {*at_inputs, *on_data}, unexplained) | at_inputs

    def cause_of(blocker: Blocker) -> _Place | None:
        place, form = _place(blocker), forms.get(blocker.limit)
        if form is dynamic_input:
            return None if (first := first_readers[blocker.detail]) == place else first
        if (root := roots.get(place)) is None:
            return None
        is_for_shape = blocker.limit == "compiler" or any("dynamic" in reason for reason in blocker.declined)
        # Other blockers stay once an input is static. Behind a size from the data, no node gets to the target.
        is_out_of_reach = root in on_data and form is not missing_operator
        return at_inputs.get(root, root) if is_for_shape or is_out_of_reach else None

    stopped = {_place(each): cause for each in blockers if (cause := cause_of(each))}
    behind = Counter(cause for place, cause in stopped.items() if cause != place)
    kept = []
    for blocker in blockers:
        if not cause_of(blocker):
            number = behind.pop(_place(blocker), 0)
            remark = f"That also stops {count(number, 'later node')}." * bool(number)
            kept.append(replace(blocker, detail=f"{blocker.detail} {remark}".strip()))
    return kept


def _place(blocker: Blocker) -> _Place:
    return blocker.node, blocker.operator


def _place_of(node: ir.Node) -> _Place:
    return origin(node), graphs.operator(node)


def _roots(work: Workspace, causes: Container[_Place], unexplained: Container[_Place]) -> dict[_Place, _Place]:
    """For each node that works on a dynamic shape, or with its sizes, the one among `causes` at which that began.

    Where a shape is static again, as behind a Pad to a fixed size, the compiler may not see it. It then refuses the
    readers, which are among `unexplained`.
    """
    facts, found = work.facts, {}
    began: dict[ir.Value, _Place] = {}
    for node in work.model.graph:
        place = _place_of(node)
        read = [value for value in graphs.free_values(node) if value in began]
        if not read and place not in causes:
            continue
        if (root := began[read[0]] if read else place) != place:
            found[place] = root
        has_sizes = node.op_type in ("Shape", "Size") or any(facts[value].size is not None for value in read)
        for value in node.outputs:
            is_unseen = any(_place_of(reader) in unexplained for reader in value.consumers())
            if facts[value].size is None or (has_sizes and facts[value].is_followed) or is_unseen:
                began[value] = root
    return found
