import ml_dtypes
import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check_unbounded, drawn, with_weights


def packed_product(dice, bits, block, zeros, length, columns):
    blocks = -(-length // block)
    zero = {
        "packed": dice.codes(np.uint8, [columns, -(-blocks * bits // 8)]),
        "float": dice.floats([columns, blocks]) + 7,
    }
    inputs = [
        Static(dice.floats([*dice.pick((2,), (2, 3)), length]), 1),
        dice.codes(np.uint8, [columns, blocks, block * bits // 8]),
    ]
    inputs += [
        dice.scales([columns, blocks]) * dice.pick(1, -1),
        zero.get(zeros),
        None,
        dice.pick(None, dice.floats([columns])),
    ]
    return inputs, {"K": length, "N": columns, "bits": bits, "block_size": block}


@drawn(24)
def test_matmul_nbits(dice):
    bits = dice.pick(2, 4, 4, 8)
    zeros = dice.pick(None, "packed", "float")
    target = dice.pick(*TARGETS)
    dice.dtype = dice.pick(np.float32, np.float32, np.float16)
    zeros = "packed" if zeros == "float" and bits != 4 else zeros
    inputs, settings = packed_product(dice, bits, dice.pick(16, 32), zeros, dice.pick(16, 40, 96), dice.number(1, 9))
    check_unbounded(
        None, *with_weights("com.microsoft::MatMulNBits", inputs, opset=dice.pick(14, 21), **settings), target=target
    )


@pytest.mark.parametrize(("target", "zeros"), [("trt-rtx", "packed"), ("trt10.3", None), ("trt11.0", "packed")])
def test_four_bit_weights_keep_tensorrts_own_form(target, zeros):
    dice = Dice(0)
    inputs, settings = packed_product(dice, 4, 64, zeros, 256, 256)
    inputs[2] *= dice.rng.integers(-1, 2, inputs[2].shape)
    result = check_unbounded(
        "expand-matmul-nbits",
        *with_weights("com.microsoft::MatMulNBits", inputs, **settings),
        builds=True,
        target=target,
    )
    (dequantize,) = (node for node in result.work.model.graph if node.op_type == "DequantizeLinear")
    assert target == "trt-rtx" or dequantize.inputs[1].const_value.numpy().min() > 0
    assert dequantize.inputs[0].const_value.dtype.name == "INT4"
    assert [node.op_type for node in dequantize.outputs[0].consumers()] == ["MatMul"]


def test_int8_activations_of_matmul_nbits_are_graded_as_rounding():
    inputs, settings = packed_product(Dice(0), 4, 32, None, 64, 8)
    result = check_unbounded(
        None, *with_weights("com.microsoft::MatMulNBits", inputs, accuracy_level=4, **settings), steps=0.02
    )
    assert [fix.grade for fix in result.fixes if fix.rule == "raise-matmul-accuracy"] == ["within rounding"]


@drawn(12)
def test_gather_block_quantized(dice):
    dtype = dice.pick(np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    centred = dice.flip()
    target = dice.pick(*TARGETS)
    dice.dtype = dice.pick(np.float32, np.float32, np.float16)
    bits = dice.pick(4, 8) if dtype == np.uint8 else 4
    per_item = ml_dtypes.iinfo(dtype).bits // bits
    inputs = [
        dice.codes(dtype, [5, 64 // per_item]),
        Static(dice.rng.integers(-5, 5, (2, 3)), (0, 1)),
        dice.scales([5, 4]),
    ]
    inputs += [None if centred else dice.codes(dtype, [5, 4 // per_item])]
    check_unbounded(
        "expand-gather-block-quantized",
        *with_weights("com.microsoft::GatherBlockQuantized", inputs, opset=21, bits=bits, block_size=16),
        target=target,
    )
