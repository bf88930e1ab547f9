"""What a compiler said of a model, and the shapes to have it build for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from polyfix.authoring import Workspace
from polyfix.files.inputs import Feed
from polyfix.ir import graphs, profile
from polyfix.report import Blocker, Check, Outcome
from polyfix.report.record import Engine, OutputError
from polyfix.verify.samples import Sampler

_ASKED_FOR = "boolean-tensor"  # --no-bool is for other compilers than the one at hand, whose engine disproves nothing
# For each input, the min, opt and max of its shape, and of its content if it is a small integer tensor.
Ranges = dict[str, tuple[list[list[int]], list[list[int]] | None]]


@dataclass(frozen=True)
class Verdict:
    """`suspect` is the label of the node at which the compiler stopped, in the model that it was given."""

    check: Check
    blockers: Sequence[Blocker] = ()
    built: bool = False
    crashed: bool = False
    timed_out: bool = False
    miscomputed: bool = False
    engine: Engine | None = None
    in_floats: Set[str] = frozenset()  # the original's layers that the engine computes in floating point
    runs: Sequence[tuple[Feed, Sequence[np.ndarray]]] = ()  # the inputs and outputs, where a simulator ran the model
    errors: Sequence[OutputError] = ()  # a simulator's
    coarse: Mapping[str, str] = field(default_factory=dict)  # it is a verdict on the model with these kernels refined
    suspect: str = ""

    def revise(self, predicted: Sequence[Blocker]) -> list[Blocker]:
        """An engine disproves the tables' refusals, though not a misreading; a failure adds what they missed."""
        if self.built:
            return [blocker for blocker in predicted if blocker.misread or blocker.limit == _ASKED_FOR]
        named = {blocker.node for blocker in predicted if not blocker.misread}
        return [*predicted, *(new for new in self.blockers if new.node not in named and (new.node or not named))]


def not_confirmed(reason: str) -> Verdict:
    return Verdict(Check("compiler", Outcome.NOT_RUN, f"Not confirmed: {reason}"))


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
