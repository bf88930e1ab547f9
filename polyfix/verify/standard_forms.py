"""Lets a model run on the CPU although it has operators of mmcv, PyTorch or TensorRT, by putting standard ones there.

The rules that lower them for a target give these forms too. So a comparison checks all that is done to a form later,
and the rest of the model. That a form is what the operator's own kernel computes is left to the rules' tests.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from polyfix.authoring import RULES, Rule
from polyfix.facts import NodeView
from polyfix.forms.dialect import Dialect, Limit
from polyfix.forms.form import ANY
from polyfix.forms.operators import missing_operator
from polyfix.ir import cuts, graphs
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.rewrite import schedule
from polyfix.rewrite.recipe import Recipe
from polyfix.verify import steady_noise
from polyfix.verify.own_operators import IMPLEMENTED

NOISE = "noise"
# A runtime has these, and gives dictionaries or strings where the fixed model gives numbers.
_ZIP_MAP, _LABELS = "drop-zip-map", "number-class-labels"
_HELPERS = (*schedule.DECLARATION_PASSES, "inline-function", "raise-opset", "remove-dead-nodes", _LABELS)


@functools.cache
def _rules() -> list[Rule]:
    return [
        r for r in RULES.values() if r.name == _ZIP_MAP or r.function.__module__.startswith("polyfix.rules.foreign")
    ]


@functools.cache
def _has_form(operator: str) -> bool:
    return any(rule.takes(operator) for rule in _rules())


def _needs_form(node: ir.Node, model: ir.Model) -> bool:
    operator = graphs.operator(node)
    return _has_form(operator) and operator not in IMPLEMENTED and node.op_identifier() not in model.functions


def replaced(model: ir.Model) -> tuple[str, ...]:
    """What keeps the model from being run and compared as it is: operators, string labels and `NOISE`."""
    found = {graphs.operator(n) for graph in graphs.all_graphs(model) for n in graph if _needs_form(n, model)}
    has_strings = any(value.dtype is ir.DataType.STRING for value in model.graph.outputs)
    labels = ["string labels"] * (has_strings and "ai.onnx.ml" in model.opset_imports)
    return (*sorted(found), *labels, *[NOISE] * bool(steady_noise.steadied(model)))


def remark(names: Sequence[str]) -> str:
    """The sentences that tell the user how a model with these `replaced` parts was run."""
    forms = ", ".join(name for name in names if name != NOISE)
    noise = " Its random operators gave the same numbers in every run." * (NOISE in names)
    return f" It ran with a standard form in place of {forms}." * bool(forms) + noise


def in_standard_form(path: Path) -> ir.Model:
    """An operator whose rule declines stays, and the runtime then says that it lacks it."""

    def is_foreign(node: NodeView) -> bool:
        return _needs_form(node.node, node.facts.model)

    runtime = Dialect([Limit(missing_operator.name, missing_operator, is_foreign, "", {ANY: True})])
    others = RULES.keys() - {*_HELPERS, *(rule.name for rule in _rules())}
    rewriter = Recipe(path, runtime, Options(disable=others), Progress()).start()
    if replaced(rewriter.work.model) != (NOISE,):
        rewriter.rewrite()
    steady_noise.make_steady(rewriter.work)
    cuts.forget_shapes(rewriter.work.model)
    return rewriter.work.model
