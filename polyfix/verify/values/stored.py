"""The ranges that a model's narrowings rely on, as its metadata holds them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable

import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.report.record import ValueRange

METADATA_KEY = "polyfix.ranges"


def store(model: ir.Model, ranges: Iterable[ValueRange]) -> None:
    if entries := [dataclasses.asdict(each) for each in ranges]:
        model.metadata_props[METADATA_KEY] = json.dumps({"version": 1, "ranges": entries})


def stored(model: ir.Model) -> list[ValueRange]:
    """Those that an earlier run left, for the inputs that the model still has."""
    try:
        entries = json.loads(model.metadata_props.get(METADATA_KEY, '{"ranges": []}'))["ranges"]
        found = [
            ValueRange(e["input"], e["low"] + 0, e["high"] + 0, e["basis"], e["narrowing"], e["detail"])
            for e in entries
        ]
        names = {value.name for value in model.graph.inputs}
        return [each for each in found if each.input in names]
    except (ValueError, KeyError, TypeError) as error:
        raise PolyfixError(f"The model's '{METADATA_KEY}' metadata cannot be read: {error!r}") from None


def merged(earlier: Iterable[ValueRange], new: Iterable[ValueRange]) -> list[ValueRange]:
    return list({(each.input, each.narrowing): each for each in (*earlier, *new)}.values())
