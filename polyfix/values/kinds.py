"""The values that users bring, and which of them an input may hold, by its name, type, shape and uses.

A guess only chooses what to try. It never justifies a rewrite, and `--val-range` or real data takes its place.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from polyfix.values.uses import Uses

T = ir.DataType


class Narrowing(enum.StrEnum):
    """A way in which the fixed model, or the target, holds numbers in fewer bits than the original does."""

    INT64 = "INT64 in 32 bits"
    DOUBLE = "DOUBLE as FLOAT"
    HTP = "FP16 on the HTP"
    FP16 = "--fp16"


@dataclass(frozen=True)
class Kind:
    """`is_vague`: nothing speaks for it, so it is provided for where that costs little, and is no reason to ask."""

    title: str
    low: float
    high: float
    is_vague: bool = False


PIXELS = Kind("pixels", 0, 255)
PCM = Kind("16-bit PCM", -32768, 32767)
TIMESTEPS = Kind("timesteps", 0, 1000)
POSITIONS = Kind("positions", 0, 8191)
TOKENS = Kind("token ids", 0, 2**18 - 1)
FEATURES = Kind("unscaled features", 0, 100_000)
ACTIVATIONS = Kind("activations or decibels", -100, 100, is_vague=True)
SECONDS = Kind("Unix times in seconds", 1_800_000_000, 1_800_000_100)
MILLISECONDS = Kind("Unix times in milliseconds", 1_800_000_000_000, 1_800_000_100_000)

# Each is matched against the words of an input's name.
_MASKS = r"masks?|valid|pad(ding)?"
_STEPS = r"t|time(step)?s?|steps?|sigmas?"
_COUNTS = (
    r"pos|positions?|\w*len(gth)?s?|sizes?|shapes?|offsets?|counts?|num|n|k|idx|index|indices|frames?|starts?|ends?"
)
_COUNTS += r"|durations?|heights?|widths?"
_TOKENS = r"tokens?|labels?|class(es)?|words?|types?|codes?|segments?|phonemes?|targets?|text|speakers?|lang(uage)?s?"
_TIMES = r"time(stamp)?s?|stamps?|ts|epochs?|dates?|now|unix|ms|millis|micros|nanos"
_WIDE = rf"{_TIMES}|hash(es)?|uids?|ids?|keys?|seeds?"
_RAW = r"feat(ure)?s?|raw"
_IMAGES = r"images?|imgs?|pixels?|frames?|rgb|bgr"
_SOUNDS = r"audio|pcm|wav(e(form)?)?s?|speech|signal"

_NOTABLE = 32  # a smaller constant says nothing of the input's scale
_TABLE_WIDTH = 64
_LONG_SIGNAL = 1000


def kinds_of(value: ir.Value, uses: Uses, narrowing: Narrowing, *, is_network: bool) -> list[Kind] | None:
    """What to try an input on besides small numbers. None if it is a mask or sets a size.

    `is_network` tells a trained network, whose inputs mostly come scaled, from a few nodes that may be fed anything.
    """
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", value.name or "").lower())

    def is_named(pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in words)

    dtype = value.dtype or T.FLOAT
    dims = [dim if isinstance(dim, int) else None for dim in value.shape or ()]
    is_small = None not in dims and np.prod(dims) <= _TABLE_WIDTH  # type: ignore[arg-type]
    if (
        is_named(_MASKS)
        or (dtype.is_integer() and uses.is_flag)
        or (uses.sets_size and (dtype.is_integer() or is_small))
    ):
        return None
    is_image = len(dims) >= 4 and not {dims[1], dims[-3], dims[-1]}.isdisjoint((1, 3))
    is_image |= len(dims) >= 3 and is_named(_IMAGES)
    if dtype.is_integer():
        if dtype.bitwidth <= 16:
            return [] if dtype.bitwidth <= 8 else [PCM if dtype.is_signed() else Kind("16-bit values", 0, 65535)]
        if is_named("(time)?steps?") or (uses.is_angle and is_named(_STEPS)):
            return [TIMESTEPS]
        if is_named(_COUNTS) and not is_named(_TIMES):
            return [POSITIONS]
        if (is_named(_TOKENS) and not is_named(_TIMES)) or words[-2:] == ["input", "ids"]:
            return [TOKENS]
        if is_named(_IMAGES) or is_named(_SOUNDS):
            return [PIXELS if is_named(_IMAGES) else PCM]
        if narrowing in (Narrowing.HTP, Narrowing.FP16):
            return [POSITIONS, TOKENS]
        is_wide = is_named(_WIDE) or uses.is_differenced or uses.divisor >= 1000 or uses.offset >= 2**31
        if dtype == T.UINT32:
            return [POSITIONS, TOKENS, Kind("32-bit values", 0, 2**32 - 1)]
        return [POSITIONS, TOKENS, SECONDS, *[MILLISECONDS] * (is_wide and dtype.bitwidth == 64)]
    if dtype == T.DOUBLE and narrowing in (Narrowing.DOUBLE, Narrowing.INT64):
        near = [Kind("values near the constant that it meets", uses.offset, uses.offset + 100)]
        return [PIXELS, PCM, SECONDS, *near * (uses.offset >= 1e6)]
    if narrowing in (Narrowing.DOUBLE, Narrowing.INT64):
        return [PIXELS if is_image else POSITIONS]
    if is_image:
        return [PIXELS]
    is_long = len(dims) <= 2 and (dims[-1:] == [None] or max(filter(None, dims[-1:]), default=0) >= _LONG_SIGNAL)
    if uses.is_signal or (is_named(_SOUNDS) and len(dims) <= 3) or (is_long and is_network and len(dims) == 2):
        return [replace(PCM, is_vague=words == ["input", "values"])]  # Transformers' name for scaled sound
    if len(dims) <= 2 and dims[1:] in ([], [1]) and (uses.is_angle or is_named(_STEPS)):
        return [TIMESTEPS]
    if uses.is_angle and is_named(_COUNTS):
        return [POSITIONS]
    scale = max(uses.divisor, 2 * uses.offset if uses.offset < 1e30 else 0)
    scaled = [Kind("values as large as the constants that scale it", 0, scale)] * (scale >= _NOTABLE)
    is_table = len(dims) == 2 and (dims[1] or np.inf) <= _TABLE_WIDTH
    if narrowing is Narrowing.HTP and not (is_table and is_named(_RAW)):
        return scaled  # no node can stay in FP32 there, so every model would fail on FEATURES
    if is_network and not is_table:
        return scaled or [ACTIVATIONS]
    return scaled or [Kind("values in the thousands", 0, 4000), FEATURES]
