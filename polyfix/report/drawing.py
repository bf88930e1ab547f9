"""Coordinates for the page's pictures and plots."""

from __future__ import annotations

import functools
import graphlib
import itertools
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from polyfix.report.record import Box, OutputError, Sketch

_CHARACTER, _LINE, _PADDING, _GAP, _MARGIN = 6.7, 13, 10, 22, 6
_MAX_CHARACTERS = 44
_MAX_BARS = 14

Point = tuple[float, float]
Stop = int | tuple[int, int, int]  # a box, or the place where an arrow crosses a row


@dataclass(frozen=True)
class PlacedBox:
    kind: str
    lines: list[str]
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Drawing:
    """`x` and `y` of a box are the middle of its top; `arrows` are SVG paths."""

    width: int
    height: int
    boxes: list[PlacedBox]
    arrows: list[str]


@dataclass(frozen=True)
class Bar:
    label: str
    kind: str
    count: int
    share: float


@functools.lru_cache(1024)
def _layout(size: int, arrows: tuple[tuple[int, int], ...]) -> tuple[list[Point], dict[tuple[int, int], list[Point]]]:
    """Each box's place and each arrow's bends, in columns and rows from (0, 0). Most fixes of a rule share them.

    A box is one row below the lowest of its sources, and an arrow takes a place of its own in each row that it crosses.
    """
    sources: dict[Stop, list[Stop]] = {box: [a for a, b in arrows if b == box] for box in range(size)}
    rows: dict[Stop, int] = {}
    for box in graphlib.TopologicalSorter(sources).static_order():
        rows[box] = max((rows[source] + 1 for source in sources[box]), default=0)
    for box in range(size):  # an input or a constant goes right above its first reader
        if not sources[box]:
            rows[box] = min((rows[b] for a, b in arrows if a == box), default=1) - 1
    bends = {(a, b): [(a, b, row) for row in range(rows[a] + 1, rows[b])] for a, b in arrows}
    sources = {box: [] for box in range(size)}
    for (a, b), stops in bends.items():
        rows |= {stop: stop[2] for stop in stops}
        for above, below in itertools.pairwise(list[Stop]([a, *stops, b])):
            sources.setdefault(below, []).append(above)
    columns: dict[Stop, float] = {}
    for row in range(max(rows.values()) + 1):
        wanted = {
            stop: statistics.fmean(columns[each] for each in sources[stop]) if sources[stop] else math.inf
            for stop in sources
            if rows[stop] == row
        }
        order = sorted(wanted, key=wanted.__getitem__)
        columns |= {stop: index - len(order) / 2 for index, stop in enumerate(order)}
    left = min(columns.values())

    def places(stops: Iterable[Stop]) -> list[Point]:
        return [(columns[stop] - left, rows[stop]) for stop in stops]

    return places(range(size)), {arrow: places(stops) for arrow, stops in bends.items()}


def _lines(box: Box) -> list[str]:
    cut = _MAX_CHARACTERS - 1
    return [line if len(line) <= _MAX_CHARACTERS else f"{line[:cut]}…" for line in (box.title, *box.lines)]


def draw(sketch: Sketch) -> Drawing:
    if not sketch.boxes:
        return Drawing(0, 0, [], [])
    places, bends = _layout(len(sketch.boxes), sketch.arrows)
    texts = [_lines(box) for box in sketch.boxes]
    sizes = [(round(max(map(len, text)) * _CHARACTER) + _PADDING, len(text) * _LINE + _PADDING) for text in texts]
    column, tallest = max(width for width, _ in sizes) + _PADDING, max(height for _, height in sizes)

    def pixels(point: Point) -> tuple[int, int]:
        return round(_MARGIN + (point[0] + 0.5) * column), round(_MARGIN + point[1] * (tallest + _GAP))

    boxes = [
        PlacedBox(box.kind, text, *pixels(place), *size)
        for box, text, place, size in zip(sketch.boxes, texts, places, sizes, strict=True)
    ]
    arrows, right = [], max(box.x for box in boxes)
    for source, target in sketch.arrows:
        x, y = boxes[source].x, boxes[source].y + tallest
        path = f"M{x} {boxes[source].y + boxes[source].height}V{y}"
        stops = [*map(pixels, bends.get((source, target), ())), (boxes[target].x, boxes[target].y)]
        for index, (to_x, to_y) in enumerate(stops, 1):
            path += f"C{x} {y + _GAP // 2} {to_x} {y + _GAP // 3} {to_x} {to_y}"
            x, y, right = to_x, to_y + tallest, max(right, to_x)
            path += f"V{y}" * (index < len(stops))
        arrows.append(path)
    return Drawing(right + column // 2 + _MARGIN, max(box.y + box.height for box in boxes) + _MARGIN, boxes, arrows)


def bars(error: OutputError) -> list[Bar]:
    """A histogram of the distances by power of ten, on a logarithmic scale so that one outlier shows."""
    counts = dict(error.decades)
    top = max(counts, default=0)
    first = max(min(counts, default=1), top - _MAX_BARS + 1)
    found = [("0", "equal", error.equal)]
    for power in range(first, top + 1):
        if power == first and min(counts) < first:
            found.append((f"<1e{power + 1}", "differs", sum(n for each, n in counts.items() if each <= first)))
        else:
            found.append((f"1e{power}", "differs", counts.get(power, 0)))
    found += [("no match", "unmatched", error.unmatched)] * bool(error.unmatched)
    scale = math.log1p(max(number for _, _, number in found)) or 1
    return [Bar(label, kind, number, math.log1p(number) / scale) for label, kind, number in found]
