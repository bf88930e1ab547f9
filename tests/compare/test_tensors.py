import itertools

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

from polyfix import PolyfixError
from polyfix.compare import compare
from polyfix.compare.masks import aligned

X = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("size", [1e-3, 1, 1e4])
def test_the_tolerance_follows_the_precision_at_any_size(size):
    want = X * np.float32(size)
    half, brain = want.astype(np.float16), want.astype(ml_dtypes.bfloat16)
    assert compare(want, half) and compare(want, brain)
    assert not compare(want, half.astype(np.float32))
    assert compare(want, half.astype(np.float32), precision="fp16")
    assert not compare(want, want * 1.1, precision="fp16")
    assert compare(want, want * 1.1, tolerance=0.2)


def test_tiny_outputs_and_mask_constants_excuse_nothing():
    assert not compare(X * 1e-9, np.zeros_like(X))
    for constant in (-1e4, -3.4e38, -np.inf):
        want = changed(X, (..., slice(1, None)), constant)
        assert compare(want, want)
        assert not compare(want, changed(want, (0, 0, 0, 0), X[0, 0, 0, 0] + 0.01))


def test_integers_of_any_width_must_be_equal():
    want = np.array([1, -2, 100_000], np.int64)
    assert compare(want, want.astype(np.int32), precision="fp16")
    assert not compare(want, changed(want, 2, 100_001).astype(np.int32), precision="int8")
    assert not compare(np.int64([2**60]), np.int64([2**60 + 1]))
    assert compare(np.array([True, False]), np.float32([1, 0]))


def test_nan_and_infinity_count_by_position():
    want = np.float32([np.nan, np.inf, -np.inf, 1])
    assert compare(want, want)
    assert "NaN: 1 found, 1 expected, 0 in both" in str(compare(want, want[[3, 1, 2, 0]]))
    assert not compare(want, want[[0, 2, 1, 3]])


def test_the_errors_are_signed_and_the_worst_elements_are_named():
    got = changed(changed(X, (1, 2, 3, 4), X[1, 2, 3, 4] - 3), (0, 1, 0, 2), X[0, 1, 0, 2] + 1)
    found = compare(X, got)
    cosine = np.vdot(X, got) / np.linalg.norm(X) / np.linalg.norm(got)
    wanted = {"min_error": -3, "max_error": 1, "mean_error": -2 / 120, "cosine": cosine}
    assert {name: found.metrics[name] for name in wanted} == pytest.approx(wanted, rel=1e-5)
    assert [line.split(":")[0] for line in found.details[1:]] == ["At [1, 2, 3, 4]", "At [0, 1, 0, 2]"]
    assert found.summary.startswith("2 of 120") and not found.causes


BIG = X * 1e5
with np.errstate(over="ignore"):
    OVERFLOWED = BIG.astype(np.float16)


@pytest.mark.parametrize(
    ("want", "got", "cause"),
    [
        (X, X.transpose(0, 2, 3, 1), "NHWC where NCHW"),
        (X, X.transpose(0, 3, 1, 2), "NCHW where NHWC"),
        (X[:1], X[:1].transpose(0, 2, 3, 1).reshape(1, 3, 4, 5), "NHWC where NCHW"),
        (X[0, 0], X[0, 0].T, "transposed by [1, 0]"),
        (X, X[:, None], "stray size-1 axis. Without it the values agree"),
        (X, X[:, None] + 1, "stray size-1 axis. Without it the values still differ"),
        (X, X.reshape(6, 20), "missing Reshape"),
        (BIG, OVERFLOWED, "FP16 overflow"),
        (BIG, BIG.clip(-65504, 65504), "FP16 overflow"),
        (X, changed(X, 0, np.nan).astype(np.float16), "FP16 overflow inside"),
        (X, np.zeros_like(X), "all-zero"),
        (X, np.full_like(X, 7), "constant output"),
        (X, X / 255, "constant scale of 0.00392157."),
        (X, X - 128, "constant offset of -128."),
        (X, 2 * X + 1, "scale of 2 and an offset of +1."),
        (np.arange(9), np.arange(1, 10), "offset of +1."),
        (X, X[::-1], "another order"),
        (X, X.astype(np.float16).astype(np.float32), "within those of fp16"),
        (np.int64([1, 2**40]), np.int32([1, 2**31 - 1]), "integer overflow"),
    ],
)
def test_a_mismatch_comes_with_its_cause(want, got, cause):
    found = compare(want, got)
    assert not found
    assert len(found.causes) == 1 and cause in found.causes[0]


@pytest.mark.parametrize("got", [X**3, X.transpose(0, 2, 3, 1) ** 3, X[:1], changed(2 * X, (0, 0, 0, 0), 9)])
def test_no_cause_is_made_up(got):
    found = compare(X, got)
    assert not found and not found.causes


def test_scalars_strings_and_empty_tensors():
    samples = [
        np.float32(1),
        np.float32(2),
        np.zeros((0, 3)),
        np.array(["a", "b"], object),
        np.array(["a", "c"], object),
    ]
    samples += [np.complex64([1j, 2]), np.complex64([1j, 3]), np.array([True, False]), np.full(2, np.nan)]
    for (i, want), (j, got) in itertools.product(enumerate(samples), repeat=2):
        assert bool(compare(want, got)) == (i == j)


def test_a_mask_leaves_out_just_the_padding():
    mask = np.array([[1, 1, 0], [1, 0, 0]])
    padded = changed(X, mask == 0, np.nan)
    assert "leaves out 60" in compare(X, padded, mask=mask).summary
    assert compare(X, padded, mask=mask)
    assert "At [1, 0, 2, 3]" in str(compare(X, changed(padded, (1, 0, 2, 3), 9), mask=mask))
    for bad, message in [(mask * 0, "all zero"), (mask.T, "does not fit")]:
        with pytest.raises(PolyfixError, match=message):
            compare(X, X, mask=bad)


@pytest.mark.parametrize(
    ("shape", "declared", "fitted"),
    [
        ((2, 7, 16), None, (2, 7)),
        ((2, 16, 7), None, (2, 1, 7)),
        ((2, 4, 7, 7), None, (2, 1, 7)),
        ((2, 16), None, None),
        ((2, 7), ["B", 7], None),
        ((2, 7, 7, 7), ["B", 7, "T", "T"], (2, 1, 7)),
    ],
)
def test_a_mask_finds_its_axes(shape, declared, fitted):
    mask = aligned(np.ones((2, 7)), shape, ir.Shape(["B", "T"]), declared and ir.Shape(declared))
    assert (None if mask is None else mask.shape) == fitted
