"""Saves the graph that the HTP's compiler makes of the fixed model, so that a device need not compile it."""

from __future__ import annotations

import tempfile
from pathlib import Path

from polyfix.errors import PolyfixError, brief
from polyfix.progress import Progress
from polyfix.targets.qnn.check import HTP_WORKER
from polyfix.verify.child import Child, ChildError


def save(model: Path, destination: Path, timeout: float, progress: Progress) -> list[Path]:
    """Gives the files: `destination`, which ONNX Runtime loads, and the context binary that it names."""
    progress.step("Saving the compiled context")
    try:
        with tempfile.TemporaryDirectory(prefix=".polyfix-", dir=destination.parent) as folder:
            draft = Path(folder, destination.name).absolute()
            with Child(HTP_WORKER, timeout, progress) as htp:
                # The second call shows that what the first one wrote can be loaded.
                refusals = htp.call("compile_model", str(model), str(draft)) or htp.call("compile_model", str(draft))
            if refusals:
                raise ChildError(brief(refusals[0][2]))
            binaries = sorted(file for file in draft.parent.iterdir() if file != draft)
            saved = [file.replace(destination.with_name(file.name)) for file in (*binaries, draft)]
    except (ChildError, OSError) as error:
        raise PolyfixError(f"Cannot save the compiled context '{destination}': {error}") from None
    return [saved[-1], *saved[:-1]]
