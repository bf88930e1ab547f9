"""The inputs and outputs that `--fp16-io` names."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.ir import graphs
from polyfix.options import Options
from polyfix.words import fits

_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16)
_SHOWN = 8


def named_ports(model: ir.Model, options: Options) -> list[ir.Value]:
    """Those that hold floats. A name that fits no such port is an error."""
    ports = [*graphs.fed_inputs(model.graph), *model.graph.outputs]
    floats = {port.name or "": port for port in ports if isinstance(port.type, ir.TensorType) and port.dtype in _FLOATS}
    if isinstance(given := options.fp16_io, bool):
        return list(floats.values()) if given else []
    chosen: set[str] = set()
    for pattern in [given] if isinstance(given, str) else given:
        if not (names := [n for n in floats if n == pattern or (pattern not in floats and fits(n, pattern))]):
            listed = ", ".join(map(repr, list(floats)[:_SHOWN])) + ", ..." * (len(floats) > _SHOWN)
            raise PolyfixError(
                f"--fp16-io {pattern!r} fits no input or output of floats. The model has {listed or 'none'}."
            )
        chosen.update(names)
    return [port for name, port in floats.items() if name in chosen]
