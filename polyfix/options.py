"""All that a caller can ask of one run."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

GivenProfile = Mapping[str, Sequence[Sequence[int]]]
Data = Mapping[str, Any] | str | os.PathLike[str]  # one run's arrays, or a file of runs


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `polyfix.fix`. docs/python.md describes them."""

    target: str | None = None
    profile: GivenProfile | Sequence[GivenProfile] = ()
    dims: Mapping[str, int | Sequence[int]] = field(default_factory=dict)
    input_shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    freeze: Mapping[str, Any] = field(default_factory=dict)
    enable: Collection[str] = ()
    disable: Collection[str] = ()
    no_bool: bool = False
    fp16: bool = False
    fp16_io: bool | str | Sequence[str] = False
    split: bool = False
    static_cache: int | None = None
    save_context: bool = False
    fixed_outputs: int | None = None
    plugins: Sequence[str] = ()
    check: Literal["none", "parse", "build"] = "build"
    verify: bool = True
    data: Data | Iterable[Data] | None = None
    value_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int = 0
    iterations: int = 1
    timeout: float = 1800

    def __post_init__(self) -> None:
        object.__setattr__(self, "fp16", self.fp16 or bool(self.fp16_io))
