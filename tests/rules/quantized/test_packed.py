import numpy as np
import pytest
from dice import Dice, Static, check_unbounded, with_weights


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1", "iq4_nl", "mxfp4"])
def test_gguf_blocks_keep_every_bit(name):
    size = {"q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "mxfp4": 17}.get(name, 18)
    blocks = Dice(size).codes(np.uint8, [80, size])
    blocks[:2, :2] = [[0, 0x7C], [1, 0x7C]]  # as FLOAT16, infinity and NaN
    x = blocks.ravel() if size % 4 else Static(blocks.ravel())
    settings = {"format": f"gguf:{name}", "shape": [40, 64]}
    check_unbounded(
        "expand-dequantize-packed",
        *with_weights("DequantizePacked", [x], opset=29, **settings),
        reference=True,
        steps=0,
        builds=name == "q5_1",
    )
