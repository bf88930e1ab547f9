"""The values that users bring, and which of them an input may hold, by its name, type, shape and uses.

A guess only chooses what to try. It never justifies a rewrite, and `--val-range` or real data takes its place.
"""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Set
from dataclasses import dataclass, replace

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.forms.dialect import Dialect
from polyfix.ir import graphs
from polyfix.verify.values.uses import Uses
from polyfix.words import Word

T = ir.DataType


class Narrowing(Word):
    """A way in which the fixed model, or the target, holds numbers in fewer bits than the original does."""

    INT64 = "INT64 in 32 bits"
    DOUBLE = "DOUBLE as FLOAT"
    HTP = "FP16 on the HTP"
    FP16 = "--fp16"


class Build(enum.Enum):
    """A trained network mostly takes scaled inputs, and a few nodes may be fed anything."""

    SMALL = enum.auto()
    WIDE = enum.auto()  # few layers, with many weights
    DEEP = enum.auto()


@dataclass(frozen=True)
class Kind:
    """
    is_vague: Nothing speaks for it, so it is provided for where that costs little, and is no reason to ask.
    is_named: The input's name says so, whatever the model makes of such values.
    is_close: It is a narrow band at the end of a stated range, where a difference loses most.
    """

    title: str
    low: float
    high: float
    is_vague: bool = False
    is_named: bool = False
    is_close: bool = False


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
_MASKS = r"masks?"
_STEPS = r"t|time(step)?s?|steps?|sigmas?"
_COUNTS = (
    r"pos|positions?|\w*len(gth)?s?|sizes?|shapes?|offsets?|counts?|num|n|k|idx|index|indices|frames?|starts?|ends?"
)
_COUNTS += r"|durations?|heights?|widths?"
_TOKENS = (
    r"ids|tokens?|labels?|class(es)?|words?|types?|codes?|segments?|phonemes?|targets?|text|speakers?|lang(uage)?s?"
)
_WIDE = r"time(stamp)?s?|stamps?|ts|epochs?|dates?|now|unix|ms|millis|micros|nanos|hash(es)?|uids?|users?|seeds?"
_FEATURES = r"feat(ure)?s?|raw"
_IMAGES = r"images?|imgs?|pixels?|frames?|rgb|bgr"
_SOUNDS = r"audio|pcm|wav(e(form)?)?s?|speech|signal"

# Nobody applies these straight to a time or to PCM, but for Mod by 24 or more.
_FOR_MODEST_NUMBERS = {
    "CumProd",
    "Exp",
    "Expm1",
    "LogSoftmax",
    "MeanVarianceNormalization",
    "Mod",
    "ReduceProd",
    "Softmax",
    "SoftmaxCrossEntropyLoss",
}
_HOURS = 24
_NOTABLE = 32  # a smaller constant says nothing of the input's scale
_TABLE_WIDTH = 64
_LONG_SIGNAL = 1000
_EXACT_IN_HALF = 2048
_NEAR = "values near the constant that it meets"


def kinds_of(value: ir.Value, uses: Uses, narrowing: Narrowing, build: Build) -> list[Kind] | None:
    """What to try an input on besides small numbers. None if it is a mask or sets a size."""
    port, dtype = _Port(value), value.dtype or T.FLOAT
    is_small = None not in port.dims and math.prod(filter(None, port.dims)) <= _TABLE_WIDTH
    is_mask = port.is_named(_MASKS) or (dtype.is_integer() and uses.is_flag and not _is_scaled_up(uses, narrowing))
    if is_mask or (uses.sets_size and (dtype.is_integer() or is_small)):
        return None
    if dtype.is_integer():
        return _of_integers(port, dtype, uses, narrowing)
    if narrowing in (Narrowing.HTP, Narrowing.FP16):
        return _of_floats(port, uses, narrowing, build)
    if dtype != T.DOUBLE:
        return [PIXELS if port.is_image else POSITIONS]
    is_curved = uses.readers and uses.readers <= _FOR_MODEST_NUMBERS and uses.divisor < _HOURS
    if is_curved and not port.is_named(f"{_WIDE}|t"):
        return [Kind("values up to 10", -10, 10)]
    # In `(x - offset) * gain`, the values that matter give a result of about 10.
    near = Kind(_NEAR, uses.offset, uses.offset + (10 / uses.gain if uses.gain > 1 else 100))
    return [PIXELS, PCM, SECONDS, *[near] * (0 < uses.offset < 1e30)]


def _is_scaled_up(uses: Uses, narrowing: Narrowing) -> bool:
    """Token ids are read as true or false too, to find the padding. A mask's own large factor is a float."""
    return narrowing is Narrowing.INT64 and uses.gain > 1 and not any(t and t.is_floating_point() for t in uses.types)


class _Port:
    def __init__(self, value: ir.Value) -> None:
        self.words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", value.name or "").lower())
        self.dims = dims = [dim if isinstance(dim, int) else None for dim in value.shape or ()]
        has_channels = len(dims) >= 4 and not {dims[1], dims[-3], dims[-1]}.isdisjoint((1, 3))
        self.is_image = has_channels or (len(dims) >= 3 and self.is_named(_IMAGES))

    def is_named(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in self.words)


def _of_integers(port: _Port, dtype: ir.DataType, uses: Uses, narrowing: Narrowing) -> list[Kind]:
    if dtype.bitwidth <= 16:
        return [] if dtype.bitwidth <= 8 else [PCM if dtype.is_signed() else Kind("16-bit values", 0, 65535)]
    is_half = narrowing in (Narrowing.HTP, Narrowing.FP16)
    # Random draws would never come next to a special token, which FP16 cannot tell from its neighbours.
    near = [Kind(_NEAR, uses.offset - 4, uses.offset + 4)] * (is_half and _EXACT_IN_HALF < uses.offset < TOKENS.high)
    if port.is_named("(time)?steps?") or (uses.is_angle and port.is_named(_STEPS)):
        return [TIMESTEPS]
    if not port.is_named(_WIDE) and not (narrowing is Narrowing.DOUBLE and uses.is_differenced):
        for names, kind in ((_COUNTS, POSITIONS), (_TOKENS, TOKENS), (_IMAGES, PIXELS), (_SOUNDS, PCM)):
            if port.is_named(names):
                return [*near, kind]
    if is_half:
        return [*near, POSITIONS, TOKENS]
    if dtype == T.UINT32:
        return [POSITIONS, TOKENS, Kind("32-bit values", 0, 2**32 - 1)]
    is_wide = port.is_named(f"{_WIDE}|id") or uses.is_differenced or uses.divisor >= 1000 or uses.offset >= 2**31
    return [POSITIONS, TOKENS, SECONDS, *[MILLISECONDS] * (is_wide and dtype.bitwidth == 64)]


def _of_floats(port: _Port, uses: Uses, narrowing: Narrowing, build: Build) -> list[Kind]:
    dims, is_raw = port.dims, port.is_named("pcm|raw")
    if port.is_image:
        return [replace(PIXELS, is_named=is_raw)]
    is_long = len(dims) == 2 and (dims[1] or math.inf) >= _LONG_SIGNAL and build is Build.DEEP
    if uses.is_signal or (port.is_named(_SOUNDS) and len(dims) <= 3) or is_long:
        is_scaled = port.words == ["input", "values"]  # Transformers' name for scaled sound
        return [replace(PCM, is_vague=is_scaled, is_named=is_raw)]
    if len(dims) <= 2 and dims[1:] in ([], [1]) and (uses.is_angle or port.is_named(_STEPS)):
        return [TIMESTEPS]
    if uses.is_angle and port.is_named(_COUNTS):
        return [POSITIONS]
    if (scale := max(uses.divisor, 2 * uses.offset if uses.offset < 1e30 else 0)) >= _NOTABLE:
        return [Kind("values as large as the constants that scale it", 0, scale)]
    is_table = len(dims) == 2 and (build is not Build.DEEP or (dims[1] or math.inf) <= _TABLE_WIDTH)
    if narrowing is Narrowing.HTP and not (is_table and port.is_named(_FEATURES)):
        return []  # no node can stay in FP32 there, so every model would fail on FEATURES
    if build is Build.SMALL or is_table:
        return [Kind("values in the thousands", 0, 4000), replace(FEATURES, is_named=is_raw)]
    return [ACTIVATIONS]


def expected(work: Workspace) -> list[Narrowing]:
    """The narrowings that the target or the options may bring to this model."""
    brought = {
        Narrowing.INT64: work.target.short_integers,
        Narrowing.DOUBLE: _mentions_double(work.model),
        Narrowing.HTP: work.target.computes_in_fp16,
        Narrowing.FP16: work.options.fp16,
    }
    return [narrowing for narrowing, is_brought in brought.items() if is_brought]


def narrowed_types(narrowing: Narrowing, target: Dialect) -> Set[ir.DataType]:
    """The types that the target computes in fewer bits. `--fp16` writes its own into the model."""
    types = {Narrowing.INT64: target.short_integers, Narrowing.DOUBLE: {T.DOUBLE}, Narrowing.HTP: {T.FLOAT}}
    return types.get(narrowing, set())


def _mentions_double(model: ir.Model) -> bool:
    """It is far quicker than learning each value's type."""
    for graph in graphs.all_graphs(model):
        if any((value.const_value or value).dtype == T.DOUBLE for value in graphs.own_values(graph)):
            return True
        for node in graph:
            for name, attribute in node.attributes.data.items():
                is_tensor = attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref()
                named = attribute.value if name in ("dtype", "output_datatype", "to") else None
                if (attribute.value.dtype if is_tensor else named) == T.DOUBLE:
                    return True
    return False
