import numpy as np
import pytest
from dice import Dice, Fixed, Static, declined, drawn, one_node
from harness import rewrite
from models.foreign import bilinear, lowers, standard


@pytest.mark.parametrize(
    ("operator", "target"),
    [
        ("mmcv::MMCVDeformConv2d", "trt10.3"),
        ("mmdeploy::MMCVDeformConv2d", "trt8.6"),
        ("MMCVModulatedDeformConv2d", "trt8.6"),
        ("mmdeploy::MMCVModulatedDeformConv2d", "trt10.3"),
        ("TRT::ModulatedDeformConv2d", "trt-rtx"),
    ],
)
def test_deformable_convolution(operator, target):
    dice, is_modulated = Dice(0), "Modulated" in operator
    x, w, bias = dice.floats([2, 4, 6, 7]), dice.floats([6, 2, 3, 2]), dice.floats([6])
    offset, mask = dice.floats([2, 24, 3, 9]), dice.floats([2, 12, 3, 9])
    window = {"pads": [1, 2, 1, 2], "strides": [2, 1], "dilations": [1, 2], "group": 2, "offset_group": 2}
    expected = standard("DeformConv", [x, w, offset, *[bias, mask] * is_modulated], **window)
    groups = {"group": 2, "deformable_group": 2} if "TRT" in operator else {"groups": 2, "deform_groups": 2}
    padding = [1, 1, 2, 2] if operator == "mmdeploy::MMCVDeformConv2d" else [1, 2]
    inputs = [
        Static(x, 1),
        Static(offset, 1),
        *([Static(mask, 1), Fixed(w), Fixed(bias)] if is_modulated else [Fixed(w)]),
    ]
    settings = {"stride": [2, 1], "dilation": [1, 2], "padding": padding, **groups}
    result = lowers("adopt-deform-conv", operator, inputs, [expected], target=target, **settings)
    assert ("DeformConv" in result.operators) == (target == "trt10.3")


@drawn(6)
def test_grid_sampler(dice):
    x, grid = dice.floats([2, 3, 5, 4]), dice.floats([2, 3, 3, 2], -1.4, 1.4)
    mode, padding, align = dice.seed % 2, dice.seed % 3, dice.number(0, 1)
    names = {"mode": ("linear", "nearest")[mode], "padding_mode": ("zeros", "border", "reflection")[padding]}
    expected = standard("GridSample", [x, grid], align_corners=align, **names)
    settings = {"interpolation_mode": mode, "padding_mode": padding, "align_corners": align}
    operator, target = dice.pick("mmcv::grid_sampler", "mmdeploy::grid_sampler"), dice.pick("trt8.6", "trt-rtx")
    lowers("adopt-grid-sampler", operator, [x, grid], [expected], target=target, opset=dice.pick(11, 17), **settings)


def test_a_mode_that_pytorch_lacks_is_left():
    dice = Dice(0)
    model, _ = one_node("mmcv::grid_sampler", [dice.floats([1, 1, 2, 2])] * 2, interpolation_mode=3)
    assert "no such mode" in declined(model)


def attention_inputs(dice):
    value, weights = dice.floats([2, 26, 2, 3]), dice.floats([2, 5, 2, 2, 3])
    return value, np.array([[4, 5], [2, 3]]), np.array([0, 20]), dice.floats([2, 5, 2, 2, 3, 2], -0.3, 1.3), weights


@pytest.mark.parametrize(
    "operator", ["mmdeploy::MMCVMultiScaleDeformableAttention", "MultiscaleDeformableAttnPlugin_TRT"]
)
def test_deformable_attention(operator):
    value, sizes, starts, places, weights = attention_inputs(Dice(0))
    expected = np.zeros([2, 5, 2, 3], np.float32)
    for image, query, head, level, point in np.ndindex(weights.shape):
        (height, width), (x, y) = sizes[level], places[image, query, head, level, point]
        pixels = value[image, starts[level] :, head][: height * width].T.reshape(3, height, width)
        sample = bilinear(pixels, y * height - 0.5, x * width - 0.5)
        expected[image, query, head] += weights[image, query, head, level, point] * sample
    inputs = [Static(value, 2), Static(sizes), Static(starts), Static(places, 2), Static(weights, 2)]
    expected = expected.reshape(2, 5, 6) if "MMCV" in operator else expected
    lowers("deformable-attention-by-gather", operator, inputs, [expected], builds="MMCV" in operator)


def test_deformable_attention_stays_where_tensorrt_has_its_plugin():
    model, _ = one_node("MultiscaleDeformableAttnPlugin_TRT", attention_inputs(Dice(0)), opset=17)
    result = rewrite(model, "trt10.3")
    assert (result.operators, result.blockers) == (["MultiscaleDeformableAttnPlugin_TRT"], [])
