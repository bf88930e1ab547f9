"""ONNX's operator schemas, read once into plain Python."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir


@dataclass(frozen=True)
class Signature:
    schema: onnx.defs.OpSchema
    since: int
    inputs: dict[str, int]
    input_types: tuple[str, ...]
    allowed_types: dict[str, tuple[str, ...]]
    attributes: dict[str, ir.AttributeType]
    defaults: dict[str, Any]

    def type_of_input(self, index: int) -> str:
        """The type variable, such as "T". The last one serves all the inputs of a variadic list."""
        return self.input_types[min(index, len(self.input_types) - 1)]


@functools.cache
def signature(domain: str, op_type: str, opset: int | None) -> Signature | None:
    if opset is None or not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    attributes: dict[str, Any] = schema.attributes
    return Signature(
        schema=schema,
        since=schema.since_version,
        inputs={formal.name: index for index, formal in enumerate(schema.inputs)},
        input_types=tuple(formal.type_str for formal in schema.inputs),
        allowed_types={formal.type_str: tuple(formal.types) for formal in schema.inputs},
        attributes={name: ir.AttributeType(int(attribute.type)) for name, attribute in attributes.items()},
        defaults={
            name: ir.serde.deserialize_attribute(attribute.default_value).value
            for name, attribute in attributes.items()
            if attribute.default_value.type
        },
    )


@functools.cache
def first_opset(op_type: str) -> int | None:
    """The opset that introduced a standard operator."""
    return next(
        (opset for opset in range(1, onnx.defs.onnx_opset_version() + 1) if onnx.defs.has(op_type, opset)), None
    )
