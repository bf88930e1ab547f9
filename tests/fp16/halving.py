"""Runs the FP16 conversion in this process, and checks what must hold for every model."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from harness import parse, rtx_errors, runner

from polyfix.files import Draft, load_model
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Report
from polyfix.rewrite.recipe import Recipe
from polyfix.targets.catalog import choose_target
from polyfix.verify import cpu_worker
from polyfix.verify.fp16.bench import Fp16Bench
from polyfix.verify.fp16.rounding import rounded
from polyfix.verify.original import Original


class InProcess:
    """The runtime worker without its process, which takes longer to start than a test takes to run."""

    is_running = True

    def call(self, function, *arguments):
        return getattr(cpu_worker, function)(*arguments)


def with_weights(text, opset=18, width=8, **scales):
    """The model, with a seeded square initializer for each name, whose entries are about that large."""
    model, rng = parse(text, opset), np.random.default_rng(0)
    for name, scale in scales.items():
        array = rng.normal(0, scale, (width, width)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@dataclass
class Halved:
    original: onnx.ModelProto
    model: onnx.ModelProto
    report: Report
    trials: int
    build: object

    @property
    def reasons(self):
        return {kept.node: kept.reason for kept in self.report.kept_in_fp32}

    @property
    def fix(self):
        return next((fix for fix in self.report.fixes if fix.rule == "convert-to-fp16"), None)

    @property
    def half_ports(self):
        return [fix.node for fix in self.report.fixes if fix.detail == "is now FLOAT16"]

    @property
    def check(self):
        return self.report.checks[-1]

    def count(self, op_type):
        return sum(node.op_type == op_type for node in ir.from_proto(self.model).graph.all_nodes())

    def error(self, feed):
        """The worst relative error of any output, with each FP16 tensor rounded."""
        pairs = zip(runner(self.original)(feed), run_rounded(self.model, feed), strict=True)
        return np.max([np.linalg.norm(got - want) / np.linalg.norm(want) for want, got in pairs])


def run_rounded(proto, feed):
    return runner(ir.to_proto(rounded(ir.from_proto(proto))))(feed)


def once(proto, options):
    options = Options(**{"target": "trt-rtx", **options}, fp16=True)
    recipe = Recipe(proto, choose_target(options.target, no_bool=options.no_bool), options, Progress())
    with contextlib.ExitStack() as cleanup:
        original, rewriter = Original(recipe, model := load_model(proto), cleanup), recipe.start(model)
        original.runtime, work, report = InProcess(), rewriter.work, Report("")
        original.run(work)
        rewriter.rewrite()
        rewriter.fill_in(report)
        draft = cleanup.enter_context(Draft(work.model, original.scratch / "model.onnx"))
        rewriter.run_measured_passes(bench := Fp16Bench(original, work, draft.path, report))
        rewriter.fill_in(report)
        bench.conclude()
    fixed, feeds = ir.to_proto(work.model), [run.feed for run in original.verifier.runs]
    build = functools.partial(rtx_errors, fixed, work, original.sampler, feeds)
    return Halved(proto, fixed, report, bench.examiner.count if bench.examiner else 0, build), feeds


def _reasons(result):
    return {kept.reason for kept in result.report.kept_in_fp32 if not kept.operator.startswith("Cast")}


def halve(proto, **options):
    """The input `x` holds small numbers, unless the options say otherwise."""
    options.setdefault("value_ranges", {"x": (-1, 1)})
    first, feeds = once(proto, options)
    onnx.checker.check_model(first.model, full_check=True)
    before, after = (
        [(port.name, port.type.tensor_type.elem_type) for port in (*model.graph.input, *model.graph.output)]
        for model in (proto, first.model)
    )
    assert after == [(name, onnx.TensorProto.FLOAT16 if name in first.half_ports else kind) for name, kind in before]
    runner(first.model)(feeds[0])
    second, _ = once(first.model, options)
    assert second.report.fixes == [], second.report.fixes
    assert second.model == first.model
    assert _reasons(second) == _reasons(first)
    return first
