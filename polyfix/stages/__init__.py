"""Jobs that make another model from the user's, and then run an ordinary `Job` on it."""

from __future__ import annotations

from polyfix.job import Job
from polyfix.options import Options
from polyfix.stages.split import SplitJob
from polyfix.stages.static_cache import StaticCacheJob


def kind_of_job(options: Options) -> type[Job]:
    return StaticCacheJob if options.static_cache is not None else SplitJob if options.split else Job
