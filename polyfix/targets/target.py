"""What each vendor's target is made from."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import ClassVar

from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.files.inputs import Feed
from polyfix.forms.dialect import Dialect, Limit
from polyfix.forms.types import boolean_tensor
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Check, Outcome
from polyfix.targets.table import Entry, Version, refuses, spans
from polyfix.verify.compiler import Verdict, not_confirmed
from polyfix.verify.samples import Sampler

NO_BOOL = "no-bool"  # in a span of versions: any target under --no-bool

_WITHOUT_BOOLEANS = refuses(
    boolean_tensor,
    on=NO_BOOL,
    cause="`--no-bool` allows no boolean tensor.",
    advice="Export the model with a numeric mask in its place.",
)
# What users declare with `polyfix.limit`.
OWN_LIMITS: list[Entry] = []


class Target(Dialect):
    """One version of a compiler. A subclass sets these attributes, and those of `Dialect` in which it differs."""

    family: ClassVar[str]  # its word in a span of versions
    title: ClassVar[str]
    flag: ClassVar[str]  # its name for --target, to which a version may be added
    other_flags: ClassVar[Sequence[str]] = ()  # more such names
    bundles: ClassVar[Mapping[str, Version]] = {}  # the names of products that bring one version
    releases: ClassVar[Sequence[Version]]  # those that its table describes, from the oldest on
    table: ClassVar[Sequence[Entry]]
    distributions: ClassVar[Sequence[str]] = ()  # the Python packages that bring the compiler
    saves_context: ClassVar[bool] = False  # whether it has `save_context`
    is_default: ClassVar[bool] = False  # whether it may be chosen without --target

    def __init__(self, version: Version, *, no_bool: bool = False) -> None:
        self.version, self._no_bool = version, no_bool
        limits = (self._resolved(entry) for entry in (_WITHOUT_BOOLEANS, *self.table, *OWN_LIMITS))
        super().__init__(limit for limit in limits if any(limit.operators.values()))

    def _resolved(self, entry: Entry) -> Limit:
        operators = {name: versions is None or self.within(versions) for name, versions in entry.versions.items()}
        return replace(entry.limit, operators=operators)

    def __str__(self) -> str:
        return "{} {}.{}".format(self.title, *self.version)

    def within(self, versions: str) -> bool:
        """Whether this is one of the versions, which are written as in "trt<10.7 rtx"."""
        families = (self.family, NO_BOOL) if self._no_bool else (self.family,)
        return any(span.family in families and span.holds(self.version) for span in spans(versions))

    @classmethod
    @functools.cache
    def installed_version(cls) -> Version | None:
        for distribution in cls.distributions:
            with contextlib.suppress(metadata.PackageNotFoundError):
                major, minor, *_ = metadata.version(distribution).split(".")
                return int(major), int(minor)
        return None

    @property
    def is_installed(self) -> bool:
        return self.installed_version() == self.version

    def warm_up(self, options: Options, progress: Progress, cleanup: contextlib.ExitStack) -> None:
        """Start the compiler in the background, for the next `confirm`. `cleanup` ends it."""

    def begin(self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler) -> None:
        """After `warm_up`, let the compiler begin on a model that will be passed to `confirm` as it is."""

    def confirm(
        self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler, progress: Progress
    ) -> Verdict:
        """The compiler's verdict on the model in this file, which is known to run on `feeds`."""
        if work.options.check == "none":
            return not_confirmed("--check none.")
        if not self.is_installed:
            return not_confirmed(f"{self} is not installed.")
        return self.compile(work, path, feeds, sampler, progress)

    def confirm_best(
        self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler, progress: Progress
    ) -> Verdict:
        """As `confirm`, for a caller that will `refine` the model at the verdict's `coarse` kernels."""
        return self.confirm(work, path, feeds, sampler, progress)

    def compile(
        self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler, progress: Progress
    ) -> Verdict:
        """Ask the installed compiler."""
        return not_confirmed(f"polyfix cannot run {self}.")

    def save_context(self, work: Workspace, path: Path, destination: Path, progress: Progress) -> list[Path]:
        """Write what the compiler makes of the model in this file. Gives the files."""
        raise NotImplementedError

    def next_command(self, work: Workspace, output: Path) -> str:
        """The shell command that builds or runs the fixed model in this file."""
        return ""

    def trtexec_command(self, work: Workspace, output: Path) -> str:
        """The same for trtexec, where that serves this target."""
        return ""

    def table_checks(self) -> list[Check]:
        """A caveat if the table was not written for this version."""
        if self.version in self.releases:
            return []
        nearest = max((each for each in self.releases if each < self.version), default=self.releases[0])
        relation = "newer" if nearest < self.version else "older"
        detail = "Version {}.{} is {} than polyfix's table for {}.{}, and may refuse or misread more."
        return [Check("tables", Outcome.NOT_RUN, detail.format(*self.version, relation, *nearest))]

    def load_plugins(self, options: Options, progress: Progress) -> None:
        """Set `plugins` from the libraries that the options name."""
        if options.plugins:
            raise PolyfixError(f"--plugins takes TensorRT plugins, and the target is {self}.")

    def plugin_checks(self, work: Workspace) -> list[Check]:
        """What the report says of the plugins that the fixed model needs."""
        return []
