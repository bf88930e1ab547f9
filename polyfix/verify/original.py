"""The model as the user gave it, run on the CPU. Every later version is held to its outputs."""

from __future__ import annotations

import contextlib
import functools
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.files import Draft, load_model
from polyfix.files.inputs import Feed
from polyfix.ir import cuts
from polyfix.report import Check, Outcome
from polyfix.rewrite.recipe import Recipe
from polyfix.rewrite.rewriter import Rewriter
from polyfix.verify import checker
from polyfix.verify.child import CPU_WORKER, Child
from polyfix.verify.runs import Runnable, Verifier, size_in_bytes
from polyfix.verify.samples import Sampler
from polyfix.verify.values.domain import Domain
from polyfix.verify.values.kinds import Narrowing, expected


class Original:
    """Made on the model as it was loaded. `cleanup` ends its child process and removes its files."""

    sampler: Sampler
    domain: Domain
    narrowings: list[Narrowing]
    verifier: Verifier | None = None  # stays None if the model cannot be run, or is not to be
    is_yardstick = True  # not once quantizers have moved the fixed model's outputs away from its own

    def __init__(self, recipe: Recipe, model: ir.Model, cleanup: contextlib.ExitStack) -> None:
        self.recipe, self.cleanup, source = recipe, cleanup, recipe.source
        self.runtime = cleanup.enter_context(Child(CPU_WORKER, recipe.options.timeout, recipe.progress))
        if recipe.options.verify:
            if not isinstance(source, Path):
                source = cleanup.enter_context(Draft(load_model(source), self.scratch / "original.onnx")).path
            self._runnable = Runnable.of(model, source)
            if not self._runnable.replaced:
                self.runtime.ahead("load", *self._runnable.load_arguments())

    @property
    def file(self) -> Path:
        return self._runnable.path

    @functools.cached_property
    def scratch(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="polyfix-")))

    @property
    def feeds(self) -> list[Feed]:
        """The inputs that it ran on."""
        return [run.feed for run in self.verifier.runs] if self.verifier else []

    @property
    def data_bytes(self) -> int:
        """Of the inputs and outputs of its largest run."""
        runs = self.verifier.runs if self.verifier else ()
        return max((size_in_bytes([*run.feed.values(), *run.outputs]) for run in runs), default=0)

    def run(self, work: Workspace) -> list[Check]:
        """`work` has the model with its declarations repaired, and with no other fix."""
        source = self.recipe.source
        if complaint := checker.complaint(work.model, source if isinstance(source, Path) else None):
            raise PolyfixError(f"The original model is broken: onnx.checker says: {complaint}")
        self.sampler, self.narrowings = Sampler(work), expected(work)
        checks = (
            self._run(work)
            if work.options.verify
            else [Check("outputs", Outcome.NOT_RUN, "Not compared: --no-verify.")]
        )
        self.domain = Domain(work, self.sampler, self.narrowings)
        return checks

    def _run(self, work: Workspace) -> list[Check]:
        @functools.cache
        def repaired() -> Runnable:
            rewriter, path = self.replay(0, self.cleanup)
            return Runnable.of(rewriter.work.model, path)

        self.recipe.progress.step("Running the original")
        verifier = Verifier(work, self.sampler, self.runtime, self.scratch)
        if work.options.fixed_outputs:  # the original is compared with the same padding behind it
            self._runnable = repaired()
        check = verifier.run_original(self._runnable, repaired)
        if not verifier.runs:
            return [check, Check("outputs", Outcome.NOT_RUN, "Not compared: the original did not run.")]
        self.verifier = verifier
        return [check]

    def replay(self, fixes: int, cleanup: contextlib.ExitStack) -> tuple[Rewriter, Path]:
        """The model after its first fixes, and its file. Its declarations are repaired even for 0."""
        rewriter = replace(self.recipe, pictures=False).start(fuel=fixes or math.inf)
        if fixes:
            rewriter.rewrite()
        cuts.forget_shapes(model := rewriter.work.model)
        return rewriter, cleanup.enter_context(Draft(model, self.scratch / "replay.onnx", self.recipe.progress)).path
