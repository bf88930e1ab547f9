"""Models that mix FP16 and FP32."""

from __future__ import annotations

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.targets.tensorrt.mixed_precision import widened_recurrent_input


@rule("GRU", "LSTM", "RNN", cures=widened_recurrent_input)
def separate_cast_from_recurrence(op: Site, x: Tensor) -> list[Tensor]:
    """Feeds the layer max(x, x), which is x, and which the builder does not merge with the Cast."""
    return op.same(X=op.Max(x, x))


# The next one has to run the model, so polyfix/fp16/ does its work. It stands here for its name and docs.


@rule(grade=Grade.ROUNDING)
def convert_to_fp16() -> None:
    """With --fp16, converts weights and compute to FP16, except where they would overflow or lose accuracy.

    It runs after all other rules. Inputs and outputs keep their types. See [FP16](fp16.md).
    """
