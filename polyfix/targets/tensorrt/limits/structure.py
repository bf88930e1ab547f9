"""TensorRT's limits on operators and functions, rare ways to write a node, If, Loop and Scan."""

from __future__ import annotations

from polyfix.forms import (
    branches,
    loops,
    operators,
    spelling,
)
from polyfix.forms.form import ANY
from polyfix.ir.traits import REDUCTIONS
from polyfix.targets.table import misreads, refuses
from polyfix.targets.tensorrt.missing import MISSING, lacks_operator

_NEEDS_TRIP_COUNT = "Give the Loop a trip count: write it as `for i in range(n)`."
_BRANCHES_DIFFER = "IIfConditionalOutputLayer inputs must have the same shape"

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
    refuses(
        operators.missing_operator,
        "LayerNormalization",
        on="trt>=8.6 rtx",
        name="operator-ahead-of-its-opset",
        when=lambda node: node.signature is None,
        cause="LayerNormalization before opset 17 is ONNX Runtime's own operator, and not valid ONNX.",
        advice="Export the model with opset 17.",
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
    # If
    refuses(branches.if_branch_ranks, error=_BRANCHES_DIFFER),
    refuses(branches.if_branch_shapes, on="trt<10.11", error=_BRANCHES_DIFFER),
    refuses(
        branches.branches_partly_share_shape,
        on="trt>=10.11 rtx",
        error="CHECK(static_cast<size_t>(i) < op->input_size()) failed",
        advice="Give both branches' outputs the same shape.",
    ),
    refuses(branches.branches_differ_beside_loop, on="trt>=10.11 rtx", error="Expect the graph has single block"),
    refuses(
        branches.branches_share_data_size, on="rtx", error="CHECK(static_cast<size_t>(i) < op->input_size()) failed"
    ),
    refuses(
        branches.branch_size_from_data,
        on="rtx",
        error="Myelin error from unknown graph In addMyelinTensor",
        advice="Select ahead of the If or behind it.",
    ),
    refuses(branches.concat_output_beside_if, error="MyelinCheckException: ssa.cpp:698: CHECK(false) failed"),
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
    refuses(loops.reads_other_loop, error="Internal Error (No nesting relationship."),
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
]
