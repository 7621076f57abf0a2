"""The folder that holds a run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from edgeserve.errors import EdgeserveError
from edgeserve.json_values import Json
from edgeserve.verify.case import Case, digest

RESULTS = "results.jsonl"
SUMMARY, JUNIT, PAGE = _REPORTS = "summary.json", "junit.xml", "report.html"


def scratch_folder(setup: Json, cases: Iterable[Case]) -> Path:
    """Where a run without a folder of its own is kept until it ends."""
    return user_cache_path("edgeserve") / "verify" / digest([setup, [case.hash for case in cases]])


def create(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def has_reports(folder: Path) -> bool:
    """Only a run that ended has them."""
    return any((folder / name).exists() for name in _REPORTS)


def remove_reports(folder: Path) -> None:
    for name in _REPORTS:
        with writing(folder / name):
            (folder / name).unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EdgeserveError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
