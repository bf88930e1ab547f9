"""All that decides how a model is rewritten, so that the checks can do it over in other ways."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.files import load_model
from polyfix.forms.dialect import Dialect
from polyfix.ir import profile, shorthand
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.rewrite.journal import Journal
from polyfix.rewrite.pictures import Camera
from polyfix.rewrite.rewriter import Rewriter


@dataclass(frozen=True)
class Recipe:
    """With `pictures`, each fix is drawn for the HTML report."""

    source: Path | onnx.ModelProto
    target: Dialect
    options: Options
    progress: Progress
    pictures: bool = False
    score_spreads: Mapping[str, float] = field(default_factory=dict)

    def start(self, model: ir.Model | None = None, fuel: float = math.inf) -> Rewriter:
        """A rewriter on the model, by default a fresh copy, with its declarations repaired. `fuel` caps the fixes."""
        model = load_model(self.source) if model is None else model
        options = shorthand.spelled_out(self.options, model.graph)
        work = Workspace(model, self.target, options, profile.for_run(model, options))
        rewriter = Rewriter(work, self.progress, Journal(fuel, Camera() if self.pictures else None))
        rewriter.score_spreads = self.score_spreads
        rewriter.repair_declarations()
        return rewriter

    def without(self, rules: Set[str]) -> Recipe:
        enable, disable = {*self.options.enable} - rules, {*self.options.disable} | rules
        return replace(self, options=replace(self.options, enable=enable, disable=disable))
