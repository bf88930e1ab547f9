"""What prepares the features: scaling, normalizing, imputing, selecting and encoding."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import FLOAT, INT64, cut, reshape, unsqueeze, within_budget

MAX_KEYS = 2**16
_REDUCTIONS = {"MAX": "ReduceMax", "L1": "ReduceSum", "L2": "ReduceL2"}
_NO_STRINGS = "no target has strings, so they must become numbers before the model"
_OPSET = 16  # before it, ONNX infers no shape for LessOrEqual, and the HTP needs every shape


def require_numbers(op: Site, x: Tensor) -> None:
    op.require(x.dtype != ir.DataType.STRING, _NO_STRINGS)
    op.require_opset(_OPSET, "its standard form")


@rule("ai.onnx.ml::Scaler", cures=missing_operator)
def expand_scaler(op: Site, x: Tensor, *, offset: list[float], scale: list[float]) -> Tensor:
    """(x - offset) * scale."""
    require_numbers(op, x)
    x = x if x.dtype.is_floating_point() else x.cast(FLOAT)
    return ((x - list(offset or [0])) * list(scale or [1])).cast(FLOAT)


@rule("ai.onnx.ml::Normalizer", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-5, finite_only=True)
def expand_normalizer(op: Site, x: Tensor, *, norm: str) -> Tensor:
    """Divides each row by its maximum, or by its L1 or L2 norm, unless that is 0."""
    require_numbers(op, x)
    op.require(norm in _REDUCTIONS, f"it knows no norm `{norm}`")
    x = x.cast(FLOAT)
    size = op.emit(_REDUCTIONS[norm], op.Abs(x) if norm == "L1" else x, axes=[x.rank - 1])
    return x / op.Where(op.Equal(size, 0), 1, size)


@rule("ai.onnx.ml::Binarizer", cures=missing_operator)
def expand_binarizer(op: Site, x: Tensor, *, threshold: float) -> Tensor:
    """x > threshold, as 1 or 0."""
    require_numbers(op, x)
    return (x > (threshold if x.dtype.is_floating_point() else math.floor(threshold))).cast(x.dtype)


def _matches(op: Site, x: Tensor, keys: np.ndarray) -> Tensor:
    """Equality under which NaN equals NaN."""
    is_nan = np.isnan(keys)
    if is_nan.all():
        return op.IsNaN(x)
    is_equal = op.Equal(x, np.where(is_nan, keys[~is_nan][0], keys))
    return (op.IsNaN(x) & is_nan) | (is_equal & ~is_nan) if is_nan.any() else is_equal


@rule("ai.onnx.ml::Imputer", cures=missing_operator)
def expand_imputer(op: Site, x: Tensor) -> Tensor:
    """Where(x is the missing value, its column's replacement, x)."""
    require_numbers(op, x)
    kind = "float" if x.dtype.is_floating_point() else "int64"
    fills = list(op.view.attr(f"imputed_value_{kind}s") or ())
    op.require(len(fills) in (1, x.shape[-1]), "it has not one replacement for each column")
    return op.Where(_matches(op, x, np.array([op.view.attr(f"replaced_value_{kind}")])), fills, x)


@rule("ai.onnx.ml::ArrayFeatureExtractor", cures=missing_operator)
def gather_features(op: Site, x: Tensor, indices: Tensor) -> Tensor:
    """A Gather along the last axis. From a vector, the result is a matrix of one row."""
    require_numbers(op, x)
    y = op.Gather(x, reshape(op, indices, [symbolic.product(indices.shape)]), axis=x.rank - 1)
    return unsqueeze(op, y, before=int(x.rank == 1))


@rule("ai.onnx.ml::FeatureVectorizer", cures=missing_operator)
def concatenate_features(op: Site, *xs: Tensor, inputdimensions: list[int]) -> Tensor:
    """A Concat of the inputs as FLOAT rows, each cut or padded with zeros to its stated width."""
    parts = []
    for x, width in zip(xs, inputdimensions, strict=True):
        require_numbers(op, x)
        x = op.Flatten(x.cast(FLOAT), axis=int(x.rank > 1))
        missing = width - x.static(1)
        parts.append(op.Pad(x, [0, 0, 0, missing]) if missing > 0 else cut(op, x, 0, width, 1) if missing else x)
    return op.Concat(*parts, axis=1)


@rule("ai.onnx.ml::OneHotEncoder", cures=missing_operator)
def encode_one_hot(op: Site, x: Tensor, *, cats_int64s: list[int] | None) -> Tensor:
    """Compares each element with each category. An unknown one gives zeros, also where it would have been an error."""
    require_numbers(op, x)
    op.require(cats_int64s, _NO_STRINGS)
    return op.Equal(unsqueeze(op, x.cast(INT64), after=1), list(cats_int64s or ())).cast(FLOAT)


@rule("ai.onnx.ml::LabelEncoder", cures=missing_operator)
def look_up_labels(op: Site, x: Tensor) -> Tensor:
    """Compares each element with each key, and gathers the value of the one that matches. At most 65,536 keys."""
    require_numbers(op, x)
    keys, values = _table(op, "keys"), _table(op, "values")
    within_budget(op, len(keys), MAX_KEYS, "keys")
    op.require(len(np.unique(keys)) == len(keys), "a key is listed twice")
    op.require(op.view.since >= 4 or not np.isnan(keys).any(), "ONNX and ONNX Runtime differ on NaN as a key")
    default = op.view.attr(
        "default_tensor", op.view.attr("default_float" if values.dtype.kind == "f" else "default_int64")
    )
    numbers = op.const(np.arange(1, len(keys) + 1), ir.DataType.INT32)
    found = op.ReduceMax(op.Where(_matches(op, unsqueeze(op, x, after=1), keys), numbers, 0), axes=[x.rank], keepdims=0)
    return op.Gather(op.const(np.concatenate([np.ravel(default).astype(values.dtype), values])), found)


def _table(op: Site, name: str) -> np.ndarray:
    for suffix, dtype in {"int64s": np.int64, "floats": np.float32, "tensor": None}.items():
        stored = op.view.attr(f"{name}_{suffix}")
        if stored is not None and (array := np.asarray(stored, dtype)).dtype.kind in "if":
            return array
    op.decline(_NO_STRINGS)
