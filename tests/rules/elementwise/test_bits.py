import ml_dtypes
import numpy as np
import pytest
from dice import INTEGERS, Fixed, check, declined, drawn, one_node
from harness import Case, frozen, rewrite, rule_tests, runner
from models.htp import htp

MASK = "(int32[N] x) => (int32[N] y) <int32 mask = {%d}> { y = BitwiseAnd(x, mask) }"
SIGNED = {"value_ranges": {"": (-1000, 1000)}}

CASES = [
    Case(
        "bitwise-not-by-subtraction",
        "(int32[N] x) => (int32[N] y) { y = BitwiseNot(x) }",
        frozen(x=[1, -2]),
        builds=["top"],
    ),
    Case("low-bits-by-mod", MASK % 15, MASK % 14, options=SIGNED, builds=["top"]),
    Case("bitwise-by-table", MASK % 14, MASK % 15, options=SIGNED, builds=["top"]),
    Case(
        "shift-by-arithmetic",
        """(int64[N] x) => (int64[N] y) <uint64 by = {3}> {
            u = Cast<to=13>(x)
            s = BitShift<direction="RIGHT">(u, by)
            y = Cast<to=7>(s)
        }""",
        {"options": SIGNED | {"freeze": {"x": [9, -20]}}},
        options=SIGNED,
        builds=["top"],
    ),
    Case(
        "bit-cast-by-arithmetic",
        "(float[N] x) => (int32[N] y) { y = BitCast<to=6>(x) }",
        frozen(x=[1.5, -2]),
        opset=26,
        builds=["top"],
    ),
    htp(
        "booleans-by-logic", "(bool[9] c, bool[9] a, bool[9] b) => (bool[9] y) { w = Where(c, a, b)  y = Equal(w, a) }"
    ),
]
test_rule = rule_tests(CASES)


def whole_range(dice, shape, dtype):
    ends = np.iinfo(dtype)
    x = dice.integers(shape, ends.min, ends.max, dtype)
    x.flat[:2] = np.array([ends.min, ends.max], dtype)
    return x


@drawn(16)
def test_bitwise(dice):
    dtype = dice.pick(*INTEGERS)
    a, b = whole_range(dice, (3, 4), dtype), whole_range(dice, dice.pick((4,), (2, 3, 1), (2, 3, 4)), dtype)
    operator, result = dice.pick(("BitwiseAnd", a & b), ("BitwiseOr", a | b), ("BitwiseXor", a ^ b))
    check("bitwise-by-table", *one_node(operator, [a, dice.pick(b, Fixed(b))]), expected=[result])
    check("bitwise-not-by-subtraction", *one_node("BitwiseNot", [a]), expected=[~a])


@drawn(16)
def test_shift(dice):
    dtype, direction = np.dtype(dice.pick(*INTEGERS)), dice.pick("LEFT", "RIGHT")
    x, by = whole_range(dice, (6, 1), dtype), np.arange(dtype.itemsize * 8 + 3).astype(dtype)
    model, feed = one_node("BitShift", [x, dice.pick(by, Fixed(by))], opset=28, direction=direction)
    check("shift-by-arithmetic", model, feed, expected=[x << by if direction == "LEFT" else x >> by])


@pytest.mark.parametrize(("floats", "integers", "codes"), [("float16", "int16", (10, 5)), ("float32", "int32", (1, 6))])
def test_bit_cast_of_every_exponent_and_sign(floats, integers, codes):
    ends = np.iinfo(integers)
    edges = np.arange(ends.min, ends.max, 2 ** ml_dtypes.finfo(floats).nmant)
    bits = (edges[:, None] + [-1, 0, 1, 345]).astype(integers)
    numbers = bits.view(floats)
    (made,) = runner(rewrite(one_node("BitCast", [bits], opset=26, to=codes[0])[0]).model)({"x0": bits})
    (read,) = runner(rewrite(one_node("BitCast", [numbers], opset=26, to=codes[1])[0]).model)({"x0": numbers})
    is_nan = np.isnan(numbers)
    assert np.array_equal(np.isnan(made), is_nan)
    assert np.array_equal(made.view(integers)[~is_nan], bits[~is_nan])
    assert np.array_equal(read[~is_nan], bits[~is_nan])
    assert np.isnan(read.astype(integers).view(floats)[is_nan]).all()


def test_bit_cast_of_double_is_declined():
    assert "from DOUBLE to INT64" in declined(one_node("BitCast", [np.zeros(2)], opset=26, to=7)[0])


def test_int64_needs_no_constant_that_tensorrt_8_would_clamp():
    a, b = np.array([-5, 2**30, 77]), np.array([2**31 - 1, -1, -3])
    check("bitwise-by-table", *one_node("BitwiseXor", [a, b]), target="trt8.6", exact=True)
