"""Narrows a compiler's failure to the nodes that it takes, by asking the compiler about parts of the model."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import difflib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.diagnosis.extraction import Extractor, Part
from polyfix.files import Draft
from polyfix.ir import graphs, profile
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report.wording import count
from polyfix.targets.target import Target
from polyfix.verify import compiler
from polyfix.verify.compiler import Ranges
from polyfix.verify.samples import Sampler

_T = TypeVar("_T")


def minimize(items: Sequence[_T], fails: Callable[[list[_T]], bool]) -> list[_T]:
    """A failing subset from which no item can go, given that all of `items` fail and that adding items keeps a failure.

    The last item of the shortest failing prefix is needed, so k items take about k log n trials. Those
    before it are then tried from the nearest on, since the nodes of one fault tend to lie together.
    """
    needed: list[_T] = []
    rest = list(items)
    while rest and not (needed and fails(needed)):
        last = bisect.bisect_left(range(1, len(rest)), True, key=lambda size: fails(needed + rest[:size]))
        needed.append(rest[last])
        rest = rest[:last][:: -1 if len(needed) == 1 else 1]
    return needed


def surroundings(node: ir.Node) -> Iterator[list[ir.Node]]:
    """The node, and then ever more of those that it depends on, the nearest first."""
    nodes, seen = [node], {node}
    for each in nodes:
        for value in graphs.free_values(each):
            if (producer := value.producer()) is not None and producer not in seen:
                seen.add(producer)
                nodes.append(producer)
    yield from (nodes[:size] for size in (1, 8, 64, 512) if size < len(nodes))
    yield nodes


def same_failure(first: compiler.Verdict, second: compiler.Verdict) -> bool:
    """Messages quote names and sizes, which differ from part to part. Their wording has to stay."""
    if first.crashed or second.crashed or not second.blockers or second.timed_out:
        return first.crashed and second.crashed
    whole, part = [
        re.findall(r"\b[A-Za-z]{3,}\b", re.sub(r"\{[^}]*\}?|\S*/\S*", " ", verdict.blockers[0].detail))
        for verdict in (first, second)
    ]
    return difflib.SequenceMatcher(None, whole, part).ratio() >= 0.85


class _OutOfTime(Exception):
    pass


class Reducer:
    """`smallest` is the least part so far that fails as the whole does. The search as a whole has one time limit."""

    def __init__(
        self, target: Target, options: Options, failure: compiler.Verdict, scratch: Path, progress: Progress
    ) -> None:
        self._target, self._failure, self._scratch, self._progress = target, failure, scratch, progress
        self._options = dataclasses.replace(options, freeze={}, value_ranges={}, data=None)
        self._deadline = time.monotonic() + options.timeout
        self.smallest: tuple[Part, compiler.Verdict] | None = None
        self._verdicts: dict[object, compiler.Verdict] = {}
        self.trials = 0
        self.finished = False

    def narrow(self, model: ir.Model, profiles: Sequence[Ranges]) -> None:
        """It starts at the node that the compiler names, if it names one.

        A parse is much quicker than a build, so it is used if it fails already.
        """
        levels = dict.fromkeys(("parse", self._options.check))
        suspect = self._failure.suspect
        start = next((n for n in model.graph if suspect in map(graphs.label, graphs.walk([n])) and suspect), None)
        with contextlib.suppress(_OutOfTime):
            for ranges in profiles:
                self._extractor = Extractor(model, ranges)
                for nodes in (*(surroundings(start) if start else ()), list(model.graph)):
                    for level in levels:
                        self._options = dataclasses.replace(self._options, check=level)
                        if self._fails(nodes):
                            return self._descend(nodes)

    def _descend(self, nodes: list[ir.Node]) -> None:
        needed = minimize(nodes, self._fails)
        for interior in self._extractor.interiors(needed[0]) if len(needed) == 1 else ():
            if interior and self._fails(interior):
                return self._descend(interior)
        self.finished = True

    def _fails(self, nodes: list[ir.Node]) -> bool:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise _OutOfTime
        if (part := self._extractor.extract(nodes)) is None:
            return False
        key = (self._extractor, self._options.check, frozenset(part.nodes))  # many choices bring the same nodes along
        if key not in self._verdicts:
            self._verdicts[key] = self._ask(part, left)
        if not same_failure(self._failure, verdict := self._verdicts[key]):
            return False
        self.smallest, self._last_failing = (part, verdict), (self._extractor, nodes[:])
        return True

    def _ask(self, part: Part, left: float) -> compiler.Verdict:
        self.trials += 1
        self._progress.beat(f"trial {self.trials}, with {count(len(part.nodes), 'node')}")
        work = Workspace(part.model, self._target, dataclasses.replace(self._options, timeout=left))
        with Draft(part.model, self._scratch / "part.onnx") as draft:
            verdict = self._target.confirm(work, draft.path, part.feeds(), Sampler(work), Progress())
        if verdict.timed_out:
            raise _OutOfTime
        return verdict

    def save(self, path: Path) -> None:
        """The profile goes into its metadata, where polyfix finds it again."""
        extractor, nodes = self._last_failing
        part = extractor.extract(nodes)  # writing the trial used up its copy
        assert part is not None
        if part.profile:
            profile.store(part.model, [part.profile])
        with Draft(part.model, path) as draft:
            draft.publish()
