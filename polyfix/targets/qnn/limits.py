"""What the HTP refuses or gets wrong, as its simulator shows it. Each limit's name gets the prefix `htp-`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from polyfix.facts import NodeView
from polyfix.forms import (
    angles,
    attention,
    branches,
    convolution,
    elementwise,
    hashes,
    images,
    indexing,
    logarithms,
    matrices,
    norms,
    operators,
    pooling,
    quantization,
    recurrent,
    reductions,
    shapes,
    sizes,
    spelled_out,
    spelling,
    types,
    units,
)
from polyfix.targets.qnn.missing import lacks_operator, lacks_type
from polyfix.targets.table import Entry, misreads, refuses

_NOT_ADDED = "Failed to add node."
_RETYPE = "Export the model with another type here."

_ENTRIES = [
    # Operators
    misreads(
        operators.window_or_crd_mode,
        "The provider ignores Attention's window and SpaceToDepth's `mode`.",
        name="ignored-attribute",
    ),
    misreads(
        operators.version_before_11,
        "The provider reads Clip and Resize as in opset 11, so an older Clip loses its bounds.",
        name="old-version",
        advice="Export the model with opset 11 or later.",
    ),
    refuses(
        operators.missing_operator,
        when=lacks_operator,
        cause="The HTP does not have this operator.",
        error="Operators of type `...` are not supported by QNN EP.",
        advice="Export the model without this operator, or leave this part to the CPU (--split).",
    ),
    refuses(
        operators.missing_operator,
        "EyeLike",
        cause="The HTP does not have EyeLike.",
        name="eye-like",
        error="Operators of type `EyeLike` are not supported by QNN EP.",
    ),
    refuses(
        operators.missing_operator,
        "Loop",
        cause="The HTP does not have Loop.",
        name="loop",
        error="Operators of type `Loop` are not supported by QNN EP.",
        advice="Give the loop a fixed number of iterations, or run its body as a model of its own.",
    ),
    refuses(branches.branch_reads_outer_constant, error="If implicit input is produced outside the QNN partition"),
    # Attention
    refuses(
        attention.attention_mask_form,
        name="attention",
        error="Attention: boolean attn_mask is not supported / Attention: nonpad_kv_seqlen is not supported by QNN EP",
    ),
    # Convolutions
    refuses(
        convolution.dilated_transpose,
        error="QNN's TransposeConv2d operator only supports default dilation values of 1.",
    ),
    misreads(
        convolution.result_past_kernel,
        "Where no tap of a ConvTranspose reaches, its result can hold what was in memory before.",
    ),
    misreads(
        convolution.shared_weights,
        "The provider lays out a convolution's weights once, for the first operator that reads them. The next one "
        "then computes something else, or is refused.",
    ),
    # Pooling
    refuses(
        pooling.pool_dilation_or_volume,
        name="pool-mode",
        error="QNN Pool only supports dilations 1! / QNN NPU does not support PoolMax3d!",
    ),
    misreads(
        pooling.padded_average,
        "AveragePool gives wrong values, or crashes, where its window reaches past the data.",
        advice="Export it without padding.",
    ),
    misreads(
        pooling.window_starts_in_padding,
        "With `ceil_mode`, pooling keeps a last window that starts past the input, which ONNX drops.",
    ),
    misreads(pooling.padded_halving, "MaxPool of 2 with a stride of 2 takes the padding at the start for zeros."),
    misreads(pooling.padded_lp_pool, "LpPool gives wrong values with most kinds of padding."),
    refuses(pooling.lp_pool_ceil_mode, error="QNN LpPool: ceil_mode=1 is only supported on the QNN GPU backend."),
    misreads(
        pooling.quantized_overhang,
        "A quantized AveragePool with `ceil_mode` or uneven pads is wrong at the edges, or crashes.",
        advice="Export it with even pads, and without `ceil_mode`.",
    ),
    refuses(pooling.pool_indices, error="QNN Pool only supports 1 output!"),
    # Norms
    refuses(norms.layer_norm_outputs, error="QNN LayerNorm only support 1 output."),
    refuses(
        norms.norm_over_inner_axes,
        name="norm-axis",
        error="QNN LayerNorm on HTP only supports normalization along the last axis.",
    ),
    refuses(norms.norm_order_or_l1, name="norm-order", error="QNN LpPool only supports p=1 or p=2."),
    refuses(
        norms.norm_of_volume,
        error="QNN BatchNorm only supports input ranks of size <= 4. / QNN InstanceNorm only supports input ranks of "
        "size 3 or 4.",
    ),
    refuses(norms.computed_statistics, error="QNN BatchNorm doesn't support dynamic scale."),
    # Formulas that overflow FP16
    misreads(pooling.pooled_squares_overflow, "LpPool overflows FP16 in its squares, from a result of 256 on."),
    misreads(
        spelled_out.length_overflows,
        "ReduceL2 overflows FP16 in its sum of squares, from a result of 256 on.",
        advice="Export it as LpNormalization.",
    ),
    misreads(
        spelled_out.spelled_out_norm,
        "A LayerNorm or RMSNorm that is spelled out overflows FP16 in its squares, from values of 256 on.",
        name="spelled-norm",
        advice="Export the model with opset 17 for LayerNorm, or 23 for RMSNorm.",
    ),
    misreads(
        spelled_out.spelled_out_length,
        "The root of a sum or a mean of squares overflows FP16 on the way, from a result of 256 on at the latest.",
        name="spelled-length",
        advice="Export it as LayerNormalization or LpNormalization.",
    ),
    misreads(
        angles.wave_of_positions,
        "FP16 rounds a position times a frequency coarsely, and the HTP's Sin and Cos are wrong on large angles.",
        advice="Give the model the sines and cosines as inputs.",
    ),
    misreads(
        logarithms.log_beyond_fp16,
        "A power, a large factor or a tiny floor ahead of a Log leaves the range of FP16.",
        advice="Compute the spectrogram ahead of the model.",
    ),
    # LSTM, GRU and RNN
    refuses(recurrent.recurrent_layout, "GRU", "LSTM", error="QNN EP doesn't support layout=1 for GRU"),
    misreads(
        recurrent.short_sequences,
        "GRU and LSTM refuse `sequence_lens` that differ, and run past the end of equal ones.",
        "GRU",
        "LSTM",
    ),
    refuses(
        recurrent.unusual_cell,
        "GRU",
        "LSTM",
        error="QNN EP doesn't support clip for GRU. / QNN EP doesn't support non-default activations for LSTM.",
    ),
    misreads(recurrent.lstm_input_forget, "The provider ignores LSTM's `input_forget`."),
    # Matrix products and transforms
    refuses(matrices.gemm_scaled, name="gemm", error="QNN FullyConnected Op only support alpha=1.0."),
    misreads(
        units.unsigned_wide_product,
        "A MatMul of two computed UINT16 tensors is some per cent off, where one with an INT16 second factor is right.",
        advice="Quantize its second input to INT16, symmetrically.",
    ),
    refuses(matrices.einsum_beyond_matmul, name="einsum", error="Einsum unsupported equation"),
    # Images
    misreads(
        images.resize_beyond_sizes,
        "Resize has no antialiasing or cropping on the HTP, takes its scales from the sizes, and rounds in "
        "its own way.",
        name="resize",
        error="Resize doesn't support anti-aliasing. / Resize does not support coordinate_transformation_mode",
    ),
    refuses(
        images.resize_beyond_space,
        error="Resize may only change the spatial dimensions. / Resize input must have a rank >= 3.",
    ),
    misreads(images.interpolated_volume, "Resize of a volume gives other values unless its mode is `nearest`."),
    misreads(
        images.grid_sample_beyond_bilinear,
        "GridSample samples only images on the HTP, has no cubic mode, and rounds ties up in the nearest mode.",
        name="grid-sample",
        error="GridSample does not support mode cubic",
    ),
    # Reductions and ranking
    refuses(reductions.last_index, error="QNN ArgMax/ArgMin only support select_last_index=0."),
    refuses(
        reductions.reduce_of_no_axis,
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
        "ReduceSum",
        name="reduce-noop",
        error="QNN EP: does not support NoOp for reduction operators with empty axes.",
    ),
    misreads(
        reductions.float_log_sum_exp,
        "ReduceLogSumExp gives other numbers where its operands lie more than 88 apart.",
        name="log-sum-exp",
    ),
    misreads(reductions.log_softmax_of_wide_gap, "LogSoftmax gives other numbers where scores lie more than 88 apart."),
    misreads(
        reductions.top_k_of_ties,
        "Of equal elements TopK takes the last first, where ONNX takes the first.",
        advice="Make the elements differ, by adding a fraction of their position.",
    ),
    refuses(reductions.int64_top_k_of_inner_axis, error="Failed to create manually inserted Qnn Transpose node"),
    refuses(reductions.cumsum_mode, error="QNN only supports default value 0 for exclusive attribute"),
    refuses(types.integer_ranking, "ArgMin", name="integer-arg-min", error=_NOT_ADDED),
    refuses(spelling.axis_from_end, error="Expected axis must be smaller than rank"),
    # Indexing
    refuses(
        indexing.scatter_beyond_sum,
        name="scatter-reduction",
        error=f"ScatterND does not support reduction max / {_NOT_ADDED}",
    ),
    refuses(
        indexing.gather_nd_form,
        name="gather-nd",
        error="Failed to create GatherND node. / Failed to finalize QNN graph.",
    ),
    refuses(indexing.strided_integer_slice, error="QNN_COMMON_ERROR_MEM_ALLOC"),
    refuses(indexing.gather_gives_int64_output, error=_NOT_ADDED),
    misreads(indexing.negative_index, "GatherElements and ScatterElements skip a negative index on the HTP."),
    misreads(
        indexing.one_hot_index_form,
        "OneHot takes no float indices on the HTP, and skips negative ones.",
        name="one-hot",
    ),
    refuses(
        indexing.pad_form,
        name="pad-mode",
        error=f"QNN Pad doesn't support axes. / Pad mode only support constant. / {_NOT_ADDED}",
    ),
    # Shapes
    refuses(shapes.rank_above_five, name="rank", error=_NOT_ADDED, advice="Merge neighbouring axes before the export."),
    refuses(shapes.dynamic_input, error="Cannot get shape"),
    refuses(
        shapes.empty_tensor,
        error="Failed to compose Qnn graph. / Floating point exception",
        advice="Give each axis a size over 0.",
    ),
    # Sizes that depend on the data
    refuses(
        sizes.size_from_data,
        name="computed-shape",
        advice="Make the size a constant (--freeze-input), or leave this part to the CPU (--split). "
        "If a selection such as NonZero or NMS sets it, outside any If or Loop, --fixed-outputs can pad it.",
    ),
    # Elementwise and random operators
    refuses(
        elementwise.truncated_float_mod,
        name="float-fmod",
        error="QNN Mod Op only support fmod == 0 for now.",
        advice="Export it as x - floor(x / y) * y.",
    ),
    refuses(elementwise.computed_bound, error="QNN doesn't support dynamic min/max."),
    misreads(
        elementwise.power_of_negative_zero,
        "Pow gives -4 for the square of -0, to which FP16 rounds each tiny negative number.",
        advice="Export a square as Mul.",
    ),
    refuses(elementwise.comparison_without_shape, error="Cannot get shape"),
    refuses(elementwise.single_operand, error="QNN EP requires Max to have at least 2 inputs."),
    misreads(
        elementwise.infinity_test,
        "What has overflowed on the HTP does not equal infinity, unless it has passed a Relu.",
    ),
    misreads(
        elementwise.nan_guard,
        "Softmax gives no NaN on the HTP for a row that is all minus infinity, so the guard behind it misses that row.",
    ),
    misreads(
        elementwise.cast_of_sign_or_byte,
        "A Cast to BOOL gives false for a negative integer and refuses FLOAT16, and a Cast from UINT8 to a float gives "
        "other numbers.",
        name="cast",
        advice=_RETYPE,
    ),
    misreads(elementwise.exp_underflows, "Below -88, Exp and Softplus give large numbers of either sign, and not 0."),
    misreads(
        quantization.lone_quantization,
        "Between float operators, a QuantizeLinear and DequantizeLinear can be dropped, so nothing is rounded.",
    ),
    misreads(elementwise.division_by_power_of_two, "A division by a power of two rounds down, and not toward zero."),
    misreads(elementwise.integer_outer_product, "Mul of integers pairs the wrong elements where both are broadcast."),
    misreads(elementwise.cast_to_byte, "A Cast to UINT8 saturates, where ONNX keeps the low 8 bits."),
    misreads(elementwise.cast_of_truncated, "Two Casts in a row are merged, so `x.long().float()` keeps its fraction."),
    refuses(elementwise.cast_of_transposed, error="QNN graph execute error"),
    # Element types
    refuses(types.int64_output, error=f"{_NOT_ADDED} / Failed to create Cast node."),
    refuses(
        types.missing_type,
        when=lacks_type,
        cause="Outside quantized operators, the HTP computes only in FLOAT, FLOAT16, INT32, INT64 and BOOL.",
        error="Failed to map Onnx data type to Qnn data type! / Unsupported FP64 data type in graph IO. / "
        f"{_NOT_ADDED}",
        advice=_RETYPE,
    ),
    refuses(
        types.integer_data,
        *("Gemm", "MatMul", "Neg", "PRelu", "Pad", "Pow", "ReduceL2", "ReduceMean", "Relu", "Resize", "Sign"),
        error=_NOT_ADDED,
        advice=_RETYPE,
    ),
    misreads(
        types.integer_mod,
        "The HTP computes the Mod of integers in FP16, which is wrong past 2,048.",
        advice="Export it as Div, Mul and Sub.",
    ),
    refuses(types.int64_data, "Transpose", name="int64-transpose", error=_NOT_ADDED, advice=_RETYPE),
    refuses(types.bool_data, "Equal", "Pad", "ReduceMax", "ReduceMin", "Where", error=_NOT_ADDED, advice=_RETYPE),
    refuses(types.integer_exponent, error=_NOT_ADDED, advice=_RETYPE),
]


def _unless_folded(entry: Entry) -> Entry:
    """ONNX Runtime folds a node with constant results before the provider looks, so such a node is over no limit."""

    def test(node: NodeView) -> Any:
        return not all(fact.is_constant for fact in node.outputs) and entry.limit.test(node)

    return Entry(replace(entry.limit, name=f"htp-{entry.limit.name}", test=test), entry.versions)


TABLE = [
    misreads(
        hashes.hash_overflows,
        "INT64 is computed in 32 bits, so a product overflows before its remainder is taken.",
        advice="Take the remainder of each factor first.",
    ),
    *map(_unless_folded, _ENTRIES),
]
