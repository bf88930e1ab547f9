"""The report as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from polyfix.words import Word


@dataclass(frozen=True, slots=True)
class Fix:
    """One rewrite. `node` names the node of the original model, or the tensor, that it was made for.

    `cost` says why the result may run slower. `tidying` marks folding, the removal of dead nodes and the like.
    """

    rule: str
    grade: str
    node: str
    operator: str = ""
    detail: str = ""
    was_misread: bool = False
    on_profile: bool = False
    cost: str = ""
    tidying: bool = False


@dataclass(frozen=True, slots=True)
class Blocker:
    """Something that the target refuses or misreads. `source` is where the export says that the node came from."""

    limit: str
    cause: str
    node: str
    operator: str = ""
    detail: str = ""
    advice: str = ""
    declined: tuple[str, ...] = ()
    misread: bool = False
    source: str = ""


@dataclass(frozen=True, slots=True)
class Kept:
    """A node that --fp16 left in FP32."""

    node: str
    operator: str
    reason: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class ValueRange:
    """The values of an input for which a narrowing, such as DOUBLE to FLOAT, is known to hold.

    `basis` is "stated" (--val-range), "data", or "usual" for the kinds of values that `detail` lists.
    """

    input: str
    low: float
    high: float
    basis: str
    narrowing: str
    detail: str = ""


class Outcome(Word):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"


@dataclass(frozen=True, slots=True)
class Check:
    """`name` is a key of `wording.CHECK_TITLES`, such as "outputs" or "compiler"."""

    name: str
    outcome: Outcome
    detail: str


@dataclass(frozen=True, slots=True)
class OutputError:
    """How far one output of the fixed model is from the original's, over all runs that were compared.

    `unmatched` counts the values that have no distance: a NaN or infinity on one side only, another
    string, another shape. `decades` counts the others that differ, by the power of ten below the distance.
    """

    name: str
    values: int
    equal: int
    unmatched: int
    max_error: float
    mean_error: float
    max_value: float
    decades: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Engine:
    """What the compiler's check built. The three tallies count kernels by precision, and the memory is in bytes."""

    kernels: int
    convolutions: dict[str, int]
    products: dict[str, int]
    fused_attention: dict[str, int]
    weights_memory: int
    activation_memory: int


@dataclass(frozen=True, slots=True)
class QuantizedLayers:
    """The convolutions and products whose operands are both quantized. `in_floats` lose their integer kernel."""

    total: int
    in_floats: list[str]
    advice: str


@dataclass(frozen=True, slots=True)
class Box:
    """`kind` is "node", "tensor" or "more". Boxes carry no names, so that fixes which look alike are equal."""

    kind: str
    title: str
    lines: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Sketch:
    boxes: tuple[Box, ...] = ()
    arrows: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Picture:
    before: Sketch
    after: Sketch


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output. `dynamic` names the dimensions that are not fixed."""

    name: str
    type: str
    dynamic: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Overview:
    """`opset_note` says how the model's IR version and opset stand against the target."""

    producer: str
    ir_version: int
    opsets: dict[str, int]
    opset_note: str
    inputs: list[Port]
    outputs: list[Port]
    operators: dict[str, int]


@dataclass(frozen=True, slots=True)
class Problem:
    """A blocker of the model as it is. `fixed_by` is empty if it goes as a side effect of other fixes."""

    blocker: Blocker
    fixed: bool
    fixed_by: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Reproducer:
    """The part of a model on which the compiler still fails. `minimal` is False if time ran out first."""

    path: str
    nodes: list[tuple[str, str]]
    shapes: dict[str, list[list[int]]]
    error: str
    trials: int
    minimal: bool


@dataclass
class Diagnosis:
    """`compiler` is the compiler's verdict on the model as it is."""

    overview: Overview
    compiler: Check
    problems: list[Problem] = field(default_factory=list)
    reproducer: Reproducer | None = None

    @property
    def clean(self) -> bool:
        return not self.problems


@dataclass
class Report:
    """All that one run found, did and checked.

    `error` says why no model was written. `next_command` is the shell command that builds or runs the fixed model,
    and is empty unless that is ready. `pictures` go by the index of the fix, and are made for HTML only.
    `outputs` compares the fixed model with the original, and `simulated_outputs` the target's simulator with the CPU.
    """

    target: str
    model: str = ""
    error: str = ""
    fixes: list[Fix] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    ranges: list[ValueRange] = field(default_factory=list)
    kept_in_fp32: list[Kept] = field(default_factory=list)
    outputs: list[OutputError] = field(default_factory=list)
    simulated_outputs: list[OutputError] = field(default_factory=list)
    rules: dict[str, str] = field(default_factory=dict)
    nodes_before: int = 0
    nodes_after: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    engine: Engine | None = None
    quantized_layers: QuantizedLayers | None = None
    next_command: str = ""
    trtexec_command: str = ""
    cpu_model: str = ""  # the file of the CPU's part, with --split
    context_files: list[str] = field(default_factory=list)  # with --save-context
    diagnosis: Diagnosis | None = None
    pictures: dict[int, Picture] = field(default_factory=dict, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """No blocker is left, and each check that ran passed."""
        return not self.error and not self.blockers and all(check.outcome != Outcome.FAILED for check in self.checks)

    def forget(self, temporary: object) -> None:
        """Take out the path of a model that will be gone when someone reads the report."""
        self.next_command = self.trtexec_command = ""
        self.checks = [replace(c, detail=c.detail.replace(str(temporary), "FIXED.onnx")) for c in self.checks]
