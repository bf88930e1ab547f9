"""Writes a model so that its path holds either all of the old one or all of the new one."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import mmap
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.ir import graphs
from polyfix.ir.editor import release
from polyfix.progress import Progress

_MAX_EMBEDDED_TOTAL = 2**31 - 2**28
_MIN_EXTERNAL_BYTES = 1024
_ALIGNMENT = 4096

Slot = tuple[ir.TensorProtocol, Callable[[ir.TensorProtocol], None]]


def tensors(model: ir.Model) -> Iterator[Slot]:
    """Each stored tensor, with a function that puts another in its place."""
    for graph in graphs.all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value, lambda new, value=value: setattr(value, "const_value", new)  # type: ignore[misc]
        for node in graph:
            for name, attribute in list(node.attributes.data.items()):
                if attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.value, lambda new, n=node, name=name: n.attributes.add(ir.AttrTensor(name, new))  # type: ignore[misc]


def data_files(model: ir.Model) -> set[Path]:
    return {Path(tensor.path) for tensor, _ in tensors(model) if isinstance(tensor, ir.ExternalTensor)}


def check_spelling(path: Path) -> None:
    try:
        os.path.realpath(path).encode()
    except UnicodeEncodeError:
        raise PolyfixError(f"The path {str(path)!a} is not valid UTF-8, which ONNX needs. Rename it.") from None


def check_writable(path: Path, what: str = "output") -> None:
    """Fail now, and not after minutes of work."""
    check_spelling(path)
    try:
        if path.exists() and not path.is_file():
            raise PolyfixError(f"Cannot write the {what} '{path}': it is a folder or a device, not a file.")
        if path.exists() and not os.access(path, os.W_OK):
            raise PolyfixError(f"Cannot write the {what} '{path}': it is read-only.")
        if not path.parent.exists():
            raise PolyfixError(f"Cannot write the {what} '{path}': the folder '{path.parent}' does not exist.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise PolyfixError(f"Cannot write the {what} '{path}': {error.strerror}.") from None


class Draft:
    """A model written beside its destination, where the checks read it. Only `publish` keeps it.

    External weights go to a file that does not exist yet, so that one rename switches both. No older weights file
    is ever changed or deleted, since a model anywhere may read it; one that holds the same bytes is used again.
    This consumes the model: its tensors end up pointing at the new file.
    With `external`, the weights go to that file even if none of them is in one now.
    """

    def __init__(
        self, model: ir.Model, destination: Path, progress: Progress | None = None, *, external: bool = False
    ) -> None:
        self._external = external
        self._model, self.destination, self._progress = model, destination, progress or Progress()
        self.path = destination.with_name(f".polyfix-{secrets.token_hex(6)}.onnx")
        self.data_path: Path | None = None
        self._owns_data = True
        self._is_publishing = False

    def __enter__(self) -> Draft:
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            with self._writing():
                self._write_weights()
            self.update()
            on_failure.pop_all()
        return self

    def update(self) -> None:
        """Write the model as it is now. Tensors that it has gained go into its own file."""
        with self._writing():
            self.path.write_bytes(ir.serde.serialize_model(self._model).SerializeToString())

    def __exit__(self, *_: object) -> None:
        if self._is_publishing and not self.path.exists():  # true also if a signal came right after the rename
            return
        self.path.unlink(missing_ok=True)
        if self.data_path and self._owns_data:
            for tensor, _put in tensors(self._model):  # Windows deletes no file that is mapped
                release(tensor)
            with contextlib.suppress(PermissionError):  # on Windows, while a runtime still maps the file
                self.data_path.unlink(missing_ok=True)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self.data_path) if path)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PolyfixError(f"Cannot write the output '{self.destination}': {error.strerror or error}.") from None

    def _write_weights(self) -> None:
        slots = [slot for slot in tensors(self._model) if slot[0].dtype != ir.DataType.STRING]
        was_external = self._external or any(isinstance(tensor, ir.ExternalTensor) for tensor, _ in slots)
        if not was_external and sum(tensor.nbytes for tensor, _ in slots) <= _MAX_EMBEDDED_TOTAL:
            return
        large = []
        for tensor, put in slots:
            if tensor.nbytes >= _MIN_EXTERNAL_BYTES:
                large.append((tensor, put))
            elif isinstance(tensor, ir.ExternalTensor):  # shape inference cannot read a small one from a file
                put(ir.Tensor(tensor.numpy().copy(), tensor.dtype, **_notes(tensor)))
        if not large:
            return
        with self._new_data_file() as file:
            offsets = self._stream([tensor for tensor, _ in large], file)
        location = self._reuse_equal_file(Path(file.name)).name
        for (tensor, put), offset in zip(large, offsets, strict=True):
            place, shape = (location, offset, tensor.nbytes, tensor.dtype), ir.Shape(tensor.shape.numpy())
            put(ir.ExternalTensor(*place, shape=shape, base_dir=self.path.parent, **_notes(tensor)))

    def _new_data_file(self) -> BinaryIO:
        for number in itertools.count():
            path = self.destination.with_name(f"{self.destination.name}{f'.{number}' if number else ''}.data")
            with contextlib.suppress(FileExistsError):
                file = path.open("xb")
                self.data_path = path
                break
        return file

    def _stream(self, weights: list[ir.TensorProtocol], file: BinaryIO) -> list[int]:
        """Gives the offset of each."""
        offsets: dict[object, int] = {}
        keys = [(t.path, t.offset, t.nbytes) if isinstance(t, ir.ExternalTensor) else id(t) for t in weights]
        for key, tensor in zip(keys, weights, strict=True):
            if key not in offsets:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets[key] = file.tell()
                if isinstance(tensor, ir.ExternalTensor):
                    tensor.tofile(file)
                else:
                    file.write(tensor.tobytes())
                self._progress.beat(f"{file.tell() / 1e9:.1f} GB written")
        return [offsets[key] for key in keys]

    def _reuse_equal_file(self, written: Path) -> Path:
        """So that repeating a command leaves no second copy of the weights. Gives the file to read them from."""
        for older in self.other_data_files():
            # ONNX refuses to load weights through a link of either kind.
            is_plain = not older.is_symlink() and older.stat().st_nlink == 1 and os.access(older, os.R_OK)
            if is_plain and self._is_published(older) and filecmp.cmp(older, written, shallow=False):
                written.unlink()
                self._owns_data, self.data_path = False, older
                return older
        return written

    def _is_published(self, data: Path) -> bool:
        """Whether the destination names this file. Any other may be a running command's, and go again."""
        if not self.destination.is_file() or not self.destination.stat().st_size:
            return False
        with self.destination.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(data.name.encode()) >= 0

    def other_data_files(self) -> list[Path]:
        """The weights files that are named after the destination, and that this model does not read."""
        pattern = re.compile(re.escape(self.destination.name) + r"(\.\d+)?\.data")
        beside = (path for path in self.destination.parent.iterdir() if pattern.fullmatch(path.name))
        return sorted(path for path in beside if path != self.data_path and path.is_file())

    def publish(self, *companions: Draft) -> None:
        """All are on disk before any is renamed, and this one, which may replace the user's model, comes last."""
        for draft in (*companions, self):
            draft._flush()
        for draft in (*companions, self):
            with draft._writing():
                draft._is_publishing = True
                os.replace(draft.path, draft.destination)

    def _flush(self) -> None:
        with self._writing():
            for path in filter(None, (self.path, self.data_path if self._owns_data else None)):
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            if self.destination.exists():
                shutil.copymode(self.destination, self.path)


def _notes(tensor: ir.TensorProtocol) -> dict:
    return {"name": tensor.name, "doc_string": tensor.doc_string, "metadata_props": dict(tensor.metadata_props)}
