"""TensorRT's limits on attention, convolutions, pooling, norms, recurrent layers, matrix products and images."""

from __future__ import annotations

from polyfix.forms import (
    attention,
    convolution,
    images,
    matrices,
    norms,
    pooling,
    recurrent,
)
from polyfix.targets.table import misreads, refuses

_STATE_THE_PADS = "Give `pads` and `output_padding` in place of `output_shape`."
_AS_MATMUL = "Export attention as MatMul, Softmax and MatMul."
_UNOPTIMIZED = "Give polyfix the model from before ONNX Runtime's optimizer."
_PADDING_TOO_LARGE = "the padding size is larger than or equal to the filter size for exclusive-counting pooling"

TABLE = [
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
    refuses(
        matrices.integer_einsum,
        error="Found unsupported input type of INT32",
        advice="Export the model with a float type here.",
    ),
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
    refuses(
        images.resize_after_loop,
        on="rtx",
        error="Resize shape dims should be non-negative / insert_point is not in bb.",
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
]
