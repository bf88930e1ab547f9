"""TensorRT's limits on reductions, indexing, shapes, sizes and elementwise operators."""

from __future__ import annotations

from polyfix.forms import (
    elementwise,
    hashes,
    indexing,
    initializers,
    reductions,
    shapes,
    sizes,
    volumes,
)
from polyfix.ir.traits import REDUCTIONS
from polyfix.targets.table import misreads, refuses

_SCATTER_ADVICE = "Give a profile that bounds the number of updates, or use a plugin."
_NOT_A_SHAPE_TENSOR = (
    "is a shape tensor and must have type Int32 or Int64 / Assertion !isInFlight(p.second.symbolicRep) failed"
)
_NAME_THE_AXES = "Give a profile in which each axis is always 1 or never 1, or name the axis at export: squeeze(dim)."
_NEEDS_MATRIX = "at least 2 dimensions are required for input"

TABLE = [
    # Reductions and ranking
    refuses(
        reductions.top_k_too_large,
        error="K exceeds the maximum value allowed (3840)",
        advice="Keep at most 3,840 candidates at export, or use a plugin.",
    ),
    refuses(reductions.arg_max_of_vector, "ArgMax", "ArgMin", {"Hardmax": "trt>=10 rtx"}, error=_NEEDS_MATRIX),
    refuses(reductions.softmax_of_vector, error=_NEEDS_MATRIX),
    refuses(reductions.reduce_of_scalar, error="at least 1 dimensions are required for input"),
    misreads(
        reductions.reduce_of_no_axis,
        "A reduction ignores `noop_with_empty_axes`, and reduces all axes.",
        name="reduce-noop-ignored",
        on="trt<9",
        advice="Remove the reduction at export.",
    ),
    misreads(
        reductions.norm_with_axes_input,
        "The norms ignore `axes` where it is an input, and reduce all axes.",
        name="reduce-axes-ignored",
        on="trt<9",
        advice="Export with opset 17 or lower.",
    ),
    misreads(
        reductions.float_log_sum_exp,
        "ReduceLogSumExp does not subtract the maximum, so it overflows from 89 on in FP32 and from 12 on in FP16.",
        name="log-sum-exp-overflows",
        on="trt rtx<1.7",
        advice="Subtract the maximum first.",
    ),
    misreads(
        reductions.long_half_sum,
        "ReduceLogSumExp holds its sum in FP16, where it overflows.",
        on="rtx>=1.7",
        advice="Compute it in FP32.",
    ),
    misreads(
        reductions.log_softmax_of_wide_gap,
        "LogSoftmax is the Log of a Softmax, so it gives minus infinity where a probability underflows.",
    ),
    misreads(
        reductions.reduce_of_no_axis,
        "A reduction over no axis gives its input, without the absolute value, the square or the logarithm.",
        *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare"),
        name="reduce-noop-skipped",
        on="trt>=9 rtx",
    ),
    misreads(reductions.second_cumsum, "Two CumSums of one tensor both give the result of the first.", on="trt>=10.8"),
    # Indexing
    refuses(
        indexing.scatter_reduction,
        {"ScatterND": "trt>=10 rtx", "ScatterElements": "rtx"},
        error="ScatterND with reduction is not supported / Unsupported reduction type",
        advice=_SCATTER_ADVICE,
    ),
    misreads(
        indexing.scatter_reduction,
        "The `reduction` of a scatter is ignored, so the updates overwrite the data.",
        name="scatter-reduction-ignored",
        on="trt<10",
        advice=_SCATTER_ADVICE,
    ),
    refuses(indexing.scatter_mean_or_narrow, name="scatter-beyond-plugin", on="trt>=10", advice=_SCATTER_ADVICE),
    refuses(indexing.scatter_explicit_none, on="trt>=10<10.9", error="Attribute reduction is not supported"),
    refuses(
        indexing.tensor_scatter_form,
        on="trt>=10.15 rtx",
        error="The past_cache tensor is required to be 4D / Sequence dimension must be -2 / Only linear mode is "
        "supported",
    ),
    refuses(
        indexing.tensor_scatter_cache,
        on="trt>=10.15 rtx",
        error="The cache tensor must be a network input / The output tensor must be a network output",
    ),
    refuses(
        indexing.one_hot_dynamic_depth,
        on="trt<8.6 trt>=10 rtx",
        error="Depth input of IOneHotLayer must be a build time constant",
    ),
    refuses(indexing.one_hot_of_sizes, on="trt<10", error="an IIOneHotLayer cannot be used to compute a shape tensor"),
    refuses(indexing.eye_like_dynamic, error="Eyelike does not work for dynamically shaped tensors."),
    misreads(
        indexing.trilu_default,
        "Trilu without `upper` keeps the lower triangle, where ONNX keeps the upper one.",
        advice="Set `upper` explicitly.",
    ),
    refuses(indexing.trilu_rank, on="trt<8.6", error="Trilu input must have 2 or 3 input dimensions!"),
    misreads(
        indexing.trilu_of_infinity,
        "Trilu makes its zeros by multiplying the data by 0, so an infinity leaves NaN there.",
        on="trt<10.3",
        advice="Mask with a large finite number.",
    ),
    refuses(indexing.reverse_dynamic_batch, on="trt<8.6", error="does not support dynamic ReverseSequence lengths"),
    refuses(indexing.scatter_past_axis, error="Indices dimensions must be less than data dimensions!"),
    refuses(indexing.negative_pad, on="trt<11", error="Failed to convert padding!"),
    misreads(
        indexing.cut_and_copy,
        "Pad copies from the whole axis, where ONNX copies from what its negative amount leaves.",
        on="trt>=11 rtx",
    ),
    refuses(indexing.pad_wrap, on="trt<10", error="Unsupported pad mode"),
    # Inputs that configure an operator
    refuses(
        initializers.computed_setting,
        *REDUCTIONS,
        "Dropout",
        "STFT",
        {"CumSum": "trt<10.8", "Pad": "trt<10.4", "Slice": "trt<10.3", "Squeeze": "trt<10.7", "Unsqueeze": "trt<10.7"},
        {"TopK": "trt<8.6"},
        name="input-must-be-initializer",
        error="Axis input must be an initializer! / Axis input must resolve to a build-time constant",
    ),
    refuses(
        initializers.run_time_setting,
        {
            "CumSum": "trt>=10.8 rtx",
            "OneHot": "trt<8.6 trt>=10 rtx",
            "Squeeze": "trt>=10.7 rtx",
            "Unsqueeze": "trt>=10.7 rtx",
        },
        name="input-must-be-constant",
        error="must be a build-time constant",
    ),
    # Shapes
    refuses(
        shapes.squeeze_without_axes,
        on="trt rtx<1.7",
        error="Cannot infer squeeze dimensions from a dynamic shape! Please re-export your model with the Squeeze axes",
        advice=_NAME_THE_AXES,
    ),
    misreads(
        shapes.squeeze_without_axes,
        "Squeeze without axes keeps each dynamic axis, also when its size is 1.",
        name="squeeze-keeps-dynamic-axes",
        on="rtx>=1.7",
        advice=_NAME_THE_AXES,
    ),
    misreads(
        shapes.shape_range,
        "Shape ignores `start` and `end`.",
        name="shape-range-ignored",
        on="trt<9",
        advice="Slice the whole shape instead.",
    ),
    misreads(
        shapes.split_num_outputs,
        "The parser ignores Split's `num_outputs`, which allows a shorter last part.",
        on="trt<10",
        advice="Export the model with opset 17.",
    ),
    refuses(
        shapes.slice_without_axes,
        error="The shape of input starts misaligns with the shape of input axes",
        advice="Name the axes.",
    ),
    refuses(
        shapes.rank_too_high,
        error="would produce a tensor with rank greater than Dims::MAX_DIMS",
        advice="Merge neighbouring axes before the export.",
    ),
    refuses(
        volumes.tensor_too_large,
        on="trt<10.10",
        error="tensor volume exceeds (2^31)-1",
        advice="Lower the profile's greatest shapes, or run the model on tiles.",
    ),
    refuses(
        shapes.wildcard_beside_zero,
        on="trt<9",
        error="reshape wildcard -1 has infinite number of solutions or no solution",
    ),
    # Sizes that depend on the data
    refuses(
        sizes.size_from_unfit_input,
        on="trt>=10 rtx",
        error=_NOT_A_SHAPE_TENSOR,
        advice="Pass the size as an INT64 input.",
    ),
    refuses(sizes.scales_from_unfit_input, on="trt>=10 rtx", error=_NOT_A_SHAPE_TENSOR),
    refuses(sizes.one_step_from_end, on="rtx", error="Assertion x != nullptr failed. In setFaultMessage"),
    refuses(
        sizes.non_zero,
        on="rtx",
        error="Plugin not found, are the plugin name, version, and namespace correct?",
        advice="Compute on all elements and select with Where, or load a plugin for NonZero.",
    ),
    refuses(
        sizes.float_range_of_data_size,
        on="rtx",
        error="Assertion bound >= 0 failed. In checkVolume",
        advice="Count in integers, then cast.",
    ),
    # Elementwise and random operators
    refuses(
        elementwise.floored_float_mod, error="The fmod attribute is set to 0. Inputs cannot be of floating point types."
    ),
    refuses(elementwise.random_like_constant, on="trt", error="The input tensor cannot be an initializer."),
    misreads(
        elementwise.random_seed,
        "A random operator ignores its `seed`, so its numbers cannot be reproduced from it.",
        name="random-seed-ignored",
        advice="Feed the noise as an input if runs must repeat.",
    ),
    misreads(
        hashes.hash_overflows,
        "INT64 is computed in 32 bits, so a product overflows before its remainder is taken.",
        on="trt<9",
        advice="Take the remainder of each factor first.",
    ),
]
