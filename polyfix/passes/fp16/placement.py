"""Gives each unit its type, with the fewest casts: a minimum cut between the FP32 side and the FP16 side."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Hashable

from polyfix.passes.fp16.units import Layout, Unit, reads_any_type

# So up to three light nodes between two FP32 nodes stay in FP32, which saves two casts.
_CAST_COST, _FP32_NODE_COST = 2, 1
_SINGLE, _HALF = "FP32", "FP16"


def half_units(layout: Layout, kept: Container[Unit]) -> set[Unit]:
    """Heavy units are in FP16 unless they are kept. The others are where they cost least, and in FP16 on a tie."""

    def vertex(unit: Unit | None) -> Hashable:
        return _SINGLE if unit is None or unit in kept else _HALF if unit.is_heavy else unit

    network = _Network()
    for unit in layout.units:
        if vertex(unit) is unit and not unit.moves:
            network.link(unit, _HALF, _FP32_NODE_COST)
    for value, reads in layout.reads.items():
        if value in layout.constants:  # it is stored in the type that is needed
            continue
        typed = [read for read in reads if read in layout.owner or not reads_any_type(read)]
        writer = _HALF if value in layout.half_inputs else vertex(layout.writer.get(value))
        readers = [_HALF if layout.is_half_output(read) else vertex(layout.owner.get(read)) for read in typed]
        if len(ends := dict.fromkeys((writer, *readers))) > 1:
            network.link((value, "in"), (value, "out"), _CAST_COST)  # one cast serves all its readers
            for end in ends:
                if end is not _HALF:
                    network.link(end, (value, "in"), math.inf)
                if end is not _SINGLE:
                    network.link((value, "out"), end, math.inf)
    single = network.source_side()
    return {unit for unit in layout.units if vertex(unit) not in single}


class _Network:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def link(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._room[start][end] = capacity
        self._room[end].setdefault(start, 0)

    def source_side(self) -> set[Hashable]:
        """What a failed search has seen can never reach the sink again, so no later search enters it."""
        settled: set[Hashable] = {_SINGLE}
        for start in self._room[_SINGLE]:
            while start not in settled:
                parents = self._search(start, settled)
                if _HALF not in parents:
                    settled.update(parents)
                    continue
                end: Hashable = _HALF
                while end != start:
                    self._room[parents[end]][end] -= 1
                    self._room[end][parents[end]] += 1
                    end = parents[end]
        return settled

    def _search(self, start: Hashable, settled: set[Hashable]) -> dict[Hashable, Hashable]:
        parents, queue = dict[Hashable, Hashable]({start: None}), [start]
        for vertex in queue:
            for neighbour, room in self._room[vertex].items():
                if room > 0 and neighbour not in parents and neighbour not in settled:
                    parents[neighbour] = vertex
                    if neighbour is _HALF:
                        return parents
                    queue.append(neighbour)
        return parents
