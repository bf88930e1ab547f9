"""TensorRT is checked with the typing that the command which builds the engine will use."""

from pathlib import Path

import onnx_ir as ir
import pytest
from command import polygraphy, saved
from harness import parse

from polyfix.extension.backend import NeedsStrongTyping, select_tensorrt
from polyfix.targets.catalog import choose_target
from polyfix.targets.tensorrt.precisions import precisions

PLAIN = "(float[2] x) => (float[2] y) { y = Relu(x) }"
HALF_INSIDE = "(float[2] x) => (float[2] y) { h = Cast<to=10>(x) r = Relu(h) y = Cast<to=1>(r) }"
HALF_INPUT = "(float16[2] x) => (float16[2] y) { y = Relu(x) }"
QUANTIZED = """(float[2] x) => (float[2] y) <float s={0.1}, int8 z={0}> {
    q = QuantizeLinear(x, s, z)
    y = DequantizeLinear(q, s, z)
}"""


@pytest.mark.parametrize(
    ("text", "flags"), [(PLAIN, []), (HALF_INSIDE, ["FP16"]), (HALF_INPUT, ["FP16"]), (QUANTIZED, ["INT8"])]
)
def test_tensorrt_10_is_strongly_typed_only_for_types_below_fp32(text, flags):
    model = ir.from_proto(parse(text))
    assert precisions(model) == flags
    strong = [choose_target(name).is_strongly_typed(model) for name in ("trt8.6", "trt10.3", "trt11.0", "trt-rtx")]
    assert strong == [False, bool(flags), True, True]
    assert bool(NeedsStrongTyping(lambda: saved(text, "m.onnx"), "trt10.3")) == bool(flags)


@pytest.mark.parametrize(("flags", "asks"), [((), True), (("--fp16",), False), (("--strongly-typed",), False)])
def test_convert_chooses_the_typing_unless_the_user_does(flags, asks, monkeypatch):
    monkeypatch.setenv("POLYGRAPHY_USE_TENSORRT_RTX", "0")
    select_tensorrt(rtx=False)
    done = polygraphy("run", saved(HALF_INSIDE, "m.onnx"), "--trt", "--polyfix", *flags, "--gen-script", "run.py")
    assert done.status == 0
    assert ("strongly_typed=NeedsStrongTyping(" in Path("run.py").read_text()) == asks
