import math

import numpy as np
from dice import Dice, Static, declined, drawn, one_node
from models.foreign import bilinear, lowers, standard

SIZES = {"output_height": 2, "output_width": 3}


def pooled(x, roi, scale, samples, is_aligned, is_max):
    """One region, as mmcv's kernel pools it."""
    left, top, right, bottom = roi[1:] * scale - 0.5 * is_aligned
    height, width = max(bottom - top, 1 - is_aligned) / 2, max(right - left, 1 - is_aligned) / 3
    down, across, y = samples or math.ceil(height), samples or math.ceil(width), np.zeros([x.shape[1], 2, 3], "float32")
    for row, column in np.ndindex(2, 3):
        values = []
        for i, j in np.ndindex(down, across):
            place = np.array([top + (row + (i + 0.5) / down) * height, left + (column + (j + 0.5) / across) * width])
            is_near = (place >= -1).all() and (place <= x.shape[2:]).all()
            values.append(bilinear(x[int(roi[0])], *place.clip(0, np.subtract(x.shape[2:], 1))) * is_near)
        y[:, row, column] = (np.max if is_max else np.mean)(values, axis=0)
    return y


def regions(dice, count, largest):
    low, sides = (
        dice.floats([count, 2], -2, 12),
        np.geomspace(0.5, largest, count)[:, None] * dice.floats([count, 2], 0.8, 1.2),
    )
    return np.hstack([dice.integers([count, 1], 0, 1), low, low + sides]).astype("float32")


@drawn(6)
def test_roi_align(dice):
    x, rois = dice.floats([2, 3, 8, 9]), regions(dice, 4, 12)
    is_aligned, (samples, mode) = dice.seed % 2, [(0, "avg"), (2, "avg"), (2, "max")][dice.seed % 3]
    expected = np.stack([pooled(x, roi, 0.5, samples, is_aligned, mode == "max") for roi in rois])
    settings = {"aligned": is_aligned, "mode": mode, "sampling_ratio": samples, "spatial_scale": 0.5, **SIZES}
    inputs, target = [Static(x), Static(rois, 1)], dice.pick("trt-rtx", "trt10.3")
    lowers("adopt-roi-align", "mmcv::MMCVRoiAlign", inputs, [expected], target=target, **settings)


def test_the_maximum_of_an_open_number_of_samples_is_left():
    dice = Dice(0)
    model, _ = one_node("mmcv::MMCVRoiAlign", [dice.floats([2, 1, 4, 4]), regions(dice, 2, 3)], mode="max", **SIZES)
    assert "depends on the data" in declined(model)


@drawn(2)
def test_the_plugin_of_tensorrt(dice):
    x, rois = dice.floats([2, 3, 8, 9]), regions(dice, 4, 6)
    boxes, images, settings = rois[:, 1:], rois[:, 0], {"sampling_ratio": 2, "spatial_scale": 0.5, **SIZES}
    coordinates = ("output_half_pixel", "half_pixel")[dice.seed % 2]
    inputs = [x, boxes, images.astype("int64")]
    expected = standard("RoiAlign", inputs, coordinate_transformation_mode=coordinates, **settings)
    inputs = [Static(x), Static(boxes), Static(images.astype("int32"))]
    settings |= {"coordinate_transformation_mode": dice.seed % 2, "mode": 1}
    lowers("adopt-roi-align-plugin", "ROIAlign_TRT", inputs, [expected], **settings)


@drawn(2)
def test_a_pyramid(dice):
    levels, rois = [dice.floats([2, 3, size, size]) for size in (16, 8, 4)], regions(dice, 8, 30)
    factor, expected = (-1.0, 1.5)[dice.seed % 2], []
    for roi in rois.copy():
        level = int(np.clip(np.floor(np.log2(np.sqrt(np.prod(roi[3:] - roi[1:3])) / 4 + 1e-6)), 0, 2))
        if factor > 0:
            middle, half = (roi[1:3] + roi[3:]) / 2, (roi[3:] - roi[1:3] + 1) * factor / 2 - 0.5
            roi[1:] = [*(middle - half), *(middle + half)]
        expected.append(pooled(levels[level], roi, 0.5 ** (level + 1), 0, 1, False))
    settings = {"featmap_strides": [2.0, 4.0, 8.0], "finest_scale": 4, "roi_scale_factor": factor, **SIZES}
    inputs = [Static(rois, 1), *map(Static, levels)]
    lowers("roi-align-each-level", "mmdeploy::MMCVMultiLevelRoiAlign", inputs, [np.stack(expected)], **settings)
