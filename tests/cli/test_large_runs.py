"""Runs whose data is too large to keep in memory, and the compiler's head start."""

import sys
import tempfile

import numpy as np
import pytest
from command import saved, shell

from polyfix import spill
from polyfix.errors import PolyfixError
from polyfix.progress import Progress
from polyfix.verify.child import CPU_WORKER, Child
from polyfix.verify.sameness import difference

OWN_PEAK = """
import re, sys
from polygraphy.tools._main import main
status = main(sys.argv[1:])
print(status, re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_polyfix_keeps_no_large_run_in_its_own_memory(tmp_path):
    saved("(float[N] x) => (float[N] y) { y = Mish(x) }", tmp_path / "m.onnx")
    (tmp_path / "peak.py").write_text(OWN_PEAK)
    done = shell(
        "python peak.py surgeon polyfix-sanitize m.onnx -o o.onnx --target trt8.6 --dim N=1:9:25000000", tmp_path
    )
    status, kilobytes = done.stdout.split()[-2:]
    assert status == "0" and "Equal in 3 runs" in done.stdout
    assert int(kilobytes) < 170_000  # the input and each output have 100 MB


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_one_wrong_value_is_found_in_any_piece(dtype):
    want = np.arange(5 * spill.PIECE, dtype=dtype).reshape(5, -1) % 100
    got = np.frombuffer(spill.spilled([want]), dtype).reshape(want.shape)
    assert difference(want, got) is None
    got[3, 7] += 1
    got[4, -1] += 1
    assert difference(want, got) == f"2 of {want.size:,} values differ; at [3, 7] it is 40 in place of 39"


def test_arrays_of_any_size_and_order_cross_to_a_child_and_back(tmp_path):
    text = "(float[A,B] x, int8[C] k) => (float[A,B] y, int8[C] l) { y = Identity(x) l = Identity(k) }"
    with Child(CPU_WORKER, 60, Progress()) as child:
        child.call("load", str(saved(text, tmp_path / "m.onnx")), "ONNX Runtime")
        for rows in (0, 3, 20_001, 1_500_001):
            feed = {"k": np.arange(rows).astype(np.int8), "x": np.arange(rows * 3, dtype="f").reshape(3, rows).T}
            y, k = child.call("run", feed)
            assert np.array_equal(y, feed["x"]) and np.array_equal(k, feed["k"]) and y.flags.aligned


def test_a_call_that_was_begun_answers_only_the_same_call():
    with Child("math", 60, Progress()) as child:
        child.ahead("sqrt", 4)
        child.ahead("sqrt", 9)
        assert [child.call("sqrt", 4), child.call("sqrt", 16), child.call("sqrt", 9)] == [2, 4, 3]


def test_a_reply_that_finds_no_file_is_an_error_and_no_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with Child("numpy", 60, Progress()) as child, pytest.raises(PolyfixError, match="Cannot keep the data"):
        child.call("zeros", spill.LARGE_BYTES, "int8")
