"""What the summary says, and in which order."""

import shlex

import pytest
from command import FAST, polygraphy, sanitize, saved, shell

from polyfix.report import Blocker, Check, Fix, Outcome, Report
from polyfix.report.page import page
from polyfix.report.terminal import summary

MISH = "(float[B,4] x) => (float[B,4] y) { y = Mish(x) }"
COMPARED = "Equal in 2 runs on made-up data: x:[1,4]; x:[2,4]. Only shapes were compared for the random outputs ['r']."


@pytest.fixture
def report():
    fixes = [Fix("fold-constants", "exact", f"c{i}", "Shape", tidying=True) for i in range(40)]
    fixes += [Fix("decompose-mish", "exact", f"act{i}", "Mish") for i in range(3)]
    fixes += [
        Fix("freeze-input", "changes the interface", "sr", "input", "is now 16000"),
        Fix("inline-if", "exact within the profile", "branch", "If", on_profile=True),
        Fix("by-matmul", "within rounding", "dft", "DFT", "Assumes finite values. Relative error at most 0.001."),
        Fix("in-float", "exact", "q", "QuantizeLinear", "No INT8 kernel.", cost="No INT8 kernel."),
        Fix("explicit-pads", "exact", "pool", "MaxPool", was_misread=True),
    ]
    checks = [
        Check("checker", Outcome.PASSED, "The original and the fixed model."),
        Check("original", Outcome.PASSED, "In ONNX Runtime. It fails on x:[9,4]."),
        Check("outputs", Outcome.PASSED, COMPARED),
        Check("compiler", Outcome.NOT_RUN, "Not confirmed: --check none."),
    ]
    return Report("TensorRT 8.6", fixes=fixes, checks=checks, next_command="build it")


def test_what_matters_comes_first_and_no_reservation_is_lost(report):
    assert summary(report).splitlines() == [
        "Fixed: no blocker left. Not confirmed by the compiler.",
        "The interface changed:",
        "  input 'sr' is now 16000",
        "It may run slower:",
        "  No INT8 kernel (in-float x1)",
        "It assumes:",
        "  that the inputs stay within the profile (inline-if x1)",
        "  finite values (by-matmul x1)",
        "The original can build without an error and compute WRONG results at:",
        "  MaxPool 'pool' (fixed by explicit-pads)",
        "Fixes (-v lists each):",
        "  decompose-mish x3 (exact): Mish",
        "  freeze-input x1 (changes the interface): input 'sr'",
        "  inline-if x1 (exact within the profile): If 'branch'",
        "  by-matmul x1 (within rounding): DFT 'dft'",
        "  in-float x1 (exact): QuantizeLinear 'q'",
        "  explicit-pads x1 (exact): MaxPool 'pool'",
        "  Tidying: fold-constants x40",
        "Checks:",
        "  Compiler: NOT RUN. Not confirmed: --check none.",
        "  Original runs: passed. In ONNX Runtime. It fails on x:[9,4].",
        "  Outputs: passed. Equal in 2 runs on made-up data. Only shapes were compared for the random outputs ['r'].",
        "Next: build it",
    ]


def test_verbose_lists_every_fix_and_check(report):
    text = summary(report, verbose=True)
    assert all(f"'{fix.node}'" in text for fix in report.fixes)
    assert all(check.detail in text for check in report.checks)


def test_blockers_come_before_the_fixes(report):
    report.blockers = [Blocker("limit", "The cause.", "odd", "Warp", advice="The way forward.")]
    text = summary(report)
    assert text.startswith("Not ready: 1 blocker left.\n")
    places = [text.index(said) for said in ("The cause.", "Warp 'odd'", "The way forward.", "decompose-mish")]
    assert places == sorted(places)


def test_the_page_has_the_tidying_folded_and_last(report):
    before, _, tidying = page(report).partition("Tidying: 40 changes")
    assert "is now 16000" in before and "decompose-mish" in before and "fold-constants" not in before
    assert "fold-constants" in tidying and '"card" open' not in tidying


@pytest.mark.parametrize("target", ["trt-rtx", "qnn-htp"])
def test_the_next_command_runs_whatever_the_names(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shapes = ("--override-input-shapes" if target == "qnn-htp" else "--trt-max-shapes", "x:[2,4]")
    shapes += ("--trt-min-shapes", "x:[1,4]") * (target == "trt-rtx")
    done = sanitize(saved(MISH, "m.onnx"), "./-it's $(here).onnx", "--target", target, *shapes, *FAST)
    assert done.text.count("Target:") == 1
    command = done.text.split("Next: ")[1].splitlines()[0]
    assert "./-it's $(here).onnx" in shlex.split(command)
    ran = shell(command, tmp_path)
    assert ran.returncode == 0, ran.stdout


def test_no_next_command_names_a_model_that_is_blocked_or_gone(tmp_path):
    model = saved(MISH, tmp_path / "m.onnx")
    off = ("--disable", "decompose-mish", "--disable", "expand-function")
    blocked = sanitize(model, tmp_path / "o.onnx", "--target", "trt8.6", *off, *FAST)
    assert blocked.status == 3 and "Next:" not in blocked.text
    polygraphy("check", "polyfix", model, "--target", "trt8.6", "--report", tmp_path / "r.json", *FAST)
    assert '"next_command": ""' in (tmp_path / "r.json").read_text()


def test_convert_renames_the_flags_of_polyfix_and_not_those_of_the_next_command(tmp_path):
    flags = ("--polyfix", "--polyfix-target", "trt8.6", "--polyfix-fp16", "--polyfix-no-verify")
    half = "(float16[2] x) => (float16[2] y) { y = Relu(x) }"
    done = polygraphy("convert", saved(half, tmp_path / "m.onnx"), "-o", tmp_path / "o.onnx", *flags)
    before, command = done.text.split("Next: ")
    assert "--polyfix-no-verify" in before and " --fp16 " in command
