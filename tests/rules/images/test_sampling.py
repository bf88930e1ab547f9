import numpy as np
from dice import Fixed, Static, check, drawn, one_node
from harness import Case, frozen, rule_tests

GRID = '(float[B,2,5,5] x, float[B,3,3,2] g) => (float[B,2,3,3] y) { y = GridSample<mode="linear">(x, g) }'
RTX = {"target": "trt-rtx"}
TOP = {"scopes": ["top"]}
VOLUME = "(float[B,2,3,4,W] x, float[B,2,3,3,3] grid) => (float[B,2,2,3,3] y) { y = GridSample(x, grid) }"
SAMPLING_GRID = """(float[B,2,3] theta, float[B,1,H,W] x) => (float[B,H,W,2] y) {
    size = Shape(x)
    y = AffineGrid(theta, size)
}"""
DEFORM = """(float[B,2,5,5] x, float[3,2,2,2] w, float[B,8,4,4] offset) => (float[B,3,4,4] y) {
    y = DeformConv(x, w, offset)
}"""

CASES = [
    Case("omit-grid-sample-mode", GRID, RTX, target="trt10.3", opset=20, **TOP),
    Case("grid-sample-by-gather", VOLUME, {"target": "trt-rtx"}, target="trt10.3", opset=20, builds=["top"]),
    Case(
        "affine-grid-by-broadcast",
        SAMPLING_GRID,
        frozen(theta=np.ones((1, 2, 3)), x=np.ones((1, 1, 2, 2))),
        opset=20,
        builds=["top"],
    ),
    Case("deform-conv-by-gather", DEFORM, {"target": "trt10.1"}, opset=19, builds=["top"]),
]
test_rule = rule_tests(CASES)


@drawn(12)
def test_grid_sample(dice):
    x, grid = dice.floats([2, 2, *dice.numbers(1, 4, 3)]), dice.floats([2, *dice.numbers(1, 3, 3), 3], -4, 4)
    attributes = {"mode": dice.pick("linear", "nearest"), "padding_mode": dice.pick("zeros", "border", "reflection")}
    model, feed = one_node("GridSample", [x, grid], align_corners=dice.number(0, 1), **attributes)
    check("grid-sample-by-gather", model, feed, target=dice.pick("trt8.6", "trt10.3"))


@drawn(8)
def test_affine_grid(dice):
    rank = dice.number(2, 3)
    size = dice.pick(Fixed, Static)(np.array([2, 3, *dice.numbers(2, 5, rank)]))
    inputs = [Static(dice.floats([2, rank, rank + 1]), 1), size]
    check("affine-grid-by-broadcast", *one_node("AffineGrid", inputs, align_corners=dice.number(0, 1)))


@drawn(10)
def test_deform_conv(dice):
    kernel, strides, dilations, pads = (
        np.array(dice.numbers(*each)) for each in [(1, 3, 2), *[(1, 2, 2)] * 2, (0, 2, 4)]
    )
    sizes, group, offset_group = np.array(dice.numbers(5, 7, 2)), dice.number(1, 2), dice.number(1, 2)
    places = (sizes + pads[:2] + pads[2:] - (kernel - 1) * dilations - 1) // strides + 1
    taps = offset_group * kernel.prod()
    inputs = [dice.floats([2, 4, *sizes]), Static(dice.floats([2, 4 // group, *kernel]))]
    inputs += [dice.floats([2, 2 * taps, *places]), dice.pick(None, Fixed(dice.floats(2)))]
    inputs += [dice.floats([2, taps, *places])] * dice.number(0, 1)
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "offset_group": offset_group}
    check("deform-conv-by-gather", *one_node("DeformConv", inputs, group=group, **attributes))


@drawn(8)
def test_cubic_grid_sample_beside_an_operator_of_opset_20(dice):
    x, grid = dice.floats([2, 2, *dice.numbers(2, 5, 2)]), dice.floats([2, *dice.numbers(1, 3, 2), 2], -2, 2)
    attributes = {"padding_mode": dice.pick("zeros", "border", "reflection"), "align_corners": dice.number(0, 1)}
    model, feed = one_node("GridSample", [x, grid], mode="cubic", **attributes)
    model.graph.node[0].output[0] = "sampled"
    model.graph.node.add(op_type="Gelu", input=["sampled"], output=["y0"])
    check("cubic-grid-sample-by-gather", model, feed, target="trt10.8")
