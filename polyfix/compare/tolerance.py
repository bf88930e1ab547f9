"""How far apart two values may be, given the precision that they were computed in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfix.errors import PolyfixError

# Relative to a value plus the tensor's usual size. Each leaves room for rounding to add up over a deep model.
PRECISIONS = {"fp64": 1e-9, "fp32": 1e-4, "tf32": 5e-3, "fp16": 1e-2, "bf16": 5e-2, "int8": 0.13}
FP16_MAX = 65504.0

_FP16_SMALLEST_NORMAL = 2.0**-14
_OF_TYPE = {"float64": "fp64", "complex128": "fp64", "float32": "fp32", "complex64": "fp32"}
_OF_TYPE |= {"float16": "fp16", "bfloat16": "bf16"}


def is_float(array: np.ndarray) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def is_numeric(*arrays: np.ndarray) -> bool:
    return all(array.dtype.kind not in "OUS" for array in arrays)


def is_real(*arrays: np.ndarray) -> bool:
    return all(array.dtype.kind not in "OUSc" for array in arrays)


def widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def are_close(want: np.ndarray, got: np.ndarray, relative: float, absolute: float) -> Any:
    """Element by element. NaN agrees with NaN, and an infinity with one of its sign."""
    with np.errstate(all="ignore"):
        return np.isclose(widened(got), widened(want), relative, absolute, equal_nan=True)


def coarsest(*precisions: str | None) -> str | None:
    for precision in precisions:
        if precision is not None and precision not in PRECISIONS:
            raise PolyfixError(f"Unknown precision '{precision}'. Choose from {', '.join(PRECISIONS)}.")
    return max(filter(None, precisions), key=PRECISIONS.__getitem__, default=None)


@dataclass(frozen=True)
class Tolerance:
    """`precision` is None where values must be equal."""

    precision: str | None = None
    relative: float = 0
    absolute: float = 0

    @classmethod
    def of(
        cls, want: np.ndarray, got: np.ndarray, precision: str | None = None, relative: float | None = None
    ) -> Tolerance:
        if relative is not None and not relative >= 0:
            raise PolyfixError(f"A tolerance cannot be {relative}.")
        precision = coarsest(precision, *(_OF_TYPE.get(x.dtype.name, "int8") for x in (want, got) if is_float(x)))
        if precision is None or not is_float(want) or not is_numeric(got):
            return cls()
        floor = _FP16_SMALLEST_NORMAL if precision == "fp16" and relative is None else 0  # accelerators flush below it
        relative = PRECISIONS[precision] if relative is None else relative
        return cls(precision, relative, max(relative * _usual_size(widened(want)), floor))

    def agree(self, want: np.ndarray, got: np.ndarray) -> Any:
        return want == got if self.precision is None else are_close(want, got, self.relative, self.absolute)

    def __str__(self) -> str:
        if self.precision is None:
            return "exact"
        return f"{self.precision}: {self.relative:.3g} of each value plus {self.absolute:.3g}"


def _usual_size(array: np.ndarray) -> float:
    """Mask constants are left out: they are so far below zero that they would excuse any error."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0) & (array.real > -9e3)])
    return float(np.quantile(sizes, 0.9, method="lower")) if sizes.size else 1e-2
