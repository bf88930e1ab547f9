"""The name and the description of `--fp16`. It has to run the model, so `polyfix/fp16/` does the work."""

from __future__ import annotations

from polyfix.authoring import Grade, rule


@rule(grade=Grade.ROUNDING)
def convert_to_fp16() -> None:
    """With --fp16, converts weights and compute to FP16, except where they would overflow or lose accuracy.

    It runs after all other rules. Inputs and outputs keep their types. See [FP16](fp16.md).
    """
