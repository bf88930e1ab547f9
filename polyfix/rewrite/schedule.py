"""The order of all rules and passes. Nothing depends on the order in which their modules are imported.

`Rewriter` goes through these lists from the top down.
"""

from __future__ import annotations

# On the model as it was loaded, which may not pass onnx.checker yet.
DECLARATION_PASSES = (
    "sort-nodes",
    "freeze-input",
    "override-input-shapes",
    "freeze-default-inputs",
    "raise-ir-version",
    "rename-duplicate-nodes",
    "import-domains",
    "drop-empty-attributes",
    "name-dynamic-dimensions",
    "separate-dimension-names",
    "fix-output-sizes",
)
# Ahead of the rules.
OPENING_PASSES = ("soften-masks", "boolean-ports-to-float", "number-class-labels")

# A node is offered to its rules in this order, and the first that does not decline takes it. A rule needs an entry only
# if it competes with another for the same form of the same operator. All the others stand at `THE_REST`, by name.
# A user's own rules stand at `OWN_EARLY` and `OWN_LATE`, by their `order`.
OWN_EARLY, THE_REST, OWN_LATE = "<own rules up to order 0>", "<the rest>", "<own rules above order 0>"
NODE_RULES = (
    "fold-constants",
    OWN_EARLY,
    # What keeps the INT8 kernels goes ahead of what computes in floats, and both ahead of rules that know no codes.
    *("make-quantization-signed", "make-weights-signed", "fold-quantized-bias", "dequantize-table-first"),
    *("centre-codes", "fold-zero-points", "dequantize-in-float", "quantize-in-float", "interpolate-bytes-in-float"),
    *("expand-matmul-integer", "expand-conv-integer", "expand-qlinear-matmul", "expand-qlinear-conv"),
    *("raise-matmul-accuracy", "quantized-erf-by-tanh"),
    # These state what a node leaves implied, which the other rules for its operator then read.
    *("state-hidden-size", "sequence-axis-first", "drop-noop-reduction"),
    *("state-loop-condition", "derive-trip-count", "carry-iteration-number"),
    # Under --no-bool a mask becomes numbers before anything else is done to its node.
    *("move-mask", "fill-mask", "additive-attention-mask", "is-inf-to-arithmetic"),
    *("blend-finite-where", "where-to-arithmetic", "remove-nan-guard"),
    # A cheap or exact special case goes ahead of the general rule.
    *("low-bits-by-mod", "modular-product-in-parts", "fuse-norm", "transpose-by-gather", "count-range-in-integers"),
    *("cumsum-of-transposed", "top-k-by-counting", "decompose-layer-norm"),
    *("drop-pool-indices", "shrink-pool-window", "ceil-mode-as-pads", "explicit-pads"),
    *("omit-grid-sample-mode", "resize-int64-as-int32"),
    *("make-initializer", "compute-size-on-device", "compute-in-float", "clamp-open-bounds", "move-as-float"),
    # If: drop it, else make its branches agree.
    *("drop-empty-guard", "slice-after-branches", "bypass-reshaping-if", "extend-branches"),
    *("pad-branches", "slice-inside-branches"),
    # Loop: each of these prepares it for a later one.
    *("carry-last-element", "stack-appended-rows", "preallocate-carried-value", "carry-reversed", "gather-scanned-row"),
    *("append-as-scan-output", "peel-first-iteration", "carry-list-as-tensor"),
    THE_REST,
    # More general and more costly than another rule for the same node.
    *("one-hot-by-comparison", "stft-by-matmul", "average-pool-by-conv", "merge-norm-axes", "arg-max-of-row"),
    *("where-by-gather", "guard-masked-rows", "cast-by-detour", "compare-with-overflow", "booleans-by-logic"),
    *("name-slice-axes", "assume-window-inside", "resize-all-axes", "top-k-at-most", "wrap-pad-by-gather"),
    *("return-optional-with-flag", "return-branches-flat", "trim-scan-outputs"),
    *("gather-from-stack", "gather-repeats", "map-in-loop", "unroll-recurrence", "lengthen-kernel"),
    # A node is split into lower ranks only once nothing else is wrong with it.
    *("broadcast-fewer-axes", "merge-other-axes", "reduce-fewer-axes"),
    OWN_LATE,
    "expand-function",
    "merge-duplicates",
)
# After each sweep over the nodes that changed something.
SWEEPING_PASS = "remove-dead-nodes"
# Once no rule changes anything. If one of these does, the rules go again.
SETTLED_PASSES = (
    "boolean-ports-to-float",
    "widen-integers",
    "stop-at-later-slice",
    "pad-varying-sizes",
    "widen-small-floats",
    "narrow-double",
    "widen-bfloat16",
    "raise-opset",
    "narrow-int64-ports",
    "name-mode-bicubic",
    "axes-as-attributes",
    "complete-quantized-units",
)
# If nodes are still refused after all that, each of these groups joins the rules in turn, and it starts over. So a
# pattern that ends at a later node gets its chance first, and a plugin serves only what no rewrite does.
LAST_RESORTS = (
    (
        *("non-zero-by-counting", "root-as-length", "power-without-sign", "cubic-grid-sample-by-gather"),
        *("nms-by-loop", "top-k-in-rounds"),
        *("round-in-float", "pad-codes-in-float", "assume-short-integer-sum", "count-iterations-first", "unroll-loop"),
        *("scatter-nd-by-totals", "scatter-elements-by-totals", "pad-branches-to-bound"),
    ),
    ("loop-as-scan", "run-both-branches"),
    ("nms-plugin", "unique-plugin", "top-k-plugin", "scatter-plugin"),
)
# These change no computation.
CLOSING_PASSES = (
    "lower-opset",
    "remove-dead-nodes",
    "remove-unused-functions",
    "rename-hiding-tensors",
    "correct-declared-shapes",
)
# These decide by running the model. They follow the comparison of all the fixes above, which are so held to the
# tolerance of full precision.
MEASURED_PASSES = ("convert-to-fp16",)
