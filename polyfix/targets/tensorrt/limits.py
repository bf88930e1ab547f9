"""What TensorRT (`trt`) and TensorRT-RTX (`rtx`) refuse or misread, by version.

The entries for TensorRT-RTX 1.7 are tested against it. The others are read from NVIDIA's parsers and release notes.
"""

from __future__ import annotations

from polyfix.forms import (
    attention,
    branches,
    convolution,
    elementwise,
    hashes,
    images,
    indexing,
    initializers,
    loops,
    matrices,
    norms,
    operators,
    pooling,
    quantization,
    recurrent,
    reductions,
    shapes,
    sizes,
    spelling,
    types,
    volumes,
)
from polyfix.forms.form import ANY
from polyfix.ir.traits import COMPARISONS, REDUCTIONS
from polyfix.targets.table import misreads, refuses
from polyfix.targets.tensorrt.missing import MISSING, lacks_operator, lacks_type

_SCATTER_ADVICE = "Give a profile that bounds the number of updates, or use a plugin."
_NOT_A_SHAPE_TENSOR = (
    "is a shape tensor and must have type Int32 or Int64 / Assertion !isInFlight(p.second.symbolicRep) failed"
)
_NAME_THE_AXES = "Give a profile in which each axis is always 1 or never 1, or name the axis at export: squeeze(dim)."
_STATE_THE_PADS = "Give `pads` and `output_padding` in place of `output_shape`."
_SYMMETRIC = "Quantize to symmetric INT8: in ONNX Runtime, QInt8 with ActivationSymmetric and WeightSymmetric."
_ONLY_BEFORE_DQ = "Quantized constant is only allowed before DQ or PLUGIN_V2 or kPLUGIN_V3 node"
_NEEDS_TRIP_COUNT = "Give the Loop a trip count: write it as `for i in range(n)`."
_ARITHMETIC = ("Abs", "Add", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Where")
_RETYPE = "Export the model with another type here."
_AS_MATMUL = "Export attention as MatMul, Softmax and MatMul."
_UNOPTIMIZED = "Give polyfix the model from before ONNX Runtime's optimizer."
_BRANCHES_DIFFER = "IIfConditionalOutputLayer inputs must have the same shape"
_NEEDS_MATRIX = "at least 2 dimensions are required for input"
_PADDING_TOO_LARGE = "the padding size is larger than or equal to the filter size for exclusive-counting pooling"

TABLE = [
    # Operators
    refuses(
        operators.missing_operator,
        MISSING,
        ANY,
        when=lacks_operator,
        cause="The compiler does not have this operator.",
        error="No importer registered for op / Plugin not found, are the plugin name, version, and namespace correct?",
        advice="Export the model without this operator, or load a plugin for it.",
    ),
    refuses(operators.local_function, on="trt<9", error="No importer registered for op"),
    refuses(operators.call_without_input, on="trt>=9 rtx", error="Could not find mapping of local function input!"),
    misreads(
        operators.function_name_taken,
        "The parser ignores a function's domain, and takes another function or the standard operator of that name.",
        on="trt>=9 rtx",
    ),
    misreads(
        operators.function_input_hidden,
        "A function reads the outer tensor that has the name of its input, and not what the call passes.",
        on="trt>=9<10.8",
        error="does not correspond to an outside scope name. Behavior may be incorrect.",
    ),
    misreads(
        operators.attribute_too_new,
        "The parser is older than this attribute, and ignores it.",
        advice="Export the model with opset 24 or lower.",
    ),
    # Rare ways to write a node
    misreads(spelling.listed_integers, "A Constant's `value_int` is read as 0, and `value_ints` as empty.", on="trt<9"),
    refuses(
        spelling.unnamed_input,
        *spelling.unnamed_input.operators,
        {"ConvTranspose": "trt", "LayerNormalization": "trt<9"},
        error="Trying to access weights or a null tensor!",
    ),
    refuses(spelling.skipped_input, {"DeformConv": "trt>=10.1", "Slice": "trt<10.9"}),
    refuses(spelling.resize_empty_sizes, error="The shape of weights must align with input data"),
    refuses(spelling.empty_axes, *REDUCTIONS, {"Unsqueeze": "trt<10.7"}, on="trt<9", error="Attribute not found: axes"),
    misreads(
        spelling.axes_input,
        "The parser is older than the input `axes`: a reduction takes all axes, and Pad is refused.",
        on="trt<9",
        advice="Export the model with opset 17.",
    ),
    refuses(
        spelling.implied_kernel_shape,
        on="trt<11",
        error="The input tensor shape misaligns with the input kernel shape",
    ),
    refuses(
        spelling.pads_beside_auto_pad,
        on="trt>=10 rtx",
        error="Pads attribute should not be specified with SAME_LOWER or SAME_UPPER auto padding!",
    ),
    refuses(spelling.implied_zero_point, on="trt<9", error="requires 3 inputs for the DequantizeLinear operator"),
    misreads(
        spelling.implied_quantization_axis,
        "Without `axis`, the scales are laid along axis 0, where ONNX lays them along axis 1.",
        on="trt",
    ),
    # Attention
    refuses(
        attention.attention_form,
        on="trt>=10.14 rtx",
        error="TensorRT only supports Attention nodes with one output / Setting softcap is not supported in TensorRT",
        advice=_AS_MATMUL,
    ),
    refuses(attention.attention_rank, on="trt>=10.14", advice=_AS_MATMUL),
    refuses(
        attention.attention_kernel,
        on="trt>=10.14 rtx",
        error="Attention operation was not supported by a dedicated kernel",
        advice=_AS_MATMUL,
    ),
    refuses(attention.attention_shared_input, on="trt>=10.14 rtx", error="Segmentation fault", advice=_AS_MATMUL),
    refuses(
        attention.multi_head_attention_form,
        on="rtx>=1.7",
        error="TensorRT-RTX only supports MultiHeadAttention with a single context output",
        advice=_UNOPTIMIZED,
    ),
    refuses(
        attention.rotary_form,
        on="trt>=10.15 rtx",
        error="cosCache has batch size 1 but must have the same batch size as input / hiddenSize must be divisible",
    ),
    # If
    refuses(branches.if_branch_ranks, error=_BRANCHES_DIFFER),
    refuses(branches.if_branch_shapes, on="trt<10.11", error=_BRANCHES_DIFFER),
    refuses(
        branches.branches_partly_share_shape,
        on="rtx",
        error="CHECK(static_cast<size_t>(i) < op->input_size()) failed",
        advice="Give both branches' outputs the same shape.",
    ),
    # Loop and Scan
    refuses(
        loops.loop_condition_absent, error="Node input was not registered", advice="Give the Loop a condition input."
    ),
    refuses(
        loops.loop_counter_absent,
        error="Node input was not registered",
        advice="Give the Loop a trip count below 2,147,483,647.",
    ),
    misreads(loops.scalar_loop_counter, "A Loop's iteration number is a vector, and not a scalar.", on="trt<8.6"),
    refuses(
        loops.scan_output_unbounded,
        on="trt>=10.11 rtx",
        error="TensorRT cannot infer the shape of scan output since no trip limit was set",
        advice=_NEEDS_TRIP_COUNT,
    ),
    misreads(
        loops.scan_output_unbounded,
        "Without a trip count, a Loop's scan outputs get 1,024 rows, however often it runs.",
        name="scan-output-of-1024",
        on="trt<10.11",
        advice=_NEEDS_TRIP_COUNT,
    ),
    misreads(
        loops.scan_output_after_exit,
        "A Loop's scan outputs are as long as its trip count, even when its condition ends it sooner.",
        advice="Count the iterations, and slice the scan outputs to that number.",
    ),
    refuses(
        loops.carried_shape_changes,
        error="inputs to IRecurrenceLayer have different shapes",
        advice="Carry a buffer of the final size, and write into it.",
    ),
    refuses(
        loops.loop_sizes_vary,
        error="Assertion newNodeOrder.size() == g.nodes.size() failed / cannot be used to compute a shape tensor",
        advice="Mask in place of slicing. If x[i:i+k] always lies inside x, give --enable assume-window-inside.",
    ),
    refuses(
        loops.body_with_sequence,
        error="No importer registered for op: SequenceInsert",
        advice="Export it with tensors in place of lists: a buffer of the final size, or one output for each element.",
    ),
    refuses(
        loops.scan_negative_axis,
        error="ILoopOutputLayer has illegal `axis` of value 7",
        advice="Count the axes from the front.",
    ),
    # Convolutions
    refuses(convolution.conv_rank, error="(kernelSize).nbDims == 2 || (kernelSize).nbDims == 3"),
    refuses(
        convolution.output_shape_unreachable,
        error="TensorRT does not support negative pre-padding in the ConvTranspose operator!",
        advice=_STATE_THE_PADS,
    ),
    misreads(
        convolution.output_shape_uneven,
        "ConvTranspose crops an odd excess over `output_shape` at the wrong end, and ignores it beside `auto_pad`.",
        name="output-shape-misread",
        advice=_STATE_THE_PADS,
    ),
    misreads(
        convolution.output_padding_with_auto_pad,
        "ConvTranspose ignores `output_padding` beside `auto_pad`.",
        name="output-padding-ignored",
        advice="Give `pads` in place of `auto_pad`.",
    ),
    misreads(
        convolution.computed_bias_before_padding,
        "ConvTranspose leaves a computed bias out of the elements that `output_padding` adds.",
    ),
    refuses(
        convolution.dynamic_channels,
        on="trt<9",
        error="number of channels in input tensor to a convolution layer must not be dynamic",
    ),
    refuses(
        convolution.number_added_to_conv,
        on="rtx",
        error="CHECK(nbdims_bias == 4 || nbdims_bias == 5) failed",
        advice="Fold the number into the bias at export.",
    ),
    # Pooling
    refuses(pooling.pool_dilation, error="This version of TensorRT does not support dilations other than 1."),
    refuses(
        pooling.pool_rank,
        error="The attribute kernel_shape misaligns with the shape of the input tensor. / (windowSize).nbDims == 2 "
        "|| (windowSize).nbDims == 3",
    ),
    refuses(pooling.pool_window, error="volume(windowSize) < maxKernelDimsProduct((windowSize).nbDims)"),
    misreads(
        pooling.window_past_input,
        "A window that is larger than its input gives an empty result, or a mean over the whole window.",
        advice="Use global pooling.",
    ),
    refuses(pooling.pool_of_large_batch, on="trt>=10.13", error="Cask Pooling Runner Execute Failure"),
    refuses(
        pooling.pool_padding,
        error=_PADDING_TOO_LARGE,
        advice="Pad by less than the kernel: a window that lies wholly in the padding has no mean.",
    ),
    misreads(
        pooling.window_starts_in_padding,
        "With `ceil_mode`, pooling keeps a last window that starts past the input, which ONNX drops.",
        error=_PADDING_TOO_LARGE,
        advice="Pad the end of each axis explicitly, in place of `ceil_mode`.",
    ),
    refuses(
        pooling.pool_indices, error="This version of TensorRT doesn't support mode than 1 outputs for MaxPool nodes!"
    ),
    misreads(pooling.lp_pool_ceil_mode, "The `ceil_mode` of LpPool is ignored.", on="trt<10"),
    refuses(
        pooling.lrn_form,
        error="windowSize >= kLRN_MIN_WINDOW && windowSize <= kLRN_MAX_WINDOW && (windowSize & 0x1) / at least 4 "
        "dimensions are required for input",
    ),
    # Norms
    misreads(
        norms.group_norm_per_channel,
        "The parser takes GroupNormalization's scale and bias per group, and since opset 21 they are per channel.",
        on="trt<10.9",
    ),
    refuses(norms.group_norm_rank, error="Input to normalization should be at least 3D"),
    refuses(
        norms.layer_norm_outputs,
        error="This version of TensorRT doesn't support mode than 1 outputs for LayerNormalization",
    ),
    refuses(norms.instance_norm_form, on="trt<10", error="The scale tensor is required to be an initializer."),
    refuses(
        norms.batch_norm_training,
        error="This version of TensorRT does not support training_mode == 1 in BatchNormalization",
        advice="Export the model in evaluation mode.",
    ),
    refuses(
        norms.simplified_norm_form,
        on="rtx>=1.7",
        error="only support output and input_skip_bias_sum in SkipSimplifiedLayerNormalization",
        advice=_UNOPTIMIZED,
    ),
    refuses(norms.norm_order, error="Only L1 and L2 normalization are supported."),
    misreads(
        norms.odd_global_norm,
        "GlobalLpPool takes no absolute values, which matters for an odd `p`.",
        name="norm-without-abs",
    ),
    # LSTM, GRU and RNN
    misreads(
        recurrent.recurrent_layout,
        "A recurrent operator ignores `layout=1`, and takes the batch for the sequence.",
        advice="Export it with the sequence axis first.",
    ),
    refuses(
        recurrent.recurrent_directions_differ,
        error="The parser does not currently support cases where activations for the reverse pass",
        advice="Export the two directions as separate nodes.",
    ),
    refuses(recurrent.recurrent_hidden_size, error="Attribute not found: hidden_size", advice="Set `hidden_size`."),
    refuses(
        recurrent.lstm_input_forget,
        error="Coupled input/forget is unsupported in the LSTM converter",
        advice="Export it uncoupled.",
    ),
    refuses(
        recurrent.recurrent_affine_activation,
        error="Unknown activation type: Affine",
        advice="Export the cell as a Loop.",
    ),
    refuses(recurrent.widened_recurrent_input, on="trt>=10 rtx", error="Mismatched number of elements in reshape op"),
    # Matrix products and transforms
    refuses(matrices.gemm_rank, error="GEMM must have 2D inputs!"),
    refuses(matrices.vector_times_batch, error="reshape changes volume"),
    refuses(matrices.einsum_upper_case, error="Invalid character(s) in Einsum equation"),
    refuses(
        matrices.einsum_form,
        on="trt<10.12",
        error="ellipsis is not permitted in Einsum equation / operations are not permitted in Einsum equation",
    ),
    refuses(matrices.einsum_operands, on="trt<10"),
    refuses(matrices.integer_einsum, error="Found unsupported input type of INT32", advice=_RETYPE),
    refuses(
        matrices.stft_complex_signal, on="trt>=10.5 rtx", error="TensorRT only supports STFT on real-valued signals!"
    ),
    refuses(matrices.half_stft, name="stft-precision", on="trt>=10.5"),
    # Images
    refuses(
        images.resize_mode,
        on="trt>=10 rtx",
        error="Antialiasing is not supported currently. / Only `stretch` is supported currently as "
        "`keep_aspect_ratio_policy`.",
    ),
    misreads(
        images.resize_mode,
        "Resize's antialiasing and aspect ratio policy are ignored.",
        name="resize-mode-ignored",
        on="trt<10",
    ),
    refuses(
        images.resize_coordinates,
        error="TensorRT only supports half_pixel, pytorch_half_pixel, tf_half_pixel_for_nn, asymmetric and "
        "align_corners transformation modes! / This version of TensorRT only support round_prefer_floor "
        "nearest mode in tf_half_pixel_for_nn!",
    ),
    refuses(
        images.resize_outer_axes,
        error="This version of TensorRT only supports linear resizing on the outermost 3 dimensions.",
    ),
    misreads(
        images.resize_axes, "The parser ignores Resize's `axes`.", on="trt<10", advice="Export the model with opset 17."
    ),
    refuses(
        images.resize_axes_unfilled,
        on="trt>=10 rtx",
        error="IResizeLayer::setOutputDimensions: Error Code 3 / `axes` attribute is supported with `scales` tensor "
        "only when it's trivial",
    ),
    refuses(
        images.grid_sample_volume,
        on="trt<11.2 rtx<1.7",
        error="INetworkDefinition::addGridSample: Error Code 3: API Usage Error",
    ),
    refuses(images.grid_sample_rank, error="elem(input.getDimensions().nbDims, {4, 5})"),
    misreads(
        images.grid_sample_mode_name,
        "GridSample's modes `linear` and `cubic`, so named since opset 20, are read as `nearest`.",
        on="trt<11.1 rtx<1.7",
        advice="Export with opset 19 or lower, where the modes are named bilinear and bicubic.",
    ),
    misreads(
        images.roi_align_default_ratio,
        "RoiAlign without `sampling_ratio` takes one sample in each bin, where ONNX adapts their number.",
        on="trt",
        advice="Set `sampling_ratio` explicitly.",
    ),
    refuses(images.deform_conv_form, on="trt>=10.1", error="TensorRT only supports DeformConv on 3D, or 4D tensors!"),
    misreads(
        images.nms_of_many_boxes,
        "Only the best 5,000 boxes of each batch item take part in NonMaxSuppression.",
        name="nms-drops-boxes",
        on="trt",
        advice="Give it a `score_threshold` that fewer boxes pass, or select the best boxes with TopK before it.",
    ),
    # Reductions and ranking
    refuses(
        reductions.top_k_too_large,
        error="K exceeds the maximum value allowed (3840)",
        advice="Keep at most 3,840 candidates at export, or use a plugin.",
    ),
    refuses(reductions.arg_max_of_vector, "ArgMax", "ArgMin", {"Hardmax": "trt>=10 rtx"}, error=_NEEDS_MATRIX),
    refuses(reductions.softmax_of_vector, on="rtx", error=_NEEDS_MATRIX),
    refuses(reductions.reduce_of_scalar, on="rtx", error="at least 1 dimensions are required for input"),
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
