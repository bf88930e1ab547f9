"""Compilers and their versions, and the notation in which tables say where an entry holds."""

from __future__ import annotations

import functools
import operator
import re
from dataclasses import dataclass, replace
from importlib import metadata

from polyfix.errors import PolyfixError

Version = tuple[int, int]

_TITLES = {"trt": "TensorRT", "rtx": "TensorRT-RTX", "qnn": "QNN HTP"}
_NEWEST: dict[str, Version] = {"trt": (11, 2), "rtx": (1, 7), "qnn": (2, 7)}
_DISTRIBUTIONS = {
    "trt": ("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-cu11"),
    "rtx": ("tensorrt-rtx", "tensorrt-rtx-cu13", "tensorrt-rtx-cu12"),
    "qnn": ("onnxruntime-qnn",),
}
_NO_BOOL = "no-bool"
_COMPARISONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq}
_CONDITION = r"(<|>=|==)(\d+)(?:\.(\d+))?"


@dataclass(frozen=True)
class Target:
    family: str
    version: Version
    no_bool: bool = False

    @property
    def name(self) -> str:
        """As `--target` takes it."""
        if self.family == "qnn":
            return "qnn-htp"
        return "{}{}.{}".format("trt-rtx" if self.family == "rtx" else self.family, *self.version)

    def __str__(self) -> str:
        if self.family == "qnn":  # its version is that of ONNX Runtime's provider, which would pass for the SDK's
            return _TITLES["qnn"]
        return "{} {}.{}".format(_TITLES[self.family], *self.version)

    def within(self, versions: str) -> bool:
        """`versions` lists families with optional conditions: "trt<10.7 rtx", "trt>=10<10.9 rtx==1.4".

        The word "no-bool" stands for any target under `--no-bool`.
        """
        families = (self.family, _NO_BOOL) if self.no_bool else (self.family,)
        return any(
            family in families and all(_COMPARISONS[sign](self.version, bound) for sign, bound in conditions)
            for family, conditions in _parse(versions)
        )

    @property
    def is_installed(self) -> bool:
        return installed(self.family) == Target(self.family, self.version)


@functools.cache
def _parse(versions: str) -> list[tuple[str, list[tuple[str, Version]]]]:
    spans = []
    for word in versions.split():
        match = re.fullmatch(rf"([a-z-]+)(?:{_CONDITION})*", word)
        if match is None or match[1] not in (*_TITLES, _NO_BOOL):
            raise ValueError(f"'{word}' is not a span of versions")
        conditions = [(sign, (int(major), int(minor or 0))) for sign, major, minor in re.findall(_CONDITION, word)]
        spans.append((match[1], conditions))
    return spans


@functools.cache
def installed(family: str) -> Target | None:
    for distribution in _DISTRIBUTIONS[family]:
        try:
            major, minor, *_ = metadata.version(distribution).split(".")
        except metadata.PackageNotFoundError:
            continue
        return Target(family, (int(major), int(minor)))
    return None


def choose_target(name: str | None, *, no_bool: bool = False) -> Target:
    """The named target; by default the installed TensorRT, else the newest that the tables describe."""
    return replace(_named(name), no_bool=no_bool)


def _named(name: str | None) -> Target:
    if name is None:
        return installed("trt") or installed("rtx") or Target("trt", _NEWEST["trt"])
    if name == "trt-rtx":
        return installed("rtx") or Target("rtx", _NEWEST["rtx"])
    if name == "qnn-htp":
        return installed("qnn") or Target("qnn", _NEWEST["qnn"])
    if match := re.fullmatch(r"trt-rtx(1)\.(\d{1,2})", name):
        return Target("rtx", (int(match[1]), int(match[2])))
    if match := re.fullmatch(r"trt(8(?=\.6$)|10|11)\.(\d{1,2})", name):
        return Target("trt", (int(match[1]), int(match[2])))
    raise PolyfixError(f"Unknown target '{name}'. Choose trt8.6, trt10.N, trt11.N, trt-rtx, trt-rtx1.N or qnn-htp.")
