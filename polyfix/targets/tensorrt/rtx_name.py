"""TensorRT-RTX aborts on any plugin unless it can open `libtensorrt_rtx.so`, a name that its wheel lacks.

The loader's path is fixed once a process runs. But the loader first looks among the loaded libraries for one of that
SONAME, and finds symbols in its dependencies too. So an empty library that depends on the real one supplies the name.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import struct
import tempfile
from pathlib import Path

_NAME = "libtensorrt_rtx.so"
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_WRITE = 1, 2, 0x6474E551, 6
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SONAME = 0, 1, 5, 6, 10, 14


@functools.cache
def supply_unversioned_name() -> None:
    """Only the Linux wheel needs it."""
    spec = importlib.util.find_spec("tensorrt_rtx_libs")
    if spec and spec.origin and (real := Path(spec.origin).with_name(f"{_NAME}.1")).exists():
        with tempfile.NamedTemporaryFile(prefix="polyfix-") as file:
            file.write(_alias(_NAME, real))
            file.flush()
            ctypes.CDLL(file.name)


def _alias(name: str, real: Path) -> bytes:
    """An ELF64 file: the header, three segments, six dynamic entries, the null symbol and the strings."""
    with real.open("rb") as file:
        kind_and_machine = file.read(24)
    strings = b"\0%s\0%s\0" % (name.encode(), bytes(real))
    dynamic_at = 64 + 3 * 56
    symbols_at = dynamic_at + 6 * 16
    strings_at = symbols_at + 24

    def segment(kind: int, at: int, size: int, alignment: int) -> bytes:
        return struct.pack("=II6Q", kind, _READ_WRITE, at, at, at, size, size, alignment)

    entries = {_DT_SONAME: 1, _DT_NEEDED: len(name) + 2, _DT_SYMTAB: symbols_at}
    entries |= {_DT_STRTAB: strings_at, _DT_STRSZ: len(strings), _DT_NULL: 0}
    parts = [
        kind_and_machine + struct.pack("=3QI6H", 0, 64, 0, 0, 64, 56, 3, 64, 0, 0),
        segment(_PT_LOAD, 0, strings_at + len(strings), 65536),
        segment(_PT_DYNAMIC, dynamic_at, symbols_at - dynamic_at, 8),
        segment(_PT_GNU_STACK, 0, 0, 16),  # without it, the loader makes every stack executable
        *(struct.pack("=2Q", *entry) for entry in entries.items()),
    ]
    return b"".join(parts) + bytes(24) + strings
