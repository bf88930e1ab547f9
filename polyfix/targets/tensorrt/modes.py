"""Modes, ranks and sizes that the parser refuses in operators that it has."""

from __future__ import annotations

import math

import onnx_ir as ir

from polyfix.facts import NodeView, symbolic
from polyfix.facts.equations import einsum_labels
from polyfix.facts.operators.contraction import REDUCTIONS
from polyfix.facts.origins import origins
from polyfix.facts.view import normal_axis
from polyfix.targets.limits import limit

MAX_TOP_K = 3840
_MAX_CAP_ON_K = 2**16  # a higher bound on a K that follows an unbounded dimension says nothing of the model

_SCATTER_ADVICE = "Give a profile that bounds the number of updates, or use a plugin."
_POOLS = ("AveragePool", "LpPool", "MaxPool")


@limit(
    "TopK",
    error="K exceeds the maximum value allowed (3840)",
    advice="Keep at most 3,840 candidates at export, or use a plugin.",
    sees_profile=True,
)
def top_k_too_large(node: NodeView) -> str | None:
    """TopK gives at most 3,840 elements.

    A dynamic K builds, and fails when it runs. It is reported where the model or the profile bounds it above that.
    """
    (k,) = node.formulas("K") or [node.attr("k")]
    least, most = symbolic.bounds(k)
    if least > MAX_TOP_K:
        return f"K is {k}."
    is_bounded = most <= _MAX_CAP_ON_K or all(atom.hi < symbolic.MAX_INPUT_DIM for atom in symbolic.roots(k))
    return f"K can reach {most:,}." if is_bounded and most > MAX_TOP_K else None


@limit("ArgMax", "ArgMin", {"Hardmax": "trt>=10 rtx"}, error="at least 2 dimensions are required for input")
def arg_max_of_vector(node: NodeView) -> bool:
    """ArgMax, ArgMin and Hardmax need at least two axes."""
    return node[0].rank == 1


@limit("LogSoftmax", "Softmax", on="rtx", error=arg_max_of_vector.error)
def softmax_of_vector(node: NodeView) -> bool:
    """Since opset 13, Softmax and LogSoftmax need at least two axes."""
    return node.since >= 13 and node[0].rank == 1


@limit(*REDUCTIONS, on="rtx", error="at least 1 dimensions are required for input")
def reduce_of_scalar(node: NodeView) -> bool:
    """A reduction needs at least one axis."""
    return node[0].rank == 0 and not node.attr("noop_with_empty_axes")


def _reduction(node: NodeView) -> str | None:
    reduction = node.attr("reduction", "none")
    return None if reduction == "none" else f"The reduction is `{reduction}`."


@limit(
    {"ScatterND": "trt>=10 rtx", "ScatterElements": "rtx"},
    error="ScatterND with reduction is not supported / Unsupported reduction type",
    advice=_SCATTER_ADVICE,
)
def scatter_reduction(node: NodeView) -> str | None:
    """A scatter cannot combine its updates with the data."""
    return _reduction(node)


@limit("ScatterElements", "ScatterND", on="trt<10", advice=_SCATTER_ADVICE, misread=True)
def scatter_reduction_ignored(node: NodeView) -> str | None:
    """The `reduction` of a scatter is ignored, so the updates overwrite the data."""
    return _reduction(node)


@limit("ScatterElements", on="trt>=10", advice=_SCATTER_ADVICE)
def scatter_beyond_plugin(node: NodeView) -> bool:
    """The plugin behind ScatterElements has no `mean`, and reduces no BF16 or INT8 data."""
    lacks_type = node[0].dtype in (ir.DataType.BFLOAT16, ir.DataType.INT8)
    return node.attr("reduction") == "mean" or (lacks_type and _reduction(node) is not None)


@limit("ScatterND", on="trt>=10<10.9", error="Attribute reduction is not supported")
def scatter_explicit_none(node: NodeView) -> bool:
    """ScatterND must not have a `reduction` attribute, even `none`."""
    return "reduction" in node.node.attributes and _reduction(node) is None


@limit(
    "TensorScatter",
    on="trt>=10.15 rtx",
    error="The past_cache tensor is required to be 4D / Sequence dimension must be -2 / Only linear mode is supported",
)
def tensor_scatter_form(node: NodeView) -> bool:
    """TensorScatter needs rank 4, axis -2 and the linear mode."""
    return node.attr("mode") != "linear" or node[0].rank != 4 or normal_axis(node.attr("axis"), 4) != 2


@limit("Gemm", error="GEMM must have 2D inputs!")
def gemm_rank(node: NodeView) -> bool:
    """Gemm takes only matrices."""
    return node[0].rank != 2


@limit("MatMul", error="reshape changes volume")
def vector_times_batch(node: NodeView) -> bool:
    """MatMul of a vector by a batch of matrices needs a leading batch size of 1."""
    return node[0].rank == 1 and node[1].rank > 2 and node[1].dims[0] != 1


@limit("Einsum", error="Invalid character(s) in Einsum equation")
def einsum_upper_case(node: NodeView) -> bool:
    """The labels of Einsum must be in lower case."""
    return any(map(str.isupper, node.attr("equation")))


@limit(
    "Einsum",
    on="trt<10.12",
    error="ellipsis is not permitted in Einsum equation / operations are not permitted in Einsum equation",
)
def einsum_form(node: NodeView) -> bool:
    """Einsum has no ellipsis, diagonal or broadcasting."""
    if "..." in node.attr("equation"):
        return True
    shapes = [node[index].dims for index in range(len(node.inputs))]
    terms, _ = einsum_labels(node.attr("equation"), list(map(len, shapes)))
    units = set(zip("".join(terms), (dim == 1 for shape in shapes for dim in shape), strict=True))
    return any(len(set(term)) < len(term) for term in terms) or len(dict(units)) < len(units)


@limit("Einsum", on="trt<10")
def einsum_operands(node: NodeView) -> bool:
    """Einsum takes at most two inputs."""
    return len(node.inputs) > 2


@limit(*_POOLS, error="This version of TensorRT does not support dilations other than 1.")
def pool_dilation(node: NodeView) -> bool:
    """Pooling has no dilation."""
    return any(dilation != 1 for dilation in node.attr("dilations") or ())


@limit(
    *_POOLS,
    error="The attribute kernel_shape misaligns with the shape of the input tensor. / "
    "(windowSize).nbDims == 2 || (windowSize).nbDims == 3",
)
def pool_rank(node: NodeView) -> bool:
    """Pooling has at most three spatial axes, and LpPool at least two."""
    rank = len(node.attr("kernel_shape"))
    return rank > 3 or (rank == 1 and node.operator == "LpPool")


@limit(*_POOLS, error="volume(windowSize) < maxKernelDimsProduct((windowSize).nbDims)")
def pool_window(node: NodeView) -> bool:
    """A pooling window of one or two axes holds fewer than 100,000 elements."""
    kernel = node.attr("kernel_shape")
    return len(kernel) < 3 and math.prod(kernel) >= 100_000


@limit(
    "AveragePool",
    error="the padding size is larger than or equal to the filter size for exclusive-counting pooling",
    advice="Pad by less than the kernel: a window that lies wholly in the padding has no mean.",
)
def pool_padding(node: NodeView) -> bool:
    """Without `count_include_pad`, the pads of AveragePool must be smaller than its kernel."""
    pairs = zip(node.attr("pads") or (), [*node.attr("kernel_shape")] * 2, strict=False)
    return not node.attr("count_include_pad") and any(pad >= size for pad, size in pairs)


@limit(
    *_POOLS,
    error=pool_padding.error,
    advice="Pad the end of each axis explicitly, in place of `ceil_mode`.",
    misread=True,
)
def window_starts_in_padding(node: NodeView) -> bool:
    """With `ceil_mode`, pooling keeps a last window that starts past the input, which ONNX drops."""
    if not node.attr("ceil_mode") or node.attr("auto_pad").startswith("SAME"):
        return False
    kernel = node.attr("kernel_shape")
    rank, sizes = len(kernel), node[0].dims[2:]
    pads, strides = node.attr("pads") or [0] * 2 * rank, node.attr("strides") or [1] * rank
    for size, length, stride, before, after in zip(sizes, kernel, strides, pads, pads[rank:], strict=False):
        last = symbolic.ceil_divide(size + before + after - length, stride) * stride
        if after + stride > length and not symbolic.less(last, size + before):
            return True
    return False


@limit(
    "LRN",
    error="windowSize >= kLRN_MIN_WINDOW && windowSize <= kLRN_MAX_WINDOW && (windowSize & 0x1) / "
    "at least 4 dimensions are required for input",
)
def lrn_form(node: NodeView) -> bool:
    """LRN needs an odd `size` of at most 15, and at least four axes."""
    return node.attr("size") not in range(1, 16, 2) or node[0].rank < 4


@limit("MaxPool", error="This version of TensorRT doesn't support mode than 1 outputs for MaxPool nodes!")
def pool_indices(node: NodeView) -> bool:
    """MaxPool has no Indices output."""
    return len(node.node.outputs) > 1


@limit("LpNormalization", "LpPool", error="Only L1 and L2 normalization are supported.")
def norm_order(node: NodeView) -> bool:
    """The order `p` of a norm must be 1 or 2."""
    return node.attr("p") not in (1, 2)


@limit("GlobalLpPool", misread=True)
def norm_without_abs(node: NodeView) -> bool:
    """GlobalLpPool takes no absolute values, which matters for an odd `p`."""
    return node.attr("p") % 2 != 0


@limit("LpPool", on="trt<10", misread=True)
def lp_pool_ceil_mode(node: NodeView) -> bool:
    """The `ceil_mode` of LpPool is ignored."""
    return bool(node.attr("ceil_mode"))


@limit("Pad", on="trt<10", error="Unsupported pad mode")
def pad_wrap(node: NodeView) -> bool:
    """Pad has no `wrap` mode."""
    return node.attr("mode") == "wrap"


def _resize_filter(node: NodeView) -> str | None:
    if node.attr("antialias"):
        return "It has `antialias`."
    policy = node.attr("keep_aspect_ratio_policy", "stretch")
    return None if policy == "stretch" else f"Its policy is `{policy}`."


@limit(
    "Resize",
    on="trt>=10 rtx",
    error="Antialiasing is not supported currently. / Only `stretch` is supported currently as "
    "`keep_aspect_ratio_policy`.",
)
def resize_mode(node: NodeView) -> str | None:
    """Resize has no antialiasing and no aspect ratio policy."""
    return _resize_filter(node)


@limit("Resize", on="trt<10", misread=True)
def resize_mode_ignored(node: NodeView) -> str | None:
    """Resize's antialiasing and aspect ratio policy are ignored."""
    return _resize_filter(node)


@limit(
    "Resize",
    error="TensorRT only supports half_pixel, pytorch_half_pixel, tf_half_pixel_for_nn, asymmetric and align_corners "
    "transformation modes! / This version of TensorRT only support round_prefer_floor nearest mode in "
    "tf_half_pixel_for_nn!",
)
def resize_coordinates(node: NodeView) -> str | None:
    """Resize cannot crop, has no `half_pixel_symmetric`, and rounds `tf_half_pixel_for_nn` in one way only."""
    coordinates = node.attr("coordinate_transformation_mode")
    if coordinates == "tf_half_pixel_for_nn" and node.attr("nearest_mode") != "round_prefer_floor":
        return f"It rounds by `{node.attr('nearest_mode')}`."
    is_refused = coordinates in ("half_pixel_symmetric", "tf_crop_and_resize")
    return f"Its coordinates are `{coordinates}`." if is_refused else None


@limit("Resize", error="This version of TensorRT only supports linear resizing on the outermost 3 dimensions.")
def resize_outer_axes(node: NodeView) -> bool:
    """Linear resizing scales only the last three axes, and cubic resizing the last two."""
    if node.attr("mode") == "nearest":
        return False
    fixed = max(node[0].rank - (2 if node.attr("mode") == "cubic" else 3), 0)
    pairs = zip(node[0].dims[:fixed], node.outputs[0].dims, strict=False)
    if any(symbolic.equal(before, after) is False for before, after in pairs):
        return True
    scales = zip(node.attr("axes") or range(node[0].rank), node.setting("scales") or (), strict=False)
    return any(scale != 1 and normal_axis(axis, node[0].rank) < fixed for axis, scale in scales)


@limit("GridSample", on="trt<11.2 rtx<1.7", error="INetworkDefinition::addGridSample: Error Code 3: API Usage Error")
def grid_sample_volume(node: NodeView) -> bool:
    """GridSample does not sample volumes."""
    return node[0].rank == 5


@limit("GridSample", error="elem(input.getDimensions().nbDims, {4, 5})")
def grid_sample_rank(node: NodeView) -> bool:
    """GridSample samples neither lines nor more than three spatial axes."""
    return node[0].rank not in (4, 5)


@limit("DeformConv", on="trt>=10.1", error="TensorRT only supports DeformConv on 3D, or 4D tensors!")
def deform_conv_form(node: NodeView) -> bool:
    """DeformConv needs one or two spatial axes and symmetric pads."""
    pads = list(node.attr("pads") or ())
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :] or node[0].rank > 4


@limit("STFT", on="trt>=10.5 rtx", error="TensorRT only supports STFT on real-valued signals!")
def stft_complex_signal(node: NodeView) -> bool:
    """STFT needs a real signal."""
    return node[0].rank == 3 and node[0].dims[2] == 2


@limit("STFT", on="trt>=10.5")
def stft_precision(node: NodeView) -> bool:
    """STFT needs an FP32 signal."""
    return node[0].dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@limit("Mod", error="The fmod attribute is set to 0. Inputs cannot be of floating point types.")
def floored_float_mod(node: NodeView) -> bool:
    """Mod of floats needs `fmod=1`."""
    return not node.attr("fmod") and (dtype := node[0].dtype) is not None and dtype.is_floating_point()


@limit("EyeLike", error="Eyelike does not work for dynamically shaped tensors.")
def eye_like_dynamic(node: NodeView) -> bool:
    """EyeLike needs a static shape."""
    return node[0].shape is not None and node[0].size is None


@limit("Hardmax", "OneHot", on="trt>=10 rtx", error="Depth input of IOneHotLayer must be a build time constant")
def one_hot_dynamic_depth(node: NodeView) -> bool:
    """The depth of OneHot, and the length of Hardmax's axis, cannot follow a dynamic dimension."""
    if node.operator == "OneHot":
        depth = node.input_value(1)
        return depth is not None and not node[1].is_constant and bool(origins(depth, node.facts).shapes)
    axis = normal_axis(node.attr("axis"), node[0].rank)
    return not all(isinstance(dim, int) for dim in node[0].dims[axis : axis + 1 if node.since >= 13 else None])


@limit("OneHot", on="trt<10", error="an IIOneHotLayer cannot be used to compute a shape tensor")
def one_hot_of_sizes(node: NodeView) -> bool:
    """OneHot cannot take part in shape arithmetic, as in PyTorch's `repeat_interleave`."""
    return node[0].is_constant and node[2].is_informative and node[2].dtype in (ir.DataType.INT32, ir.DataType.INT64)
