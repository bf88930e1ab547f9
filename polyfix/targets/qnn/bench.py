"""Runs versions and parts of the fixed model, on the simulator and on the CPU."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from polyfix.files.inputs import Feed
from polyfix.progress import Progress
from polyfix.verify.child import Child, ChildCrash, ChildError, ChildTimeout
from polyfix.verify.runs import ORT, REFERENCE

Arrays = Sequence[np.ndarray]
Refusals = list[tuple[str, str, str]]


@dataclass
class Bench:
    """`path` holds the fixed model. Each child has one model loaded at a time."""

    path: Path
    htp: Child
    cpu: Child
    progress: Progress
    has_crashed: bool = False
    runtime: str = ORT

    def compile(self, path: Path) -> Refusals:
        try:
            return self.htp.call("compile_model", str(path))
        except ChildCrash as error:
            self.has_crashed = True
            return [("", "", f"QNN HTP: {error}.")]

    def on_htp(self, path: Path, feeds: Sequence[Feed]) -> list[Arrays]:
        """A refusal is a `ChildError` here."""
        if refusals := self.compile(path):
            raise ChildError(refusals[0][2])
        return [self.htp.call("run", feed) for feed in feeds]

    def expected(self, feeds: Sequence[Feed]) -> list[Arrays]:
        """The fixed model's outputs. If ONNX Runtime cannot give them, the reference takes its place from here on."""
        try:
            return self.on_cpu(self.path, feeds)
        except ChildTimeout:
            raise
        except ChildError:
            self.runtime = REFERENCE
            return self.on_cpu(self.path, feeds)

    def on_cpu(self, model: Path | ir.Model, feeds: Sequence[Feed]) -> list[Arrays]:
        """The model stays loaded, for `again_on_cpu`."""
        with contextlib.nullcontext(model) if isinstance(model, Path) else self.saved(model) as path:
            self.cpu.call("load", str(path), self.runtime)
        return self.again_on_cpu(feeds)

    def again_on_cpu(self, feeds: Sequence[Feed]) -> list[Arrays]:
        return [self.cpu.call("run", feed) for feed in feeds]

    @contextlib.contextmanager
    def saved(self, model: ir.Model) -> Iterator[Path]:
        """As a file beside the whole model, so that it finds external weights with no copy of them."""
        path = self.path.with_name(f".polyfix-{secrets.token_hex(6)}.onnx")
        try:
            ir.save(model, path)
            yield path
        finally:
            path.unlink(missing_ok=True)
