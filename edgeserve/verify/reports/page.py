"""report.html: one file, without scripts, that loads nothing."""

import json
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from edgeserve.json_values import at
from edgeserve.verify.reports import report as wording
from edgeserve.verify.reports.report import Report
from edgeserve.verify.result import Result
from edgeserve.verify.scores import SHARES, SPEEDS
from edgeserve.verify.verdict import ends_whole

_BINS = 24


@dataclass(frozen=True)
class _Bin:
    start: float
    end: float
    count: int


def as_page(report: Report) -> str:
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters["json"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False)
    jinja.tests["whole"] = ends_whole
    jinja.globals.update(say=wording, asked=_last_message, SHARES=SHARES, SPEEDS=SPEEDS)
    page = jinja.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    seconds = [verdict.result.duration_ms / 1000 for verdict in report.verdicts if not verdict.result.error]
    return page.render(report=report, bins=_histogram(seconds))


def _histogram(seconds: list[float]) -> list[_Bin]:
    if not any(seconds):
        return []
    width = max(seconds) / _BINS
    places = [min(int(each / width), _BINS - 1) for each in seconds]
    return [_Bin(place * width, (place + 1) * width, places.count(place)) for place in range(_BINS)]


def _last_message(result: Result) -> str:
    content = at(result.case.request["messages"][-1], "content")
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
