"""`--static-cache`: a decoder whose caches keep their shape, so that one compiled graph serves every step."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from polyfix.authoring import Decline, Grade, Workspace
from polyfix.errors import PolyfixError
from polyfix.facts import Unknown
from polyfix.files import Draft, check_writable
from polyfix.files.inputs import Feed, read_feeds
from polyfix.ir import graphs, shorthand
from polyfix.job import Job
from polyfix.process import orderly_exit, paused_collector
from polyfix.report import Check, Fix, Outcome, Report
from polyfix.report.wording import count
from polyfix.rewrite.recipe import Recipe
from polyfix.rewrite.rewriter import Rewriter
from polyfix.stages import sliding
from polyfix.stages.chain import Part
from polyfix.stages.decoder import Decoder, find_decoder
from polyfix.stages.split import SplitJob
from polyfix.stages.steps import Step, Stepper
from polyfix.verify import checker
from polyfix.verify.comparison import VerificationError
from polyfix.verify.original import Original
from polyfix.verify.runs import Verifier
from polyfix.verify.samples import Sampler

RULE = "static-cache"
_SUMMARY = "Gives each of a decoder's caches one length, as an input and as an output."


class StaticCacheJob(Job):
    def run(self, output: Path) -> Report:
        options, report = self.recipe.options, self.report
        if not isinstance(context := options.static_cache, int) or context < 2:
            raise PolyfixError(f"--static-cache takes a number of tokens from 2 on, and got {context!r}.")
        check_writable(output)
        with orderly_exit(), self._cleanup, contextlib.ExitStack() as first, paused_collector():
            model, _ = self._load(output)
            options = shorthand.spelled_out(options, model.graph)
            if options.profile:
                raise PolyfixError("--static-cache makes all shapes static, so it takes no profile.")
            self.recipe = replace(self.recipe, options=options)
            original = Original(self.recipe, model, self._cleanup)
            first.callback(original.runtime.stop)  # Windows deletes no file that a process has open
            dynamic = self._recipe(input_shapes={}).start(model).work
            if complaint := checker.complaint(model, None):
                raise PolyfixError(f"The original model is broken: onnx.checker says: {complaint}")
            self._progress.step("Making the cache static")
            decoder = find_decoder(dynamic.learn(), context, options.input_shapes)
            static = self._recipe(input_shapes=decoder.shapes).start()
            sampler = Sampler(static.work)
            added = self._slide(static.work, decoder)
            if not (decoder.mask or added[0] or options.verify):
                raise PolyfixError(
                    "--static-cache finds no place for a mask, so only a comparison can tell whether the empty slots "
                    "count. Leave out --no-verify, or export the model with the input attention_mask."
                )
            draft = self._cleanup.enter_context(Draft(static.work.model, original.scratch / "static.onnx"))

            stepper, given = Stepper(decoder, sampler, added), self._given(dynamic)
            feeds, check = given, Check("steps", Outcome.NOT_RUN, "Not compared: --no-verify.")
            if options.verify:
                verifier = Verifier(dynamic, sampler, original.runtime, original.scratch)
                steps = self._compare(
                    stepper, verifier, Part(model, original.file), Part(static.work.model, draft.path), given
                )
                feeds, check = (
                    [*given, *_samples(steps[len(given) :])],
                    _passed(steps[len(given) :], len(given), decoder),
                )
                original.runtime.stop()
            positions = decoder.positions or added[1]
            rest = replace(
                options,
                freeze={},
                input_shapes={},
                data=[stepper.padded(feed) for feed in feeds] or None,
                value_ranges=({positions: (0, decoder.context - 1)} if positions else {})
                | {name: ends for name, ends in options.value_ranges.items() if name not in options.freeze},
            )
            try:
                self.inner(SplitJob if options.split else Job, draft.path, rest).run(output)
            finally:
                _record(report, static, decoder, added, check)
        return report

    def _recipe(self, **options: object) -> Recipe:
        return replace(self.recipe, options=replace(self.recipe.options, data=None, **options), pictures=False)  # type: ignore[arg-type]

    def _given(self, dynamic: Workspace) -> list[Feed]:
        """The user's data is for the original, whose cache may have any length."""
        if (data := self.recipe.options.data) is None:
            return []
        graph = dynamic.model.graph
        frozen = {name: dynamic.facts[graph.initializers[name]].value for name in self.recipe.options.freeze}
        inputs = {value.name or "": value for value in graphs.fed_inputs(graph)}
        if not (feeds := [feed | frozen for feed in read_feeds(data, inputs)]):
            raise PolyfixError("The given data is empty.")
        return feeds

    def _slide(self, work: Workspace, decoder: Decoder) -> tuple[str | None, str | None]:
        """Gives the names of the mask and of the positions, where it had to add them."""
        mask = positions = None
        work.learn()
        try:
            with work.applying(RULE):
                if not (decoder.mask and decoder.positions):
                    twin = sliding.Twin(work.model, self._recipe(input_shapes=decoder.shorter()).start().work.learn())
                    mask = None if decoder.mask else sliding.add_mask(work, decoder, twin)
                    positions = None if decoder.positions else sliding.add_positions(work, decoder, twin)
                sliding.keep_length(work, decoder)
        except (Decline, Unknown) as reason:
            raise PolyfixError(f"--static-cache cannot rewrite this model: {reason}.") from None
        return mask, positions

    def _compare(
        self, stepper: Stepper, verifier: Verifier, original: Part, static: Part, given: Sequence[Feed]
    ) -> list[Step]:
        self._progress.step("Decoding with both caches")
        for feed in given:
            stepper.padded(feed)  # so that data of the wrong shape is named as such
        steps = stepper.decode(verifier, original, given)
        if fault := stepper.compare(verifier, static, steps):
            self.report.checks.append(Check("steps", Outcome.FAILED, f"{fault}."))
            raise VerificationError(
                f"With a static cache, the model does not decode as the original does: {fault}. It may depend on the "
                "cache's length in a way that polyfix does not know. Export it with the inputs attention_mask and "
                "position_ids.\nNothing was written.",
                self.report,
            )
        return steps


def _samples(steps: Sequence[Step]) -> list[Feed]:
    """For the later checks: the last step, whose cache is full, then one from the start and one between."""
    return [steps[at].feed for at in dict.fromkeys([len(steps) - 1, 0, len(steps) // 2])]


def _passed(steps: Sequence[Step], given: int, decoder: Decoder) -> Check:
    lengths = ", ".join(f"{step.past:,}" for step in steps)
    other = "the original with noise in the empty slots" if decoder.is_fixed else "the original with its growing cache"
    detail = f"Equal to {other}, after {lengths} tokens" + f", and in {count(given, 'given step')}" * bool(given)
    return Check("steps", Outcome.PASSED, f"{detail}.")


def _record(
    report: Report, static: Rewriter, decoder: Decoder, added: tuple[str | None, str | None], check: Check
) -> None:
    def fix(name: str, kind: str, detail: str) -> Fix:
        return Fix(RULE, Grade.INTERFACE.value, name, kind, detail)

    static.fill_in(earlier := Report(""))
    first, caches = decoder.caches[0], {cache.name for cache in decoder.caches}
    others = f" So do {count(len(caches) - 1, 'more cache')}." * (len(caches) > 1)
    shape = list(decoder.shapes[first.name])
    fixes = [
        fix(
            first.name,
            "input",
            f"and the output '{first.present}' keep the shape {shape}, with the newest entries last.{others} "
            f"Assumes a text of at most {decoder.context:,} tokens, and a mask that hides the empty slots.",
        )
    ]
    meanings = (f"[1, {decoder.context}]: 0 for each empty slot, then 1", f"[1, {decoder.tokens}]: counted from 0")
    fixes += [fix(name, "input", f"is new, INT64 {text}") for name, text in zip(added, meanings, strict=True) if name]
    report.fixes = [*report.fixes, *fixes, *(each for each in earlier.fixes if each.node not in caches)]
    report.rules |= {**earlier.rules, RULE: _SUMMARY}
    # The inner job took the steps for the user's data.
    report.checks = [check, *(replace(c, detail=_reworded(c.detail)) for c in report.checks)]
    report.ranges = [replace(each, detail=_reworded(each.detail)) for each in report.ranges]


def _reworded(text: str) -> str:
    return text.replace("the given data", "the decode steps' data")
