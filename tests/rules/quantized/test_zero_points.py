import numpy as np
import pytest
from dice import TARGETS, Dice, check_unbounded, drawn
from harness import parse, rewrite, rule_tests, runner
from models.quantized import assembled, case

import polyfix
from polyfix.rules.quantized import zero_points
from polyfix.verify import quantizers

ROUND_TRIP = "q = QuantizeLinear(x, s, u) d = DequantizeLinear(q, s, u)"
PRODUCT = f"{ROUND_TRIP} v = DequantizeLinear(w, s, z) y = MatMul(d, v)"

CASES = [
    case("centre-codes", PRODUCT, miss=("MatMul", "Sub"), ports="(float[2,2] x) => (float[2,2] y)"),
    case("fold-zero-points", PRODUCT, miss=("u = {113}", "u = {128}")),
    case(
        "fold-zero-points",
        f"{ROUND_TRIP} v = DequantizeLinear(kernel, s, z) y = Conv<pads=[0,1,0,0]>(d, v)",
        "(float[B,1,H,3] x) => (float[B,1,H,3] y)",
        id="padded",
        miss=("u = {113}", "u = {128}"),
    ),
]
test_rule = rule_tests(CASES)


def operand(dice, name, shape, *, is_stored, axis=None):
    """The nodes and constants that give `name` from 8 bits: from stored codes, or from the floats `name`_float."""
    dtype, sizes = dice.pick(np.int8, np.uint8), () if axis is None else (shape[axis],)
    zero = dice.codes(dtype, sizes) if not is_stored or dice.flip() else np.zeros(sizes, np.int8)
    zero = zero if is_stored else zero | 1
    constants = {f"{name}_scale": dice.scales(sizes), f"{name}_zero": zero}
    settings, parameters = "" if axis is None else f"<axis={axis}>", f"{name}_scale, {name}_zero"
    nodes = f"{name} = DequantizeLinear{settings}({name}_codes, {parameters}) "
    if is_stored and dice.number(0, 3):
        return nodes, constants | {f"{name}_codes": dice.codes(zero.dtype, shape)}
    constants |= {f"{name}_float": dice.floats(shape)} if is_stored else {}
    return f"{name}_codes = QuantizeLinear{settings}({name}_float, {parameters}) {nodes}", constants


def check_folded(dice, model, feed):
    result = check_unbounded("fold-zero-points", model, feed, target=dice.pick(*TARGETS))
    for node in result.work.model.graph:
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            assert {zero_points.unmoved(value).op_type for value in node.inputs[:2]} == {"DequantizeLinear"}


@drawn(20)
def test_convolutions(dice):
    axes, group, filters = dice.number(1, 2), dice.number(1, 3), dice.number(1, 2)
    shape = [filters * group, 3, *dice.numbers(1, 3, axes)]
    x, a = operand(dice, "x", (), is_stored=False)
    w, b = operand(dice, "w", shape, is_stored=True, axis=dice.pick(None, 0))
    padding = dice.pick(
        f"pads={dice.numbers(0, 2, 2 * axes)}, dilations={dice.numbers(1, 2, axes)}",
        f'auto_pad="{dice.pick("VALID", "SAME_UPPER", "SAME_LOWER")}"',
    )
    layer = f"y = Conv<group={group}, strides={dice.numbers(1, 2, axes)}, {padding}>(x, w{', bias' * dice.flip()})"
    text = f"(float[B,{3 * group},H{',7' * (axes - 1)}] x_float) => (float[?,?{',?' * axes}] y) {{ {x} {w} {layer} }}"
    model = assembled(text, a | b | {"bias": dice.floats(shape[:1])})
    check_folded(dice, model, {"x_float": dice.floats([2, 3 * group, *[7] * axes])})


@drawn(20)
def test_products(dice):
    kind, flips = dice.pick("Gemm", "MatMul", "attention"), (dice.number(0, 1), dice.number(0, 1))
    x, a = operand(dice, "x", (), is_stored=False)
    if kind == "attention":
        w, b = operand(dice, "w", (), is_stored=False)
        ports, layer = "(float[B,3,K] x_float, float[B,4,K] w_float)", "t = Transpose<perm=[0,2,1]>(w) y = MatMul(x, t)"
        feed = {"x_float": dice.floats([2, 3, 9]), "w_float": dice.floats([2, 4, 9])}
    elif kind == "MatMul":
        w, b = operand(dice, "w", (5, 4), is_stored=True, axis=dice.pick(None, 1))
        ports, layer, feed = "(float[B,3,5] x_float)", "y = MatMul(x, w)", {"x_float": dice.floats([2, 3, 5])}
    else:
        w, b = operand(dice, "w", (4, 5) if flips[1] else (5, 4), is_stored=True, axis=dice.pick(None, 1 - flips[1]))
        settings = f"transA={flips[0]}, transB={flips[1]}, alpha={dice.pick(1.0, 0.5)}, beta={dice.pick(1.0, 3.0)}"
        ports, layer = f"(float[{'5,B' if flips[0] else 'B,5'}] x_float)", f"y = Gemm<{settings}>(x, w, bias)"
        feed, b["bias"] = {"x_float": dice.floats([5, 2] if flips[0] else [2, 5])}, dice.floats([4])
    text = f"{ports} => (float[?,?{',?' * (kind != 'Gemm')}] y) {{ {x} {w} {layer} }}"
    check_folded(dice, assembled(text, a | b), feed)


def test_the_htp_keeps_its_zero_points():
    model = parse(CASES[1].text.replace("B,", "3,"))
    assert rewrite(model, "qnn-htp").rules.isdisjoint({"centre-codes", "fold-zero-points"})


def at_ties():
    """Two layers. Each sum of the first is a whole number of half steps of the quantizer behind it."""
    dice, scale = Dice(0), np.float32(0.013)
    text = """(float[64,16] x) => (float[64,16] y) {
        q = QuantizeLinear(x, s, u)  d = DequantizeLinear(q, s, u)  v = DequantizeLinear(w, s)  h = MatMul(d, v)
        r = QuantizeLinear(h, t, u)  e = DequantizeLinear(r, t, u)  y = MatMul(e, v) }"""
    constants = {"s": scale, "t": 8 * scale * scale, "u": np.uint8(113), "w": dice.integers([16, 16], -2, 2, "int8")}
    return assembled(text, constants), {"x": dice.floats([64, 16], -1, 1)}


def fixed(model, feed):
    result = polyfix.fix(model, target="trt-rtx", check="none", data=iter([feed]))  # it can be read only once
    (detail,) = (check.detail for check in result.report.checks if check.name == "outputs")
    return result, detail, np.array_equal(runner(model)(feed), runner(result.model)(feed))


def test_outputs_that_move_are_not_called_equal():
    result, detail, is_equal = fixed(*at_ties())
    assert result.report.ok and not is_equal
    assert detail.startswith("NOT equal") and result.report.outputs[0].max_error > 0


@pytest.mark.parametrize("fault", ["wrong sum", "too much noise"])
def test_what_cannot_be_vouched_for_runs_in_floats_with_every_bit(monkeypatch, fault):
    if fault == "wrong sum":
        product = zero_points._product
        monkeypatch.setattr(zero_points, "_product", lambda *operands: product(*operands) * 1.001)
    else:
        monkeypatch.setattr(quantizers, "_INDEPENDENT", 0.01)
    result, detail, is_equal = fixed(*at_ties())
    assert result.report.ok and is_equal
    assert "fold-zero-points was left out" in detail
