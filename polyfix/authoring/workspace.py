"""The model under repair, with what every rule needs to know about the run."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from polyfix.facts import Facts, Inference
from polyfix.forms.dialect import Dialect
from polyfix.ir import graphs
from polyfix.ir.editor import Editor
from polyfix.ir.profile import Profile
from polyfix.options import Options


class Workspace(Editor):
    def __init__(self, model: ir.Model, target: Dialect, options: Options, profiles: Sequence[Profile] = ()) -> None:
        super().__init__(model)
        self.target, self.options, self.profiles = target, options, profiles
        self.facts: Facts = Inference(model)

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    @property
    def has_known_floats(self) -> bool:
        """Whether the checks run on floats like the user's: data or a range was given for each such input."""
        ports = (
            value for value in graphs.fed_inputs(self.model.graph) if value.dtype and value.dtype.is_floating_point()
        )
        ranges = self.options.value_ranges
        return self.options.data is not None or "" in ranges or all(value.name in ranges for value in ports)

    def learn(self) -> Facts:
        """Facts for the model as it is now, those inside bodies included."""
        self.facts = Inference(self.model)
        self.facts.learn_all(self.model.graph)
        return self.facts
