"""The report as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import jinja2

from polyfix.report import drawing, wording
from polyfix.report.notices import notices
from polyfix.report.record import Fix, Picture, Report

# For each rule or blocker. The JSON report has them all.
MAX_LISTED = 1000


def _by_picture(report: Report, fixes: Mapping[int, Fix]) -> list[tuple[Picture | None, list[Fix]]]:
    """Fixes that look alike share one picture, which keeps a deep model's page as short as one layer's."""
    groups: dict[Picture | None, list[Fix]] = defaultdict(list)
    for index, fix in fixes.items():
        groups[report.pictures.get(index)].append(fix)
    return list(groups.items())


def page(reports: Report | Sequence[Report]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("polyfix.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        wording=wording, notices=notices, drawing=drawing, by_picture=_by_picture, MAX_LISTED=MAX_LISTED
    )
    is_folder = not isinstance(reports, Report)
    return environment.get_template("page.html").render(reports=reports if is_folder else [reports], folder=is_folder)
