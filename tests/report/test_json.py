"""The JSON report, and the statistics in it."""

import json
from pathlib import Path

import numpy as np
import pytest
from command import FAST, sanitize, saved

from polyfix.authoring import RULES
from polyfix.report import Blocker, Check, Fix, Outcome, Report
from polyfix.report.record import Diagnosis, OutputError, Overview, Port, Problem, Reproducer
from polyfix.report.saving import VERSION, ReportFiles
from polyfix.report.tally import Tally

MISH = "(float[B,4] x) => (float[B,4] y, float[B,4] z) { [act] y = Mish(x) z = Neg(x) }"
WRONG_RULE = """
import polyfix
@polyfix.rule("Mish", order=-1000, opt_in=True)
def mish_is_relu(op, x):
    return op.Relu(x)
"""


def full_report():
    blocker = Blocker("limit", "cause", "node", "Op", "detail", "advice", ("rule: reason",), False, "net.py:1")
    check = Check("compiler", Outcome.FAILED, "detail")
    overview = Overview(
        "pytorch", 10, {"": 18}, "note", [Port("x", "float[B]", ("B",))], [Port("y", "bool[]")], {"Op": 1}
    )
    reproducer = Reproducer("m.reproducer.onnx", [("Op", "node")], {"x": [[1], [2], [3]]}, "error", 9, True)
    return Report(
        target="TensorRT 8.6",
        model="m.onnx",
        fixes=[Fix("rule", "exact", "node", "Op", "detail", True)],
        blockers=[blocker],
        checks=[check],
        outputs=[OutputError("y", 4, 2, 1, 0.5, 0.25, 2.0, ((-1, 1),))],
        rules={"rule": "summary"},
        diagnosis=Diagnosis(overview, check, [Problem(blocker, True, ("rule",))], reproducer),
    )


def holds(document, stored):
    """Keys may be added within a version. None may go or change."""
    if isinstance(stored, dict):
        return all(key in document and holds(document[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(document) == len(stored) and all(map(holds, document, stored))
    return document == stored


def test_the_format_is_that_of_its_version(tmp_path):
    ReportFiles(tmp_path / "r.json").save(full_report())
    stored = json.loads(Path(__file__).with_name(f"version-{VERSION}.json").read_text())
    assert holds(json.loads((tmp_path / "r.json").read_text()), stored)


def test_a_run_is_recorded(tmp_path):
    model, path = saved(MISH, tmp_path / "m.onnx"), tmp_path / "r.json"
    assert sanitize(model, tmp_path / "o.onnx", "--target=trt8.6", "--report", path).status == 0
    report = json.loads(path.read_text())
    assert (report["status"], report["model"]) == ("ok", str(model))
    assert ("decompose-mish", "act") in [(fix["rule"], fix["node"]) for fix in report["fixes"]]
    y, z = report["outputs"]
    assert y["max_error"] < 1e-6 < y["max_value"]
    assert z["equal"] == z["values"] > 0


def test_a_failed_verification_is_recorded(tmp_path):
    (script := tmp_path / "wrong.py").write_text(WRONG_RULE)
    flags = "--load", script, "--enable=mish-is-relu", "--report", tmp_path / "r.json", "--report", tmp_path / "r.html"
    try:
        done = sanitize(saved(MISH, tmp_path / "m.onnx"), tmp_path / "o.onnx", "--check=none", *flags)
    finally:
        RULES.pop("mish-is-relu")
    assert (done.status, (tmp_path / "o.onnx").exists()) == (1, False)
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["status"] == "failed"
    assert "mish-is-relu" in report["error"]
    assert [output["max_error"] > 0.01 for output in report["outputs"]] == [True, False]
    assert "No model was written" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("name", "said"), [("r.txt", ".json or .html"), ("absent/r.json", "does not exist"), ("o.json", "model's file")]
)
def test_a_bad_name_fails_before_the_work(name, said, tmp_path):
    done = sanitize(saved(MISH, tmp_path / "m.onnx"), tmp_path / "o.json", "--report", tmp_path / name, *FAST)
    assert (done.status, said in done.text) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def tally(*pairs):
    found = Tally("y")
    for pair in pairs:
        found.add(*pair)
    return found.result()


def test_distances_are_counted_by_decade_over_all_runs():
    first = np.array([1, np.nan, np.inf, np.nan, -8]), np.array([1.5, np.nan, np.inf, 0, -8])
    second = [np.zeros(2)], [np.array([0.25, 30])]
    assert tally(first, second) == OutputError("y", 7, 3, 1, 30, pytest.approx(30.75 / 6), 8, ((-1, 2), (1, 1)))


def test_what_has_no_distance_is_unmatched_and_large_integers_differ():
    assert tally((np.zeros(3), np.zeros(2))).unmatched == 3
    assert tally((np.array(["a", "b"]), np.array(["a", "c"]))).unmatched == 1
    assert tally((np.array([2**60]), np.array([2**60 + 1]))).max_error == 1
    assert tally((np.array([1e308]), np.array([-1e308]))).unmatched == 1
