"""Decodes with the original and its growing cache, and holds the model with the static cache to each step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyfix.errors import PolyfixError
from polyfix.files.inputs import Feed
from polyfix.stages.chain import Part
from polyfix.stages.decoder import Decoder
from polyfix.verify.child import ChildError
from polyfix.verify.runs import Verifier
from polyfix.verify.sameness import difference
from polyfix.verify.samples import Sampler

_FIRST_STEPS, _LAST_STEPS = 4, 2


@dataclass(frozen=True)
class Step:
    """A run of the original after `past` tokens. It `goes_on` if its cache is what the step before it gave."""

    feed: Feed
    outputs: Feed
    past: int
    goes_on: bool = False


class Stepper:
    """`sampler` makes up inputs of the static shapes. `added` are the names of a new mask and of new positions."""

    def __init__(self, decoder: Decoder, sampler: Sampler, added: tuple[str | None, str | None]) -> None:
        self._decoder, self._sampler, self._added = decoder, sampler, added

    def decode(self, verifier: Verifier, original: Part, given: Sequence[Feed]) -> list[Step]:
        """The given steps, the first ones of a text, and the last ones that fit. Their cache repeats the first."""
        decoder = self._decoder

        def run(feed: Feed, past: int, goes_on: bool = False) -> Step:
            whole = self._with_noise(feed) if decoder.is_fixed else feed
            try:
                return Step(feed, original.run(verifier, [whole])[0], past, goes_on)
            except ChildError as error:
                hint = " Its positions may end earlier: lower --static-cache." * (past > _FIRST_STEPS * decoder.tokens)
                raise PolyfixError(f"The original model fails on a cache of {past} tokens. {error}{hint}") from None

        def steps_from(caches: Feed, past: int, number: int) -> list[Step]:
            steps: list[Step] = []
            for length in range(past, decoder.slots + 1, decoder.tokens)[:number]:
                steps.append(run(self._feed(given, caches, length), length, goes_on=bool(steps)))
                caches = self._last(steps[-1].outputs, min(length + decoder.tokens, decoder.slots))
            return steps

        drawn = self._sampler.draw(self._sampler.plans()[0])
        try:
            first = steps_from(self._resized(drawn, 0), 0, _FIRST_STEPS)
        except PolyfixError:  # many exports cannot take an empty tensor
            first = steps_from(self._resized(drawn, 1), 1, _FIRST_STEPS)
        end = max(decoder.slots - (_LAST_STEPS - 1) * decoder.tokens, min(1, decoder.slots))
        real = self._last(first[-1].outputs, min(first[-1].past + decoder.tokens, decoder.slots))
        last = steps_from(self._resized(real, end), end, _LAST_STEPS) if first[-1].past < decoder.slots else []
        return [*(run(feed, self.length(feed)) for feed in given), *first, *last]

    def compare(self, verifier: Verifier, static: Part, steps: Sequence[Step]) -> str:
        """How the static model departs from these steps, if it does. It is fed its own caches."""
        decoder = self._decoder
        outputs: Feed = {}
        for step in steps:
            own = {cache.name: outputs[cache.present] for cache in decoder.caches} if step.goes_on else {}
            try:
                (outputs,) = static.run(verifier, [self.padded(step.feed) | own])
            except ChildError as error:
                return f"it does not run: {error}"
            filled = min(step.past + decoder.tokens, decoder.slots)
            wanted, got = (each | self._last(each, filled, by_output=True) for each in (step.outputs, outputs))
            for name in wanted:
                if name not in verifier.random and (fault := difference(wanted[name], got[name])):
                    return f"after {step.past} tokens, for the output '{name}', {fault}"
        return ""

    def length(self, feed: Feed) -> int:
        first = self._decoder.caches[0]
        return int(feed[first.name].shape[first.axis])

    def padded(self, feed: Feed) -> Feed:
        """A step of the original, as the static model takes it."""
        decoder, past = self._decoder, self.length(feed)
        empty, result = decoder.slots - past, dict(feed)
        for cache in decoder.caches if empty >= 0 else ():
            result[cache.name] = _padded(feed[cache.name], cache.axis, empty, 0)
        if decoder.mask and empty >= 0:
            result[decoder.mask] = _padded(mask := feed[decoder.mask], mask.ndim - 1, empty, _hiding(mask))
        for name, shape in decoder.shapes.items():
            if result[name].shape != shape:
                raise PolyfixError(
                    f"The given data must be single steps, with a cache of at most {decoder.slots} tokens. "
                    f"'{name}' is {list(feed[name].shape)} there, which does not fit {list(shape)}."
                )
        mask_name, positions_name = self._added
        if mask_name:
            result[mask_name] = (np.arange(decoder.context) >= empty).astype(np.int64)[None]
        if positions_name:
            result[positions_name] = past + np.arange(decoder.tokens, dtype=np.int64)[None]
        return result

    def _with_noise(self, feed: Feed) -> Feed:
        """An export of one length cannot leave the empty slots out. Noise in them shows that they do not count."""
        decoder, whole, noise = self._decoder, self.padded(feed), self._sampler.draw(self._sampler.plans()[0])
        for cache in decoder.caches:
            empty = np.take(noise[cache.name], range(decoder.slots - self.length(feed)), cache.axis)
            whole[cache.name] = np.concatenate([empty, feed[cache.name]], cache.axis)
        return whole

    def _feed(self, given: Sequence[Feed], caches: Feed, past: int) -> Feed:
        decoder = self._decoder
        feed = self._sampler.draw(self._sampler.plans()[0])
        feed = {name: given[0][name] for name in feed} | caches if given else feed | caches
        positions = past + np.arange(decoder.tokens)
        if name := decoder.positions:
            feed[name] = np.broadcast_to(positions, decoder.shapes[name]).astype(feed[name].dtype)
        if name := decoder.mask:
            like, shape = feed[name], (*decoder.shapes[name][:-1], past + decoder.tokens)
            is_seen = np.arange(shape[-1]) <= positions[:, None] if len(shape) > 2 else True
            feed[name] = np.broadcast_to(np.where(is_seen, not _hiding(like), _hiding(like)), shape).astype(like.dtype)
        return feed

    def _last(self, outputs: Feed, count: int, *, by_output: bool = False) -> Feed:
        """The newest entries of each cache that a step gave."""
        return {
            cache.present if by_output else cache.name: np.take(outputs[cache.present], range(-count, 0), cache.axis)
            for cache in self._decoder.caches
        }

    def _resized(self, caches: Feed, length: int) -> Feed:
        return {
            cache.name: np.take(caches[cache.name], np.arange(length), cache.axis, mode="wrap")
            for cache in self._decoder.caches
        }


def _hiding(mask: np.ndarray) -> float:
    """What hides a slot. A mask of floats with an axis for the queries is added to the scores."""
    return -1e4 if mask.ndim > 2 and mask.dtype.kind == "f" else 0


def _padded(array: np.ndarray, axis: int, count: int, filler: float) -> np.ndarray:
    return np.pad(array, [(count * (at == axis), 0) for at in range(array.ndim)], constant_values=filler)
