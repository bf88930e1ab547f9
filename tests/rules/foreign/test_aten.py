import numpy as np
import pytest
from dice import Dice, Fixed, Static, declined, one_node
from harness import rewrite
from models.foreign import lowers, standard

DICE = Dice(0)
X, GRID, THETA = DICE.floats([2, 4, 3, 5]), DICE.floats([2, 2, 2, 2]), DICE.floats([2, 2, 3])
ROW, CHANNELS, MASK = DICE.floats([5]), DICE.floats([4]), np.tri(3, k=-1, dtype=bool)
COLUMNS = DICE.floats([1, 8, 12])
# name, its arguments, and the standard operator with its inputs and attributes
FORMS = [
    (
        "grid_sampler",
        [X, GRID, 1, 1, True],
        "GridSample",
        [X, GRID],
        dict(mode="nearest", padding_mode="border", align_corners=1),
    ),
    ("affine_grid_generator", [THETA, [2, 1, 3, 4], False], "AffineGrid", [THETA, np.array([2, 1, 3, 4])], {}),
    ("triu", [X, 1], "Trilu", [X, np.array(1)], {}),
    ("tril", [X], "Trilu", [X], {"upper": 0}),
    ("layer_norm", [X, [5], None, ROW, 0.1, True], "LayerNormalization", [X, ROW * 0 + 1, ROW], {"epsilon": 0.1}),
    (
        "group_norm",
        [X, 2, CHANNELS, CHANNELS, 0.1, True],
        "GroupNormalization",
        [X, CHANNELS, CHANNELS],
        {"num_groups": 2, "epsilon": 0.1},
    ),
    ("gelu", [X, "tanh"], "Gelu", [X * 1], {"approximate": "tanh"}),
    ("scaled_dot_product_attention", [X, X, X, None, 0.0, True], "Attention", [X] * 3, {"is_causal": 1, "opset": 23}),
    (
        "col2im",
        [COLUMNS, [2, 5], [2, 2], [1, 1], [1, 0], [1, 1]],
        "Col2Im",
        [COLUMNS, np.array([2, 5]), np.array([2, 2])],
        {"pads": [1, 0, 1, 0]},
    ),
    ("sinh", [X], "Sinh", [X], {}),
    ("mish", [X], "Mish", [X], {}),
]


def arguments(given):
    def constant(x):
        return Fixed(x, object if isinstance(x, str) else None)

    return [Static(x) if isinstance(x, np.ndarray) else None if x is None else constant(x) for x in given]


@pytest.mark.parametrize(("name", "given", "operator", "inputs", "settings"), FORMS, ids=[form[0] for form in FORMS])
def test_it_becomes_standard_operators(name, given, operator, inputs, settings):
    expected = [standard(operator, [*map(Static, inputs)], **settings).astype("float32")]
    lowers("adopt-aten-operator", "org.pytorch.aten::ATen", arguments(given), expected, operator=name)
    lowers("adopt-aten-operator", f"org.pytorch.aten::{name}", arguments(given), expected, target="trt10.3")


def test_attention_gives_zeros_for_a_row_with_no_key():
    y = standard("Attention", [Static(x) for x in (X, X, X, MASK | np.eye(3, dtype=bool) * [1, 0, 0] > 0)], opset=23)
    y[:, :, 0] = 0
    lowers("adopt-aten-operator", "aten::scaled_dot_product_attention", arguments([X, X, X, MASK]), [y])


@pytest.mark.parametrize(
    ("name", "given", "reason"),
    [
        ("linalg_inv", [X], "no standard form of PyTorch's `linalg_inv`"),
        ("sinh", [X, X], "no `sinh` with 2 arguments"),
        ("sinh", [X.astype("int64")], "integers"),
        ("grid_sampler", [X, GRID, np.array(0), 0, False], "not a constant"),
        ("affine_grid_generator", [THETA, [2, 1, 1, 4], True], "an axis of one element"),
    ],
)
def test_what_has_no_proven_form_is_left(name, given, reason):
    assert reason in declined(one_node("ATen", arguments(given), operator=name)[0])


def test_the_deformable_convolution_of_torchvision():
    w, offset, mask = DICE.floats([4, 2, 2, 2]), DICE.floats([2, 8, 2, 3]), DICE.floats([2, 4, 2, 3])
    window = {"strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2], "group": 2}
    y = standard("DeformConv", [X, w, offset, CHANNELS, mask], **window)
    given = arguments([X, w, offset, mask, CHANNELS, 2, 1, 1, 0, 1, 2, 2, 1, True])
    lowers("adopt-torchvision-deform-conv", "torchvision::deform_conv2d", given, [y], target="trt10.3")
    assert rewrite(one_node("torchvision::deform_conv2d", given[:-1])[0]).blockers
