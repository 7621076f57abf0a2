"""What a run is told as: a table for the terminal, summary.json, JUnit XML and a web page."""

from pathlib import Path

from edgeserve.verify.folder import JUNIT, PAGE, SUMMARY, writing
from edgeserve.verify.reports.junit import as_junit
from edgeserve.verify.reports.page import as_page
from edgeserve.verify.reports.report import Report
from edgeserve.verify.reports.summary import as_summary
from edgeserve.verify.reports.terminal import as_table

__all__ = ["Report", "as_table", "write_reports"]

_FILES = {SUMMARY: as_summary, JUNIT: as_junit, PAGE: as_page}


def write_reports(report: Report, folder: Path) -> None:
    for name, render in _FILES.items():
        with writing(folder / name):
            (folder / name).write_text(render(report), encoding="utf-8", errors="replace")
