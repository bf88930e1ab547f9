"""Tells polyfix what a custom operator does:

polygraphy surgeon polyfix-sanitize model.onnx -o fixed.onnx --load custom_operator.py
"""

import numpy as np

import polyfix


def halved_type(x: polyfix.TensorType, *, axis: int) -> polyfix.TensorType:
    return polyfix.TensorType(x.dtype, [size // 2 if index == axis else size for index, size in enumerate(x.shape)])


def halve(x: np.ndarray, *, axis: int) -> np.ndarray:
    return np.take(x, range(x.shape[axis] // 2), axis)


polyfix.register_operator("acme::Halve", outputs=halved_type, numpy=halve)
