"""Measures how far apart the scores of each masked Softmax lie, which says how deep its mask has to be."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Builder, Workspace
from polyfix.facts import NodeView
from polyfix.files import Draft
from polyfix.forms.score_masks import HUGE, masks
from polyfix.forms.units import is_quantized
from polyfix.ir import cuts
from polyfix.verify.child import ChildError
from polyfix.verify.original import Original
from polyfix.verify.runs import Runnable


def score_spreads(work: Workspace, original: Original) -> dict[str, float]:
    """By the name of each Softmax's result: the widest row of scores that are not masked, or how far below 0 one is.

    A row that is masked in full so gives a huge number. Empty where no run can tell.
    """
    verifier = original.verifier
    if not (work.target.needs_whole_units and verifier and work.has_known_floats) or is_quantized(work.facts):
        return {}
    if not (names := [*dict.fromkeys(n.outputs[0].name or "" for m in masks(work.facts) for n in m.softmaxes)]):
        return {}
    original.recipe.progress.step("Measuring the scores of attention")
    probe = Workspace(work.model.clone(), work.target, work.options)
    cuts.forget_shapes(probe.model)
    results = cuts.computed(probe.model)
    for softmax in filter(None, (results[name].producer() for name in names)):
        op, view = Builder(probe), NodeView(softmax, probe.facts)
        scores, axis = op.tensor(softmax.inputs[0]), view.attr("axis")
        if view.since < 13:
            scores, axis = op.Flatten(scores, axis=axis), 1
        top = op.ReduceMax(scores, axes=[axis])
        widths = op.Max(top - op.Where(scores > -HUGE / 2, scores, top), -top)
        widest = op.ReduceMax(op.Where(top > -HUGE / 2, widths, HUGE), keepdims=0)
        probe.insert_before(softmax, op.nodes)
        cuts.expose(probe.model, [widest.value])
    feeds = [run.feed for run in verifier.runs]
    if work.options.data is None:  # made-up masks pad at the end; padding at the start can mask a causal row in full
        feeds += [{k: np.flip(v, -1).copy() if "mask" in k.lower() and v.ndim else v for k, v in feeds[0].items()}]
    try:
        with Draft(probe.model, original.scratch / "scores.onnx") as draft:
            runnable = Runnable.of(probe.model, draft.path)
            runs = [verifier.run(runnable, verifier.runtime, feed)[-len(names) :] for feed in feeds]
    except ChildError:
        return {}
    return dict(zip(names, np.nan_to_num(np.max(runs, axis=0), nan=HUGE).tolist(), strict=True))
