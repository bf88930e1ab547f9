"""Coordinates for the page's pictures and plots."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from graph_layout import SugiyamaLayout

from polyfix.report.record import Box, OutputError, Sketch

_CHARACTER, _LINE, _PADDING, _GAP, _MARGIN = 6.7, 13, 10, 22, 6
_MAX_CHARACTERS = 44
_MAX_BARS = 14

Point = tuple[float, float]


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
    """In units of one column and one row, from (0, 0). Most fixes of a rule share it."""
    links = [{"source": source, "target": target} for source, target in arrows]
    layout = SugiyamaLayout(
        nodes=[{} for _ in range(size)], links=links, size=(10**4, 10**4), layer_separation=1, node_separation=1
    )
    layout.run(center_graph=False)
    places = [(node.x, node.y) for node in layout.nodes]
    everything = [*places, *(point for bends in layout.edge_bends.values() for point in bends)]
    left, top = min(x for x, _ in everything), min(y for _, y in everything)

    def moved(points: list[Point]) -> list[Point]:
        return [(x - left, y - top) for x, y in points]

    return moved(places), {arrow: moved(bends) for arrow, bends in layout.edge_bends.items()}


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
