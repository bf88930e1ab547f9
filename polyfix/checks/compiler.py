"""Asks the installed TensorRT or TensorRT-RTX to parse or build the fixed model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from polyfix import graphs, profile
from polyfix.authoring import Workspace
from polyfix.checks import plugins
from polyfix.checks.child import Child, ChildCrash, ChildError, ChildTimeout
from polyfix.checks.samples import Sampler
from polyfix.checks.workers.tensorrt import Ranges
from polyfix.engine.splice import origin
from polyfix.errors import brief
from polyfix.files.inputs import Feed
from polyfix.progress import Progress
from polyfix.report import Blocker, Check, Outcome, provenance

_ASKED_FOR = "boolean-tensor"  # --no-bool is for other compilers than the one at hand, whose engine disproves nothing
_GUESSED = "The sizes were guessed: give the real ones with --trt-min-shapes and --trt-max-shapes."


@dataclass(frozen=True)
class Verdict:
    check: Check
    blockers: Sequence[Blocker] = ()
    built: bool = False
    crashed: bool = False
    timed_out: bool = False
    miscomputed: bool = False

    def revise(self, predicted: Sequence[Blocker]) -> list[Blocker]:
        """An engine disproves the tables' refusals, though not a misreading; a failure adds what they missed."""
        if self.built:
            return [blocker for blocker in predicted if blocker.misread or blocker.limit == _ASKED_FOR]
        named = {blocker.node for blocker in predicted if not blocker.misread}
        return [*predicted, *(new for new in self.blockers if new.node not in named and (new.node or not named))]


def reason_to_skip(work: Workspace) -> str | None:
    if work.options.check == "none":
        return "Not confirmed: --check none."
    return None if work.target.is_installed else f"Not confirmed: {work.target} is not installed."


def confirm(work: Workspace, path: Path, sampler: Sampler, feeds: Sequence[Feed], progress: Progress) -> Verdict:
    """`feeds` are inputs that the model is known to run on, for the dimensions that no profile gives."""
    if work.target.family == "qnn":
        from polyfix.checks import qnn

        return qnn.confirm(work, path, feeds, progress)
    target, module = work.target, plugins.MODULES[work.target.family]
    building = work.options.check == "build" and (bool(feeds) or sampler.obstacle() is None)
    progress.step(f"{'Building' if building else 'Parsing'} with {target}")
    crashed = False
    with Child("tensorrt", work.options.timeout, progress) as child:
        try:
            child.call("start", module, plugins.libraries(work.options))
        except ChildError as error:
            return Verdict(Check("compiler", Outcome.NOT_RUN, f"Not confirmed: {target} did not start: {error}"))
        try:
            profiles = build_profiles(work, sampler, feeds) if building else None
            errors = child.call("compile_model", module, str(path), profiles)
        except ChildTimeout as error:
            advice = "Raise --timeout, or use --check parse."
            blocker = Blocker("compiler", f"{target} did not finish.", "", detail=f"{error}.", advice=advice)
            return Verdict(Check("compiler", Outcome.FAILED, f"{target}: {error}."), [blocker], timed_out=True)
        except ChildError as error:
            crashed = isinstance(error, ChildCrash)
            errors = [(None, "", f"{error}." if crashed else str(error))]
    guessed = building and sampler.is_guessing
    if not errors:
        detail = f"{target} built an engine." if building else f"{target} parsed it; no engine was built."
        return Verdict(Check("compiler", Outcome.PASSED, f"{detail} {_GUESSED * guessed}".strip()), built=building)
    blockers = [_blocker(work, index, name, message, guessed) for index, name, message in errors]
    return Verdict(
        Check("compiler", Outcome.FAILED, f"{target} refuses it: {blockers[0].detail}"), blockers, crashed=crashed
    )


def _blocker(work: Workspace, index: int | None, name: str, message: str, guessed: bool) -> Blocker:
    graph = work.model.graph
    nodes = list(graphs.walk(graph))
    node = next((node for node in nodes if name and node.name == name), None)
    if node is None and index is not None and 0 <= index < len(graph):
        node = graph[index]
    if node is None:  # the builder's errors quote a layer, which is named after its node or its output
        words = set(message.replace(":", " ").replace(",", " ").split()) | set(message.split())
        node = next((n for n in nodes if n.name in words or f"node_of_{n.outputs[0].name}" in words), None)
    return Blocker(
        "compiler",
        f"{work.target} refuses the model, for a reason that no rule knows.",
        "" if node is None else origin(node),
        "" if node is None else graphs.operator(node),
        brief(message),
        _GUESSED if guessed and index is None else "Change this part at export.",
        source="" if node is None else provenance.source(node),
    )


def build_profiles(work: Workspace, sampler: Sampler, feeds: Sequence[Feed]) -> list[Ranges]:
    if not feeds:  # sizes that most models take
        plans = sampler.plans()
        feeds = [sampler.draw(plan, 1) for plan in (plans[6:7] or plans[:1] if sampler.is_guessing else plans[:3])]
    names = [value.name or "" for value in graphs.fed_inputs(work.model.graph)]
    three = _rising(feeds, names)
    seen: Ranges = {}
    for name in names:
        arrays = [np.asarray(feed[name]) for feed in three]
        is_small = arrays[0].dtype.kind in "iu" and arrays[0].size <= 64 and len({a.shape for a in arrays}) == 1
        contents = np.sort([array.ravel() for array in arrays], axis=0).tolist() if is_small else None
        seen[name] = [list(array.shape) for array in arrays], contents
    bounds = profile.hull(work.profiles, work.model.graph)
    profiles = [dict(seen) for _ in range(len(work.profiles) or 1)]
    for ranges, given in zip(profiles, work.profiles, strict=False):
        for name in given.keys() & seen.keys():
            lists = [list(shape) for shape in given[name]]
            ranges[name] = (
                (seen[name][0], lists) if name in bounds and bounds[name].of_content else (lists, seen[name][1])
            )
    return profiles


def _rising(feeds: Sequence[Feed], names: Sequence[str]) -> list[Feed]:
    """Three of the feeds whose shapes can be a min, an opt and a max."""

    def sizes(feed: Feed) -> list[int]:
        return [size for name in names for size in np.shape(feed[name])]

    chain: list[Feed] = []
    for feed in sorted(feeds, key=lambda feed: sum(sizes(feed))):
        if not chain or all(a <= b for a, b in zip(sizes(chain[-1]), sizes(feed), strict=False)):
            chain.append(feed)
    return [chain[0], chain[len(chain) // 2], chain[-1]]
