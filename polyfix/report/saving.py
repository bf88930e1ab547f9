"""Writes reports as versioned JSON or as an HTML page."""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from polyfix.errors import PolyfixError
from polyfix.files import check_writable
from polyfix.report.record import Report
from polyfix.report.wording import status

# Raised when a key goes or changes its meaning, and not when one is added.
VERSION = 1

Destinations: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


class ReportFiles:
    """Made before the work, so that a bad name fails at once. `spare` are files that a report must not replace."""

    def __init__(self, given: Destinations, spare: Iterable[Path] = ()) -> None:
        self._paths = [Path(given)] if isinstance(given, str | os.PathLike) else [*map(Path, given or ())]
        for path in self._paths:
            if path.suffix.lower() not in (".json", ".html"):
                raise PolyfixError(f"Cannot write the report '{path}': its name must end in .json or .html.")
            if any(path.resolve() == other.resolve() for other in spare):
                raise PolyfixError(f"Cannot write the report '{path}': that is the model's file, or its input data.")
            check_writable(path, "report")

    @property
    def need_pictures(self) -> bool:
        return any(map(_is_page, self._paths))

    def save(self, reports: Report | Sequence[Report]) -> None:
        """One model's report, or those of a folder."""
        for path in self._paths:
            if _is_page(path):
                from polyfix.report.page import page

                _replace(path, page(reports))
            else:
                _replace(path, json.dumps(document(reports), indent=1) + "\n")


def document(reports: Report | Sequence[Report]) -> dict[str, Any]:
    if isinstance(reports, Report):
        return {"format": "polyfix-report", "version": VERSION, **_fields(reports)}
    return {"format": "polyfix-folder-report", "version": VERSION, "reports": [*map(_fields, reports)]}


def _fields(report: Report) -> dict[str, Any]:
    fields = dataclasses.asdict(dataclasses.replace(report, pictures={}))
    del fields["pictures"]
    return {"status": status(report), **fields}


def _is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".polyfix-{secrets.token_hex(6)}{path.suffix}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    except OSError as error:
        raise PolyfixError(f"Cannot write the report '{path}': {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)
