"""TensorRT's limits on element types and quantization."""

from __future__ import annotations

from polyfix.forms import (
    quantization,
    types,
)
from polyfix.ir.traits import COMPARISONS, REDUCTIONS
from polyfix.targets.table import misreads, refuses
from polyfix.targets.tensorrt.missing import lacks_type

_SYMMETRIC = "Quantize to symmetric INT8: in ONNX Runtime, QInt8 with ActivationSymmetric and WeightSymmetric."
_ONLY_BEFORE_DQ = "Quantized constant is only allowed before DQ or PLUGIN_V2 or kPLUGIN_V3 node"
_ARITHMETIC = ("Abs", "Add", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Where")
_RETYPE = "Export the model with another type here."

TABLE = [
    # Element types
    refuses(
        types.missing_type,
        when=lacks_type,
        cause="The compiler does not have this element type.",
        error="Failed to convert ONNX date type to TensorRT data type / Unsupported data type for the Cast operator!",
        advice=_RETYPE,
    ),
    refuses(
        types.cast_of_quantized_type,
        error="has datatype FP8 but is not produced by IPluginLayer / has datatype Int4 but is not consumed by",
        advice="Use QuantizeLinear and DequantizeLinear.",
    ),
    misreads(
        types.double_precision,
        "DOUBLE is computed as FLOAT, and inputs and outputs are bound as FLOAT.",
        on="trt",
        error="Your ONNX model has been generated with double-typed weights, while TensorRT does not natively support",
        advice="Export the model in FLOAT.",
    ),
    misreads(
        types.double_constant,
        "A DOUBLE constant is stored as FLOAT, whose range it is beyond.",
        error="One or more weights outside the range of FLOAT was clamped",
        advice="Scale the computation into FLOAT's range.",
    ),
    refuses(
        types.bfloat16_tensor,
        name="missing-bfloat16",
        on="trt<9",
        error="Unsupported ONNX data type: BFLOAT16",
        advice=_RETYPE,
    ),
    refuses(
        types.uint8_inside,
        error="Found unsupported input type of UINT8 / TensorRT does not support UINT8 types for intermediate tensors",
        advice="Cast a UINT8 input at once, and to UINT8 only for an output.",
    ),
    refuses(types.uint8_cast, on="trt<10"),
    refuses(
        types.int8_constant,
        error="Quantized constant is only allowed before DQ or PLUGIN_V2 or kPLUGIN_V3 node",
        advice=_RETYPE,
    ),
    refuses(
        types.int8_arithmetic,
        dict.fromkeys((*_ARITHMETIC, *COMPARISONS), "trt<10"),
        *("Clip", "Einsum", "GridSample", "Mod"),
        error="The current input type is INT8",
        advice=_RETYPE,
    ),
    misreads(types.int8_clip, "The constant bounds of a Clip of INT8 are read as 0.", advice=_RETYPE),
    misreads(
        types.int64_constant,
        "INT64 is computed as INT32, and a constant beyond its range is clamped.",
        on="trt<9",
        error="One or more weights outside the range of INT32 was clamped",
        advice="TensorRT 10 computes in INT64.",
    ),
    misreads(
        types.integer_ranking,
        "Integers are ranked as FLOAT, in which those over 16,777,216 are rounded.",
        name="integers-ranked-as-floats",
        on="trt<10",
        error="using FLOAT32 precision to run an INT32 TopK",
    ),
    refuses(
        types.integer_data,
        *("Gemm", "GridSample", "MatMul", "PRelu", "ReduceL2", "Relu", "Resize", "Upsample"),
        *("Erf", "ReduceLogSum", "ReduceLogSumExp"),
        {"Sign": "trt<10"},
        error="Found unsupported input type of INT32",
        advice=_RETYPE,
    ),
    refuses(types.integer_data, "Pow", name="integer-base", on="trt<10.12", advice=_RETYPE),
    refuses(
        types.bool_data,
        *REDUCTIONS,
        *("DepthToSpace", "GridSample", "Resize", "SpaceToDepth", "Upsample"),
        {"Trilu": "trt<10.3"},
        error="Found unsupported input type of BOOL",
        advice=_RETYPE,
    ),
    refuses(types.integer_exponent, on="trt<10.8", advice=_RETYPE),
    refuses(
        types.half_data,
        "Celu",
        "MeanVarianceNormalization",
        "Range",
        error="ElementWiseOperation SUM must have same input types / only supports int32, int64, and float input types",
    ),
    refuses(types.half_beside_float, on="trt>=10<11", error="ElementWiseOperation SUM must have same input types"),
    misreads(
        types.half_mean,
        "Mean on FP16 or BF16 multiplies the sum by the low bits of an FP32 factor, which for two inputs is 0.",
        name="mean-of-half-precision",
        on="trt>=10 rtx",
        advice="Write it as a sum and a division.",
    ),
    refuses(
        types.bfloat16_data,
        *("ConvTranspose", "GRU", "GlobalLpPool", "HardSwish", "LpNormalization", "LpPool", "Mish"),
        {"InstanceNormalization": "trt>=10<10.7"},
        on="trt>=10 rtx",
        error="The current type = BF16 / Could not infer output types for operation",
    ),
    refuses(types.grid_of_other_type, error="IGridSampleLayer `input` and `grid` must be of same type"),
    # Quantization
    refuses(
        quantization.asymmetric_quantization,
        error="shiftIsAllZeros(zeroPoint): Non-zero zero point is not supported",
        advice=_SYMMETRIC,
    ),
    misreads(
        quantization.unsigned_quantization,
        "Quantization to UINT8 is read as INT8, so it saturates at 127 and lets negative values through.",
        advice=_SYMMETRIC,
    ),
    refuses(
        quantization.quantization_type,
        error="input has type Int32 but must have type FP8, FP4, Int4, Int8 / Found unsupported input type of UINT8",
        advice=_SYMMETRIC + " QuantizeBias=False leaves biases as floats.",
    ),
    refuses(
        quantization.quantization_beyond_int8,
        name="quantization-needs-trt10",
        on="trt<10",
        error="Failed to convert ONNX date type to TensorRT data type",
        advice=_SYMMETRIC,
    ),
    refuses(
        quantization.quantization_scale_sign,
        error="Scale coefficients must all be positive",
        advice="Calibrate on data that reaches each channel.",
    ),
    refuses(
        quantization.quantization_granularity,
        on="trt",
        error="Scale coefficients must all be positive / Inferred block size is not an integer",
        advice="Quantize activations per tensor, and weights per channel or to INT4 in whole blocks.",
    ),
    refuses(
        quantization.weights_without_kernel,
        on="trt<9",
        error="Could not find any implementation for node",
        advice="Leave this layer out of the quantization.",
    ),
    refuses(quantization.quantized_scalar, error=_ONLY_BEFORE_DQ),
    refuses(quantization.quantized_table, error=_ONLY_BEFORE_DQ, advice="Leave embeddings out of the quantization."),
]
