"""The values that a model's inputs may hold, and runs of the original that span them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from polyfix import shell, spill
from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.files.inputs import Feed
from polyfix.ir import graphs, profile
from polyfix.ir.traits import LAYERS
from polyfix.report.record import ValueRange
from polyfix.report.wording import span
from polyfix.verify.runs import Run, Verifier
from polyfix.verify.samples import Sampler
from polyfix.verify.values import stored
from polyfix.verify.values.kinds import POSITIONS, TOKENS, Build, Kind, Narrowing, kinds_of
from polyfix.verify.values.uses import uses_of

T = ir.DataType
STATED, DATA, USUAL = "stated", "data", "usual"

_AFFECTED = {
    Narrowing.INT64: {T.INT32, T.INT64, T.UINT32, T.UINT64},
    Narrowing.DOUBLE: {T.DOUBLE},
    Narrowing.HTP: {T.BFLOAT16, T.DOUBLE, T.FLOAT},
    Narrowing.FP16: {T.DOUBLE, T.FLOAT},
}
_DEEP_LAYERS, _MANY_WEIGHTS = 6, 100_000
_MAX_BASES = 4
_HEADROOM = 4  # what --fp16 leaves above the values that it measured


@dataclass
class Occasion:
    """Runs of the original in which some inputs hold one kind of values each.

    `loud` feeds are slow waves at full height. A filter answers them far more strongly than noise, so they serve to
    measure ranges. They are too regular to judge accuracy by.
    """

    kinds: dict[str, Kind]
    runs: list[Run]
    loud: list[Feed] = field(default_factory=list)

    @property
    def is_vague(self) -> bool:
        return all(kind.is_vague for kind in self.kinds.values())


class Domain:
    """Made before any rewrite, while the model's inputs are still the original's."""

    def __init__(self, work: Workspace, sampler: Sampler, narrowings: Iterable[Narrowing]) -> None:
        """`narrowings` are those that may apply. Without any, the model is not looked at."""
        self._sampler, self._rng = sampler, np.random.default_rng(abs(work.options.seed))
        self.earlier = stored.stored(work.model)
        pinned = {name for name, bounds in profile.hull(work.profiles, work.model.graph).items() if bounds.of_content}
        ports = [
            value
            for value in graphs.fed_inputs(work.model.graph)
            if isinstance(value.type, ir.TensorType) and _is_number(value.type.dtype) and value.name not in pinned
        ]
        self._types = {value.name or "": (value.dtype or T.FLOAT).numpy() for value in ports}
        self._known = {name: found for name in self._types if (found := self._given_range(name, work))}
        self._check_against_earlier()
        self._kinds: dict[Narrowing, dict[str, list[Kind] | None]] = {narrowing: {} for narrowing in narrowings}
        self._build = _build_of(work.model) if self._kinds else Build.SMALL
        self._has_branches = bool(self._kinds) and any(node.op_type == "If" for node in graphs.walk(work.model.graph))
        self._sizes: set[str] = set()
        for value in ports if self._kinds else ():
            uses = uses_of(value, work.facts)
            self._sizes.update([value.name or ""] * uses.sets_size)
            for narrowing, by_input in self._kinds.items():
                if not uses.types.isdisjoint(_AFFECTED[narrowing]):
                    by_input[value.name or ""] = kinds_of(value, uses, narrowing, self._build)

    def _given_range(self, name: str, work: Workspace) -> tuple[str, Kind] | None:
        if (feeds := self._sampler.given) is not None:
            return DATA, Kind("the given data", *_ends(feed[name] for feed in feeds))
        ranges = work.options.value_ranges
        if (ends := ranges.get(name, ranges.get(""))) is not None:
            return STATED, Kind("--val-range", *ends)
        return None

    def _check_against_earlier(self) -> None:
        for each in self.earlier:
            basis, kind = self._known.get(each.input, ("", Kind("", 0, 0)))
            is_wider = max(-kind.low, kind.high) > _HEADROOM * max(-each.low, each.high, 1)
            if each.narrowing in (Narrowing.DOUBLE, Narrowing.FP16) and basis == STATED and is_wider:
                raise PolyfixError(
                    f"This model was fixed for '{each.input}' within {span(each.low, each.high)} ({each.narrowing}), "
                    "and may be wrong far outside that. Run polyfix on the original model with the new range."
                )

    def inputs(self, narrowing: Narrowing) -> list[str]:
        """Those whose values the narrowing touches."""
        return list(self._kinds[narrowing])

    def is_guessed(self, name: str) -> bool:
        return name not in self._known

    def kinds(self, name: str, narrowing: Narrowing) -> list[Kind]:
        """What to try the input on, besides the ordinary runs."""
        if name in self._known:
            basis, kind = self._known[name]
            width, end = min(100, (kind.high - kind.low) / 100), max(kind.low, kind.high, key=abs)
            low, high = sorted((end, end - math.copysign(width, end)))
            close = Kind("the end of --val-range", low, high, is_close=True)
            return [kind, *[close] * (narrowing is Narrowing.DOUBLE)] if basis == STATED else []
        if self._sampler.is_settled(name) or (guessed := self._kinds[narrowing][name]) is None:
            return []
        earlier = [Kind("the range in its metadata", e.low, e.high) for e in self.earlier if e.input == name]
        return earlier[:1] or guessed

    def span_of(self, name: str, narrowing: Narrowing) -> tuple[float, float] | None:
        """All that the input may hold, as far as it is stated, shown or guessed."""
        if name in self._known:
            return self._known[name][1].low, self._known[name][1].high
        if kinds := self.kinds(name, narrowing):
            return min(0, *(kind.low for kind in kinds)), max(kind.high for kind in kinds)
        return None

    def occasions(self, verifier: Verifier, narrowing: Narrowing) -> Iterable[Occasion]:
        """The first kind of each input together, then the second, and so on. Each is run when it is asked for."""
        lists = {name: each for name in self.inputs(narrowing) if (each := self._to_try(name, narrowing))}
        bases = self._bases(verifier, lists)
        for index in range(max(map(len, lists.values()), default=0)):
            kinds = {name: each[min(index, len(each) - 1)] for name, each in lists.items()}
            if not (runs := verifier.on(feed for base in bases for feed in self._feeds(base, kinds))):
                kinds = self._accepted(verifier, bases[0], kinds)
                runs = verifier.on(feed for base in bases for feed in self._feeds(base, kinds)) if kinds else []
            if runs:
                waves = [base | {name: self._wave(base[name], kind) for name, kind in kinds.items()} for base in bases]
                yield Occasion(kinds, runs, waves)

    def _bases(self, verifier: Verifier, varied: Container[str]) -> list[Feed]:
        """The largest ordinary feed for each setting of the switches. Where the model branches, sizes may be one."""
        found: dict[object, Feed] = {}
        for feed in sorted((run.feed for run in verifier.runs), key=lambda feed: -sum(map(_size, feed.values()))):
            switches = [
                x.item() for k, x in feed.items() if k not in varied and _size(x) == 1 and x.dtype.kind in "biu"
            ]
            found.setdefault((*switches, self._has_branches and sum(map(_size, feed.values()))), feed)
        return list(found.values())[:_MAX_BASES]

    def may_be_foreign(self, occasion: Occasion) -> bool:
        """Whether these values are a mere guess at what a deep network takes."""
        is_guess = any(map(self.is_guessed, occasion.kinds))
        return self._build is Build.DEEP and is_guess and not any(kind.is_named for kind in occasion.kinds.values())

    def untried(self, narrowing: Narrowing) -> dict[str, Kind]:
        """The integer inputs that set a size or index a dynamic table. No run can take large values for them."""
        names = [name for name in self.inputs(narrowing) if self.is_guessed(name) and self._types[name].kind in "iu"]
        tables = {name: TOKENS for name in names if self._sampler.has_dynamic_table(name)}
        return dict.fromkeys(self._sizes.intersection(names), POSITIONS) | tables

    def _to_try(self, name: str, narrowing: Narrowing) -> list[Kind]:
        """The ordinary runs span a table or a byte, but not with all at the highest, which overflows first."""
        if narrowing is Narrowing.INT64 and self.is_guessed(name):
            if rows := self._sampler.table_size(name):
                return [Kind("the rows of its table", 0, rows - 1)]
            if self._types[name] == np.uint8:
                return [Kind("bytes", 0, 255)]
        return self.kinds(name, narrowing)

    def _accepted(self, verifier: Verifier, base: Feed, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
        """The original refuses some of these values, such as a position past its table. Those are cut down."""
        found = {}
        for name, kind in kinds.items():
            tries = [
                kind,
                *(replace(kind, high=kind.high // n) for n in (8, 64, 512, 4096) if kind.low < kind.high // n),
            ]
            for each in tries if self.is_guessed(name) else tries[:1]:
                if verifier.on(self._feeds(base, {name: each})[:1]):
                    found[name] = each
                    break
        return found

    def _feeds(self, base: Feed, kinds: Mapping[str, Kind]) -> list[Feed]:
        fewest = min(_size(base[name]) for name in kinds)
        has_integers = any(self._types[name].kind in "iu" for name in kinds)
        draws = range(8 if fewest <= 8 else 4 if fewest <= 256 or has_integers else 1)  # few values can pass by luck
        return [base | {name: self._draw(base[name], kind, draw) for name, kind in kinds.items()} for draw in draws]

    def _draw(self, like: np.ndarray, kind: Kind, draw: int) -> np.ndarray:
        """Integers are at their highest first, then at either end, where sums and differences are largest."""
        if like.dtype.kind not in "iu":
            least = (kind.low + kind.high) / 2 if draw % 2 else kind.low  # rounding is coarsest in the upper half
            data = np.asarray(self._rng.uniform(least, kind.high, like.shape))
            if draw in (0, 2):
                data.flat[-1:], data.flat[:1] = (kind.low, kind.high) if draw == 0 else (kind.high, kind.low)
            return data.astype(like.dtype)
        limits = np.iinfo(like.dtype)
        low, high = (min(max(int(end), limits.min), limits.max) for end in (kind.low, kind.high))
        if draw < 2:
            return np.asarray(self._rng.choice(np.array([high, low][: draw + 1], like.dtype), like.shape))
        return np.asarray(self._rng.integers(low, high, like.shape, like.dtype, endpoint=True))

    @staticmethod
    def _wave(like: np.ndarray, kind: Kind) -> np.ndarray:
        height = (1 + np.cos(np.arange(like.size) / 8).reshape(like.shape)) / 2
        return np.asarray(kind.low + height * (kind.high - kind.low)).astype(like.dtype)

    def relied_on(
        self, narrowing: Narrowing, ordinary: Sequence[Run], passed: Iterable[Mapping[str, Kind]]
    ) -> list[ValueRange]:
        """The ranges for which the narrowing is known to hold, given the kinds of values on which it did."""
        passed, found = list(passed), []
        for name in self.inputs(narrowing):
            earlier = [each for each in self.earlier if (each.input, each.narrowing) == (name, narrowing)]
            if earlier and (self.is_guessed(name) or narrowing in (Narrowing.DOUBLE, Narrowing.FP16)):
                continue
            if self._sampler.is_settled(name) or self._kinds[narrowing][name] is None:
                continue
            if name in self._known:
                basis, kind = self._known[name]
                found.append(ValueRange(name, kind.low, kind.high, basis, narrowing.value, kind.title))
                continue
            kinds = dict.fromkeys(each[name] for each in passed if name in each)
            small = _ends(run.feed[name] for run in ordinary)
            low = min(math.floor(small[0]), *(kind.low for kind in kinds), 0)
            high = max(math.ceil(small[1]), *(kind.high for kind in kinds), 1)
            titles = ", ".join(["small numbers", *(kind.title for kind in kinds)])
            found.append(ValueRange(name, low, high, USUAL, narrowing.value, titles))
        return found

    def question(self, names: Sequence[str]) -> str:
        """The flags that would settle what these inputs hold."""
        flags = " ".join(shell.quote(f"{name}:[LOW,HIGH]") for name in names)
        return (
            f"Say what {' and '.join(map(repr, names))} can hold: --val-range {flags}, or real data with --load-inputs."
        )


def told(kinds: Mapping[str, Kind]) -> str:
    """As in "'x' in [0,255] (pixels)"."""
    return " and ".join(f"'{name}' in {span(kind.low, kind.high)} ({kind.title})" for name, kind in kinds.items())


def _is_number(dtype: ir.DataType) -> bool:
    return dtype.is_floating_point() or dtype.is_integer()


def _size(array: object) -> int:
    return getattr(array, "size", 0)


def _ends(arrays: Iterable[np.ndarray]) -> tuple[float, float]:
    """The least and the greatest finite value."""
    parts = (piece for array in arrays for (piece,) in spill.pieces(np.asarray(array)))
    numbers = (part if part.dtype.kind in "iuf" else part.astype(np.float32) for part in parts)
    ends = [end.item() for x in (x[np.isfinite(x)] for x in numbers) if x.size for end in (x.min(), x.max())]
    return min(ends, default=0), max(ends, default=0)


def _build_of(model: ir.Model) -> Build:
    scopes = graphs.all_graphs(model)
    nodes = [node for graph in scopes for node in graph]
    tensors = [value.const_value for graph in scopes for value in graph.initializers.values()]
    tensors += [
        node.attributes["value"].value for node in nodes if node.op_type == "Constant" and "value" in node.attributes
    ]
    if sum(node.op_type in LAYERS for node in nodes) >= _DEEP_LAYERS:
        return Build.DEEP
    return Build.WIDE if sum(tensor.size for tensor in tensors if tensor is not None) >= _MANY_WEIGHTS else Build.SMALL
