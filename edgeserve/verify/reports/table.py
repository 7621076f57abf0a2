"""A run, for the terminal."""

from collections.abc import Iterator

from edgeserve.printable import printable
from edgeserve.verify.reports.layout import clipped, score_lines
from edgeserve.verify.reports.report import Report
from edgeserve.verify.reports.wording import counts, title

_MOST_LISTED = 10


def as_table(report: Report) -> str:
    return "\n".join(map(printable, _lines(report)))


def _lines(report: Report) -> Iterator[str]:
    yield from (title(report.setup), "", *score_lines({"": report.scores}), "")
    yield from report.notes
    yield f"Finish reasons: {counts(report.scores.finish_reasons.items())}"
    yield f"Outcomes: {counts(report.scores.outcomes.items())}"
    for key, kinds in report.scores.corrections.items():
        if kinds:
            yield f"{key.capitalize()}: {counts(kinds.most_common())}"
    yield from _listed(
        [f"{each.result.case.name}: {each.outcome}: {each.reason}" for each in report.failures]
    )
    yield from _listed(report.corrections)


def _listed(lines: list[str]) -> Iterator[str]:
    if lines:
        yield ""
    yield from map(clipped, lines[:_MOST_LISTED])
    if len(lines) > _MOST_LISTED:
        yield f"... and {len(lines) - _MOST_LISTED} more"
