"""Loaders, runners and comparison functions that compose with Polygraphy's own. `--gen-script` shows them in use."""

from polyfix.extension.backend.adapters import FixedRunner, FrozenRunner, Inputs, RecordingRunner, SavingRunner
from polyfix.extension.backend.comparators import CompareBoxes, CompareOutputs, CompareUnordered
from polyfix.extension.backend.inputs import LoadInputs
from polyfix.extension.backend.loaders import ExposeTensors, FixOnnx, NeedsStrongTyping
from polyfix.extension.backend.plugins import prepare_for_plugins
from polyfix.extension.backend.qnn import QnnRunner
from polyfix.extension.backend.raw import RawRunner
from polyfix.extension.internals import select_tensorrt

__all__ = [
    "CompareBoxes",
    "CompareOutputs",
    "CompareUnordered",
    "ExposeTensors",
    "FixOnnx",
    "FixedRunner",
    "FrozenRunner",
    "Inputs",
    "LoadInputs",
    "NeedsStrongTyping",
    "QnnRunner",
    "RawRunner",
    "RecordingRunner",
    "SavingRunner",
    "prepare_for_plugins",
    "select_tensorrt",
]
