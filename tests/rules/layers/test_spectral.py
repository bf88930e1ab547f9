import numpy as np
import pytest
from dice import TARGETS, Fixed, Static, check, drawn, one_node
from harness import Case, rule_tests

DFT = "(float[B,%d,1] x) => (float[B,K,2] y) { y = DFT<onesided=1>(x) }"
STFT = """(float[B,16,1] x) => (float[B,F,3,2] y) <int64 step = {2}, float[4] window = {0.1, 0.5, 1.0, 0.5}> {
    y = STFT(x, step, window)
}"""
MEL = """(float[B,201] x) => (float[B,40] y)
    <int64 bins = {40}, int64 length = {400}, int64 rate = {16000}, float low = {0}, float high = {8000}> {
    filters = MelWeightMatrix(bins, length, rate, low, high)
    y = MatMul(x, filters)
}"""

CASES = [
    Case("store-mel-weights", MEL, {"target": "qnn-htp"}, opset=17, builds=["top"]),
    Case("dft-by-matmul", DFT % 12, DFT % 8192, opset=17, builds=["top"]),
    Case("stft-by-matmul", STFT, {"target": "trt10.5"}, target="trt10.4", opset=17, builds=["top"]),
]
test_rule = rule_tests(CASES)


def as_complex(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_pairs(z):
    return np.stack([z.real, z.imag], axis=-1).astype(np.float32)


@drawn(15)
def test_dft(dice):
    inverse, onesided, axis, length = *dice.numbers(0, 1, 2), dice.number(1, 2), dice.pick(None, 4, 7)
    x = dice.floats([2, *dice.numbers(2, 9, 2), 1 + inverse if onesided else dice.number(1, 2)])
    z = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided](as_complex(x), length, axis)
    expected = as_pairs(z)[..., : 1 if inverse and onesided else 2]
    inputs = [Static(x, dice.pick(1, 3)), length and Fixed(length), Fixed(axis)]
    model, feed = one_node("DFT", inputs, inverse=inverse, onesided=onesided)
    check("dft-by-matmul", model, feed, target=dice.pick(*TARGETS), expected=[expected])


@drawn(8)
def test_stft(dice):
    length, step, onesided = dice.number(2, 9), dice.number(1, 4), dice.number(0, 1)
    x, window = dice.floats([2, dice.number(9, 30), 1 if onesided else dice.number(1, 2)]), dice.floats(length)
    given = dice.pick(None, Fixed(window), Static(window))
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, axis=1)[:, ::step]
    expected = as_pairs((np.fft.rfft if onesided else np.fft.fft)(frames * window if given else frames))
    model, feed = one_node("STFT", [Static(x, 2), Fixed(step), given, Fixed(length)], onesided=onesided)
    check("stft-by-matmul", model, feed, target=dice.pick("trt8.6", "trt10.3"), expected=[expected])


@pytest.mark.parametrize("dynamic", [1, 2])
def test_a_frame_of_400_samples_keeps_five_digits(dynamic):
    x = np.random.default_rng(0).uniform(-1, 1, (2, 400, 1)).astype(np.float32)
    expected = as_pairs(np.fft.fft(x[..., 0].astype(np.float64)))
    (y,) = check("dft-by-matmul", *one_node("DFT", [Static(x, dynamic)]), expected=[expected])
    np.testing.assert_allclose(y, expected, atol=1e-5 * np.abs(expected).max())
