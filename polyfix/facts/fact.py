"""What is provably known of one value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.symbolic import Dim, Sym

# Tensors up to this size are followed element by element, which is enough for shape arithmetic.
MAX_ELEMENTS = 64

INTEGER_RANGES = {ir.DataType.BOOL: (0, 1)} | {
    ir.DataType.from_numpy(np.dtype(name)): (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
}
_FOLLOWED = {*INTEGER_RANGES, ir.DataType.FLOAT, ir.DataType.DOUBLE}


class Unknown(Exception):
    """Raised on asking for what is not proven. A rule that lets it pass declines, with this as its reason."""


class Fact:
    """A value's type, shape and content, each None where unknown.

    A fact holds in every run in which the value is computed without an error. A sequence or an
    optional has `container` in place of `dtype` and `shape`.
    """

    __slots__ = ("_elements", "_recipe", "_value", "container", "dtype", "recipe_depth", "shape", "stored")

    def __init__(
        self,
        dtype: ir.DataType | None = None,
        shape: Iterable[Dim] | None = None,
        *,
        container: onnx.TypeProto | None = None,
    ) -> None:
        self.dtype = dtype
        self.shape = None if shape is None else tuple(shape)
        self.container = container
        self.stored: ir.TensorProtocol | None = None
        self.recipe_depth = 0
        self._elements: np.ndarray | None = None
        self._value: np.ndarray | None = None
        self._recipe: Callable[[], np.ndarray | None] | None = None

    @classmethod
    def of_tensor(cls, tensor: ir.TensorProtocol) -> Fact:
        """A constant that is not read until someone asks for its value."""
        fact = cls(tensor.dtype, tensor.shape.numpy())
        fact.stored, fact._recipe = tensor, tensor.numpy
        return fact

    @classmethod
    def of_elements(cls, dtype: ir.DataType | None, elements: Any) -> Fact:
        """From an array of `Dim`s, or of floats with None for each unknown one."""
        array = np.asarray(elements, dtype=object)
        fact = cls(dtype, array.shape)
        if dtype is not None and fact.is_followed:
            fact._elements = array
            if not any(item is None or isinstance(item, Sym) for item in array.flat):
                fact._value = array.astype(dtype.numpy())
        return fact

    def computed_by(self, recipe: Callable[[], np.ndarray | None], depth: int) -> Fact:
        fact = Fact(self.dtype, self.shape)
        fact._recipe, fact.recipe_depth = recipe, depth
        return fact

    def __str__(self) -> str:
        if self.container is not None:
            return str(self.container.WhichOneof("value")).removesuffix("_type")
        dims = "..." if self.shape is None else ",".join(map(str, self.shape))
        return f"{self.dtype.name.lower() if self.dtype else '?'}[{dims}]"

    @property
    def dims(self) -> tuple[Dim, ...]:
        if self.shape is None:
            raise Unknown("the rank of a tensor is unknown")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int | None:
        """The number of elements, if the shape is static."""
        if self.shape is None:
            return None
        size = 1
        for dim in self.shape:
            if isinstance(dim, Sym):
                return None
            size *= dim
        return size

    @property
    def largest_size(self) -> float:
        """An upper bound on the number of elements."""
        return math.inf if self.shape is None else math.prod(symbolic.bounds(dim)[1] for dim in self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it is the same in every run. Unlike `value`, this reads and computes nothing."""
        return self._value is not None or self._recipe is not None

    @property
    def value(self) -> np.ndarray | None:
        if self._recipe is not None:
            self._value, self._recipe = self._recipe(), None
        return self._value

    @property
    def is_followed(self) -> bool:
        return self.dtype in _FOLLOWED and (size := self.size) is not None and size <= MAX_ELEMENTS

    @property
    def is_informative(self) -> bool:
        """Whether `elements` may tell more than the type does."""
        return self._elements is not None or (self.is_constant and self.is_followed)

    @property
    def elements(self) -> np.ndarray:
        """A small tensor's content as an object array, in the form that `of_elements` takes."""
        if self._elements is None:
            if not self.is_followed:
                raise Unknown("the content of a tensor is unknown")
            if (value := self.value) is not None:
                self._elements = (value.astype(np.int64) if value.dtype == bool else value).astype(object)
            else:
                ends = INTEGER_RANGES.get(self.dtype) if self.dtype else None
                items = [symbolic.opaque(*ends) if ends else None for _ in range(self.size or 0)]
                self._elements = np.array(items, dtype=object).reshape(self.shape)  # type: ignore[arg-type]
        return self._elements

    def items(self) -> list[Any]:
        return self.elements.ravel().tolist()


def either(a: Fact, b: Fact) -> Fact:
    """What holds for a value that is one of the two."""
    if a is b:
        return a
    if a.container is not None or b.container is not None:
        return bare(a) if bare(a).container == bare(b).container else Fact()
    dtype = a.dtype or b.dtype
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(dtype)
    if a.shape == b.shape and dtype in INTEGER_RANGES and a.is_informative and b.is_informative:
        return Fact.of_elements(dtype, np.frompyfunc(_either_element, 2, 1)(a.elements, b.elements))
    return Fact(dtype, map(symbolic.either, a.shape, b.shape))


def _either_element(a: Dim, b: Dim) -> Dim:
    ends = (*symbolic.bounds(a), *symbolic.bounds(b))
    return a if a == b else symbolic.opaque(min(ends), max(ends))


def bare(fact: Fact) -> Fact:
    """The type alone."""
    if fact.container is None:
        return Fact(fact.dtype)
    container = inner = onnx.TypeProto.FromString(fact.container.SerializeToString())
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if inner.HasField("tensor_type"):
        inner.tensor_type.ClearField("shape")
    return Fact(container=container)


def declared_type(value: ir.Value) -> Fact:
    """The type that the model declares. Runtimes enforce declared types; declared shapes are often stale."""
    if value.type is None or isinstance(value.type, ir.TensorType):
        return Fact(value.dtype)
    container = onnx.TypeProto()
    ir.serde.serialize_type_into(container, value.type)
    return Fact(container=container)


def declare(value: ir.Value, fact: Fact) -> None:
    """Write a fact's type, rank and static dimensions into the model."""
    if fact.container is not None:
        value.type, value.shape = ir.serde.deserialize_type_proto_for_type(fact.container), None
    elif fact.dtype is not None:
        value.type = ir.TensorType(fact.dtype)
        value.shape = None if fact.shape is None else ir.Shape(d if isinstance(d, int) else None for d in fact.shape)
