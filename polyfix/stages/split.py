"""`--split`: the part that the accelerator can run goes to the output, and the rest to a model for the CPU."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from polyfix.authoring import Grade, Workspace
from polyfix.errors import PolyfixError
from polyfix.files import Draft, check_writable, load_model
from polyfix.files.inputs import files_named
from polyfix.files.save import data_files
from polyfix.forms.dialect import Dialect
from polyfix.forms.shapes import dynamic_input
from polyfix.ir import graphs
from polyfix.ir.editor import Editor
from polyfix.ir.provenance import origin
from polyfix.job import Job
from polyfix.options import Options
from polyfix.process import orderly_exit, paused_collector
from polyfix.report import Fix, Report
from polyfix.report.wording import count, names
from polyfix.stages.chain import Chain, Part
from polyfix.stages.partition import Partition
from polyfix.verify.comparison import VerificationError
from polyfix.verify.original import Original

RULE = "split"
_SUMMARY = "Leaves the nodes that the target cannot run, and all behind them, to a second model for the CPU."


class _MoreRefused(Exception):
    """The compiler refused or miscomputed nodes of the head that the tables had let pass."""

    def __init__(self, partition: Partition) -> None:
        self.partition = partition


class SplitJob(Job):
    def run(self, output: Path) -> Report:
        if not self.target.has_limit(dynamic_input):
            raise PolyfixError(f"--split is for --target qnn-htp, and the target is {self.target}.")
        if self.recipe.options.fixed_outputs is not None:
            raise PolyfixError(
                "--split leaves the sizes that follow the data to the CPU, so it takes no --fixed-outputs."
            )
        if self.recipe.options.fp16_io:
            raise PolyfixError("--split hands FLOAT tensors from the HTP to the CPU, so it takes no --fp16-io.")
        check_writable(output)
        with orderly_exit(), self._cleanup, contextlib.ExitStack() as first, paused_collector():
            model, _ = self._load(output)
            self._tail_path = self._choose_tail_path(output, model)
            # The model is cut before any rewrite for the target, so that the CPU keeps the original's operators.
            plain = replace(self.recipe, target=Dialect(()), pictures=False)
            self._original = Original(plain, model, self._cleanup)
            first.callback(self._original.runtime.stop)  # Windows deletes no file that a process has open
            self._tidied = plain.start(model)
            self._original.run(self._tidied.work)
            self._progress.step(f"Looking for what the {self.target} cannot run")
            self._tidied.rewrite()
            partition = self._settled(Partition(self._tidied.work.learn(), ()))
            while True:
                try:
                    self._fix(partition, output)
                    return self.report
                except _MoreRefused as more:
                    partition = more.partition

    def _choose_tail_path(self, output: Path, model: ir.Model) -> Path:
        path = tail_path(output)
        spare = [*data_files(model), *files_named(self.recipe.options.data), Path(self.report.model)]
        if any(path.resolve() == each.resolve() for each in spare):
            raise PolyfixError(f"Cannot write the CPU's part to '{path}': that is the model's file, or its data.")
        check_writable(path, "CPU's part")
        return path

    def _spare_own_tail(self, output: Path) -> None:
        """A model that is split in place may be a head already, whose tail then exists nowhere else."""
        if output.resolve() != Path(self.report.model).resolve():
            return
        try:
            tail = load_model(self._tail_path).graph
        except PolyfixError:
            return
        own = {value.name for value in self._tidied.work.model.graph.outputs}
        if own & {value.name for value in tail.inputs} and not own >= {value.name for value in tail.outputs}:
            raise PolyfixError(
                f"Cannot write the CPU's part to '{self._tail_path}': that holds the rest of this model, from an "
                "earlier --split. Give another output, or start from the whole model."
            )

    def _settled(self, partition: Partition) -> Partition:
        """Moves to the tail whatever a trial of the rules leaves refused. Dynamic inputs are for the user to settle."""
        facts = self._tidied.work.facts
        while partition.head and not facts.has_dynamic_inputs:
            head = partition.head_model()
            trial = replace(self.recipe, options=self._options_for(head), pictures=False).start(head)
            trial.rewrite()
            if not (refused := partition.nodes_at(trial.blockers())):
                break
            partition = Partition(facts, [*partition.refused, *refused])
        return partition

    def _options_for(self, head: ir.Model) -> Options:
        """The inputs are frozen and static already, and only some of them may be the head's."""
        options, given = self._tidied.work.options, self._original.sampler.given
        inputs = {value.name for value in graphs.fed_inputs(head.graph)}
        return replace(
            options,
            freeze={},
            input_shapes={},
            profile=(),
            value_ranges={name: ends for name, ends in options.value_ranges.items() if name in {"", *inputs}},
            data=given and [{name: array for name, array in feed.items() if name in inputs} for feed in given],
        )

    def _fix(self, partition: Partition, output: Path) -> None:
        """Write both parts or, where there is no use in two, the whole model."""
        report, is_split = self.report, partition.is_useful
        report.checks, report.blockers = [], []
        if partition.tail and not is_split:
            self._progress.step(f"Not split, since none of the network comes before {_described(partition.refused[0])}")
        with contextlib.ExitStack() as files:
            if is_split:
                self._spare_own_tail(output)
                head = files.enter_context(Draft(model := partition.head_model(), self._original.scratch / "head.onnx"))
                job = self.inner(Job, head.path, self._options_for(model))
            else:
                job = self.inner(Job, self.recipe.source, self._whole_options())

            def last_check(work: Workspace, path: Path) -> None:
                self._move_refused(job, partition)
                if is_split:
                    tail = _tail_for(partition, work)
                    job.companions.append(draft := files.enter_context(Draft(tail, self._tail_path)))
                    chain = Chain(self._original, self._tidied.work.facts, Part(tail, draft.path))
                    runs = zip(job.feeds, job.verdict.runs if job.verdict else (), strict=False)
                    simulated = [(feed, outputs) for feed, (_, outputs) in runs]
                    chain.check(Part(work.model, path), Part(model, head.path), simulated, report)
                    self._original.runtime.stop()
                    self._record(partition, draft)

            job.last_check = last_check
            files.callback(self._original.runtime.stop)
            self._original.runtime.stop()
            try:
                job.run(output)
            except VerificationError:
                if job.verdict and job.verdict.miscomputed:
                    self._move_refused(job, partition, keep_layers=True)
                raise
        if not partition.tail and report.ok:
            left = f" '{self._tail_path}' is from an earlier run." * self._tail_path.exists()
            self._progress.step(f"Not split, since the {self.target} runs all of it.{left}")

    def _whole_options(self) -> Options:
        """A loader of data can be read only once."""
        return replace(self.recipe.options, data=self._original.sampler.given)

    def _move_refused(self, job: Job, partition: Partition, *, keep_layers: bool = False) -> None:
        """Start over if the compiler blames nodes that the tail can take."""
        facts = self._tidied.work.facts
        refused = partition.nodes_at(job.verdict.blockers if job.verdict else ())
        if refused and not facts.has_dynamic_inputs and (partition.is_useful or not partition.tail):
            moved = self._settled(Partition(facts, [*partition.refused, *refused]))
            if moved.is_useful and not (keep_layers and moved.layers(moved.head) < partition.layers(partition.head)):
                first = next(node for node in moved.refused if node in refused)
                self._progress.step(f"Starting over, with {_described(first)} on the CPU")
                raise _MoreRefused(moved)

    def _record(self, partition: Partition, tail: Draft) -> None:
        report, ports = self.report, partition.tail_model().graph
        self._tidied.fill_in(earlier := Report(""))
        causes = partition.causes
        detail = (
            f"is the CPU's part, for {', '.join(map(_described, causes[:3]))}{', ...' * (len(causes) > 3)}. "
            f"It has {count(len(partition.tail), 'node')}, takes {names(v.name for v in graphs.fed_inputs(ports))}, "
            f"and gives {names(v.name for v in ports.outputs)}"
        )
        moved, total = partition.layers(partition.tail), partition.layers([*partition.head, *partition.tail])
        cost = f"The CPU runs {moved:,} of the model's {count(total, 'layer')}." * bool(moved)
        fix = Fix(RULE, Grade.INTERFACE.value, str(self._tail_path), "file", detail, cost=cost)
        report.fixes = [*report.fixes, *earlier.fixes, fix]
        report.rules |= {**earlier.rules, RULE: _SUMMARY}
        report.cpu_model = str(self._tail_path)
        report.nodes_after += len(ports)
        report.bytes_after += tail.size


def tail_path(output: Path) -> Path:
    return output.with_name(f"{output.stem if output.suffix.lower() == '.onnx' else output.name}.cpu.onnx")


def _described(node: ir.Node) -> str:
    return f"{graphs.operator(node)} '{origin(node)}'"


def _tail_for(partition: Partition, head: Workspace) -> ir.Model:
    """The tail, with its inputs in the types that the fixed head gives them."""
    tail, types = partition.tail_model(), {value.name: value.dtype for value in head.model.graph.outputs}
    editor = Editor(tail, RULE)
    for value in tail.graph.inputs:
        if (given := types.get(value.name)) and (needed := value.dtype) and given != needed:
            editor.divert(value, lambda port, needed=needed: editor.cast(port, needed))  # type: ignore[misc]
            editor.retype(value, given)
    return tail
