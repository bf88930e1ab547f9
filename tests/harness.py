"""One harness for all rules. A test module lists `CASES` and ends with `test_rule = rule_tests(CASES)`."""

import atexit
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import near_misses
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
import scopes
from onnx.reference import ReferenceEvaluator

from polyfix.authoring import RULES, Workspace
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.rewrite.recipe import Recipe
from polyfix.targets.catalog import choose_target
from polyfix.targets.qnn.accuracy import MAX_ERROR
from polyfix.targets.qnn.check import HTP_WORKER, as_half
from polyfix.targets.tensorrt.engine import describe
from polyfix.targets.tensorrt.libraries import TENSORRT_WORKER
from polyfix.targets.tensorrt.plugins import Plugin, Registry
from polyfix.verify import checker, compiler
from polyfix.verify.child import Child, ChildCrash, ChildError
from polyfix.verify.runs import Runnable
from polyfix.verify.sameness import Bound, agreement, difference
from polyfix.verify.samples import Sampler


@dataclass(frozen=True)
class Case:
    """`text` is a graph in ONNX's text format without its name: `(float[B] x) => (float[B] y) { y = Relu(x) }`.

    near_miss: another text, changes to these fields, or a function from the case to either. The rule must not fire on
        it. It keeps the rule's operator and differs in one thing: see near_misses.py.
    options: further arguments of `polyfix.fix`; `value_ranges` and `data` shape the test's inputs too.
    builds: the scopes in which TensorRT-RTX must build the result; for qnn-htp, in which the simulator must run it.
    reference: take the expected outputs from onnx.reference, where ONNX Runtime is wrong.
    """

    rule: str
    text: str
    near_miss: str | Mapping | Callable
    id: str = ""
    target: str = "trt-rtx"
    opset: int = 18
    options: Mapping = field(default_factory=dict)
    scopes: Sequence[str] = tuple(scopes.WRAPPERS)
    builds: Sequence[str] = ("top", "if", "loop", "function")
    reference: bool = False

    def missed(self):
        miss = self.near_miss(self) if callable(self.near_miss) else self.near_miss
        return dataclasses.replace(self, **{"text": miss} if isinstance(miss, str) else miss)


def fixed_in(later, target, rule, text, **fields):
    """A case for an older `target`, whose near miss is a `later` one that takes the node."""
    return Case(rule, text, {"target": later}, target=target, **{"opset": 17, "builds": ["top"], **fields})


def frozen(**values):
    """The near miss of a rule that takes every node of an operator that no target has: the node is folded instead."""
    return {"options": {"freeze": values}}


def own_definition(function, **fields):
    """The near miss of a rule that takes every node of a com.microsoft operator: the model defines it as a function."""

    def near_miss(case):
        imports = f'opset_import: ["": {case.opset}, "com.microsoft": 1]'
        text = f'<ir_version: 10, {imports}> main {case.text} <domain: "com.microsoft", {imports}> {function}'
        return {"text": text, **fields}

    return near_miss


def with_plugin(name):
    """Another near miss of such a rule: a plugin of the operator's name is loaded."""
    return lambda case: {"options": {**case.options, "loaded": [Plugin(name)]}}


def parse(text, opset=18):
    if "opset_import" in text:
        return onnx.parser.parse_model(text)
    contrib = ', "com.microsoft": 1' if "com.microsoft." in text else ""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{contrib}]> main {text}')


def prepare(proto, target="trt-rtx", loaded=(), **options):
    options = Options(target=target, **options)
    chosen = choose_target(target, no_bool=options.no_bool)
    if loaded and chosen.plugins.exist:
        chosen.plugins = Registry(chosen, loaded)
    return Recipe(proto, chosen, options, Progress()).start()


@dataclass
class Rewritten:
    model: onnx.ModelProto
    fixes: list
    blockers: list
    work: Workspace

    @property
    def rules(self):
        return {fix.rule for fix in self.fixes}

    @property
    def operators(self):
        return [node.op_type for node in self.work.model.graph.all_nodes()]


def rewrite(proto, target="trt-rtx", **options):
    """The engine alone, in this process, with no check."""
    rewriter = prepare(proto, target, **options)
    rewriter.rewrite()
    return Rewritten(ir.to_proto(rewriter.work.model), rewriter.journal.fixes, rewriter.blockers(), rewriter.work)


def runner(proto, reference=False):
    """A function from a feed to the outputs: ONNX Runtime, or the reference where that cannot load the model."""
    ports = Runnable.of(ir.from_proto(proto), Path())
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = None if reference else ort.InferenceSession(proto.SerializeToString(), options)
    except (ort.capi.onnxruntime_pybind11_state.NotImplemented, ort.capi.onnxruntime_pybind11_state.Fail) as error:
        if "Type Error" in str(error) or "InferenceError" in str(error):
            raise
        session = None
    session = session or ReferenceEvaluator(proto)
    sequences = {port.name for port in proto.graph.input if port.type.HasField("sequence_type")}

    def run(feed):
        """A sequence for which the sampler has drawn one tensor gets two such elements."""
        lists = {name: [feed[name]] * 2 for name in sequences if isinstance(feed[name], np.ndarray)}
        return session.run(None, ports.adapt(feed) | lists)

    return run


def assert_same_outputs(original, fixed, feeds, tolerance=0, reference=False):
    before, after = runner(original, reference), runner(fixed)
    for feed in feeds:
        for want, got in zip(before(feed), after(feed), strict=True):
            assert difference(want, got, tolerance) is None, difference(want, got, tolerance)


def sample_feeds(work):
    """At the profile's three points, or at three sizes including 1."""
    sampler = Sampler(work)
    return sampler, sampler.given or [sampler.draw(plan) for plan in sampler.plans()[:3]]


@functools.cache
def _rtx():
    child = Child(TENSORRT_WORKER, 120, Progress())
    atexit.register(child.stop)
    return child


def rtx_errors(proto, work, sampler, feeds):
    """What the real TensorRT-RTX says against the model; empty if it builds an engine."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder, "model.onnx"))
        try:
            return _rtx().call(
                "compile_model", "tensorrt_rtx", str(path), compiler.build_profiles(work, sampler, feeds)
            )
        except ChildCrash as crash:
            return [crash]


def rtx_engine(proto, **options):
    """What is in the engine that the real TensorRT-RTX builds."""
    work = prepare(proto, **options).work
    assert not (errors := rtx_errors(proto, work, *sample_feeds(work))), errors
    return describe(_rtx().call("build_log"), work.model)[0]


@functools.cache
def _htp():
    child = Child(HTP_WORKER, 120, Progress())
    atexit.register(child.stop)
    return child


def htp_errors(proto, original, feeds):
    """What the real HTP simulator refuses in the model, or computes otherwise than the original does on the CPU."""
    if not choose_target("qnn-htp").is_installed:
        pytest.skip("onnxruntime-qnn has no wheel for this Python")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder, "model.onnx"))
        ports, expected = Runnable.of(ir.from_proto(proto), path), runner(original)
        try:
            if refusals := _htp().call("compile_model", str(path)):
                return refusals
            pairs = [(expected(feed), _htp().call("run", ports.adapt(feed))) for feed in map(as_half, feeds)]
        except ChildError as error:
            return [error]
    bound = Bound(half=MAX_ERROR)
    return [fault for pair in pairs for both in zip(*pair, strict=True) if (fault := agreement(*both, bound).fault)]


def _run(case, scope):
    original = scopes.WRAPPERS[scope](parse(case.text, case.opset))
    options = dict(case.options)
    if scope == "if" and "data" in options:
        options["data"] = [{**feed, scopes.SWITCH: np.array(bool(i % 2))} for i, feed in enumerate(options["data"])]
    start = prepare(original, case.target, **options).work
    sampler, feeds = sample_feeds(start)
    result = rewrite(original, case.target, **options)
    tolerance = max((RULES[name].tolerance for name in result.rules), default=0)
    assert_same_outputs(original, result.model, feeds, tolerance, case.reference)
    again = rewrite(result.model, case.target, **{k: v for k, v in options.items() if k != "freeze"})
    assert again.fixes == []
    assert again.model == result.model
    return original, start, sampler, feeds, result


def check_case(case, scope):
    original, start, sampler, feeds, result = _run(case, scope)
    assert case.rule in result.rules, result.blockers
    assert result.blockers == []
    onnx.checker.check_model(result.model)
    if case.target == "qnn-htp":
        if scope in case.builds:
            assert htp_errors(result.model, original, feeds) == []
        if scope == "top" and not case.options.get("no_bool"):
            assert htp_errors(original, original, feeds), "The HTP runs the original, so the limit is wrong"
        return
    if scope in case.builds:
        assert rtx_errors(result.model, result.work, sampler, feeds) == []
    limits = [limit for limit in start.target.limits if limit.form in RULES[case.rule].cures]
    is_refused = limits and not case.options.get("no_bool") and not any(limit.misread for limit in limits)
    if scope == "top" and case.target == "trt-rtx" and is_refused:
        assert rtx_errors(original, start, sampler, feeds), "TensorRT-RTX builds the original, so the limit is wrong"


def near_miss_complaint(case):
    miss = case.missed()
    return near_misses.complaint(
        RULES[case.rule], case, parse(case.text, case.opset), miss, parse(miss.text, miss.opset)
    )


def check_near_miss(case, scope):
    if complaint := near_miss_complaint(case):
        pytest.fail(f"The near miss of {case.rule} is not one: {complaint}. See tests/near_misses.py.", pytrace=False)
    result = _run(case.missed(), scope)[-1]
    assert case.rule not in result.rules
    assert checker.complaint(result.work.model, None) is None


def rule_tests(cases):
    """Each case and its near miss, in each scope: values, idempotence and TensorRT-RTX's verdict."""
    rows = [
        pytest.param(case, scope, id="-".join(filter(None, (case.rule, case.id, scope))))
        for case in cases
        for scope in case.scopes
    ]

    @pytest.mark.parametrize(("case", "scope"), rows)
    def test_rule(case, scope):
        check_case(case, scope)
        check_near_miss(case, scope)

    return test_rule
