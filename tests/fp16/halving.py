"""Runs the FP16 conversion in this process, and checks what must hold for every model."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from harness import parse, prepare, rtx_errors, runner

from polyfix.checks.samples import Sampler
from polyfix.checks.verify import Runnable, Verifier
from polyfix.checks.workers import runtime
from polyfix.files import Draft
from polyfix.fp16 import conversion
from polyfix.fp16.rounding import rounded
from polyfix.fp16.trials import Trials
from polyfix.narrowing import review
from polyfix.progress import Progress
from polyfix.values.domain import Domain


class InProcess:
    """The runtime worker without its process, which takes longer to start than a test takes to run."""

    is_running = True

    def call(self, function, *arguments):
        return getattr(runtime, function)(*arguments)


def with_weights(text, opset=18, **scales):
    """The model, with a seeded 8x8 initializer for each name, whose entries are about that large."""
    model, rng = parse(text, opset), np.random.default_rng(0)
    for name, scale in scales.items():
        array = rng.normal(0, scale, (8, 8)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@dataclass
class Halved:
    original: onnx.ModelProto
    model: onnx.ModelProto
    done: conversion.Conversion
    rules: set
    trials: int
    build: object

    @property
    def reasons(self):
        return {kept.node: kept.reason for kept in self.done.kept}

    def count(self, op_type):
        return sum(node.op_type == op_type for node in self.done.model.graph.all_nodes())

    def error(self, feed):
        """The worst relative error of any output, with each FP16 tensor rounded."""
        pairs = zip(runner(self.original)(feed), run_rounded(self.model, feed), strict=True)
        return np.max([np.linalg.norm(got - want) / np.linalg.norm(want) for want, got in pairs])


def run_rounded(proto, feed):
    return runner(ir.to_proto(rounded(ir.from_proto(proto))))(feed)


def _once(proto, options):
    rewriter = prepare(proto, fp16=True, **options)
    work, sampler = rewriter.work, Sampler(rewriter.work)
    domain = Domain(work, sampler, review.expected(work))
    rewriter.rewrite()
    with tempfile.TemporaryDirectory() as folder, Draft(work.model, Path(folder, "model.onnx")) as draft:
        verifier, runnable = Verifier(work, sampler, InProcess()), Runnable.of(work.model, draft.path)
        verifier.run_original(runnable, lambda: runnable)
        trials = Trials(verifier, Path(folder), Progress())
        done = conversion.convert(work, domain, trials, Progress())
    model, feeds = ir.to_proto(done.model), [run.feed for run in verifier.runs]
    rules = {fix.rule for fix in rewriter.journal.fixes}
    return Halved(proto, model, done, rules, trials.count, lambda: rtx_errors(model, work, sampler, feeds)), feeds


def _reasons(result):
    return {kept.reason for kept in result.done.kept if not kept.operator.startswith("Cast")}


def halve(proto, **options):
    """The input `x` holds small numbers, unless the options say otherwise."""
    options.setdefault("value_ranges", {"x": (-1, 1)})
    first, feeds = _once(proto, options)
    onnx.checker.check_model(first.model, full_check=True)
    for ports in ("input", "output"):
        before, after = (getattr(model.graph, ports) for model in (proto, first.model))
        assert [(p.name, p.type.tensor_type.elem_type) for p in before] == [
            (p.name, p.type.tensor_type.elem_type) for p in after
        ]
    runner(first.model)(feeds[0])
    second, _ = _once(first.model, options)
    assert (second.rules, second.done.fix) == (set(), None), (second.rules, second.done.fix)
    assert second.model == first.model
    assert _reasons(second) == _reasons(first)
    return first
