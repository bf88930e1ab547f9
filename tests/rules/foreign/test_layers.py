import numpy as np
import pytest
from dice import Dice, Fixed, Static, declined, one_node
from models.foreign import lowers, standard


@pytest.fixture
def dice():
    return Dice(0)


def test_gather_top_k(dice):
    x, indices = dice.floats([2, 7, 4]), dice.integers([2, 3], 0, 6)
    lowers("adopt-gather-top-k", "mmdeploy::GatherTopk", [x, indices], [x[[[0], [1]], indices]])


def test_grid_priors(dice):
    anchors = dice.floats([3, 4])
    expected = np.concatenate([anchors + np.float32([x * 4, y * 8] * 2) for y in range(2) for x in range(5)])
    inputs = [Fixed(anchors), np.zeros(2, "int64"), np.zeros(5, "int64")]
    lowers("expand-grid-priors", "mmdeploy::GridPriorsTRT", inputs, [expected], stride_h=8, stride_w=4, builds=True)


def test_instance_norms(dice):
    x, scale, bias = dice.floats([2, 3, 4, 4]), dice.floats([3]), dice.floats([3])
    y = standard("InstanceNormalization", [x, scale, bias], epsilon=0.1)
    inputs = [Static(x, 1), Fixed(scale), Fixed(bias)]
    lowers("adopt-instance-norm", "mmdeploy::TRTInstanceNormalization", inputs, [y], epsilon=0.1)
    settings = {"scales": scale.tolist(), "bias": bias.tolist(), "relu": 1, "alpha": 0.5, "epsilon": 0.1}
    lowers("adopt-instance-norm", "InstanceNormalization_TRT", inputs[:1], [np.maximum(y, y / 2)], **settings)


def test_bicubic_interpolation(dice):
    x, operator = dice.floats([1, 2, 4, 3]), "mmdeploy::TRTBicubicInterpolate"
    settings = {"mode": "cubic", "coordinate_transformation_mode": "align_corners"}
    y = standard("Resize", [x, None, np.float32([1, 1, 2, 3])], **settings)
    lowers("adopt-bicubic-resize", operator, [x], [y], scale_factor=[2.0, 3.0], align_corners=1)
    assert "fractional" in declined(one_node(operator, [x], scale_factor=[2.0, 1.5])[0])


def test_attention(dice):
    q, k, v, mask = dice.floats([2, 3, 4]), dice.floats([2, 5, 4]), dice.floats([2, 5, 6]), dice.floats([3, 5])
    weights = standard("Softmax", [q @ k.transpose(0, 2, 1) / 2 + mask])
    inputs = [Static(x, 1) for x in (q, k, v, mask)]
    lowers("expand-dot-product-attention", "mmdeploy::ScaledDotProductAttentionTRT", inputs, [weights @ v, weights])


def test_gelu(dice):
    x = dice.floats([2, 3])
    lowers("adopt-gelu", "mmdeploy::Gelu", [x], [standard("Gelu", [x]).astype("float32")])


@pytest.mark.parametrize(("sizes", "dynamic"), [([3, 2], 1), ([4, 3], 1), ([2, 11], 4)])
def test_adaptive_pooling(dice, sizes, dynamic):
    x, y = dice.floats([2, 3, 6, 8]), np.zeros([2, 3, *sizes], "float32")
    for cell in np.ndindex(*sizes):
        ends = zip(cell, x.shape[2:], sizes, strict=True)
        y[(..., *cell)] = x[(..., *(slice(i * a // b, -(-(i + 1) * a // b)) for i, a, b in ends))].mean(axis=(2, 3))
    result = lowers("adaptive-pool-by-matmul", "mmdeploy::AdaptiveAvgPool2d", [Static(x, dynamic), Fixed(sizes)], [y])
    assert ("AveragePool" in result.operators) == (sizes == [3, 2])
