"""All that the reports draw on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from edgeserve.verify.case import Json
from edgeserve.verify.reports.wording import corrections
from edgeserve.verify.scores import Scores, score
from edgeserve.verify.thresholds import Threshold
from edgeserve.verify.verdict import Verdict


@dataclass(frozen=True)
class Report:
    setup: Json
    verdicts: Sequence[Verdict]
    thresholds: Sequence[Threshold] = ()
    bad_lines: Sequence[str] = ()
    reference: Path | None = None  # the run that triggers were judged by
    reused: int = 0  # answers that an earlier command got
    unknown_keys: Mapping[str, str] = field(default_factory=dict)  # each with a place that has it

    @cached_property
    def scores(self) -> Scores:
        return score(self.verdicts)

    @property
    def failures(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if not verdict.passed]

    @property
    def corrections(self) -> list[str]:
        results = (verdict.result for verdict in self.verdicts)
        return [f"{result.case.name}: {each}" for result in results for each in corrections(result)]

    @property
    def notes(self) -> Iterator[str]:
        for key, place in self.unknown_keys.items():
            yield f"The unknown key `{key}` ({place}) was sent as a field of the request, and not scored."
        if self.reference:
            yield f"Triggers are judged by {self.reference}."
        if self.reused:
            yield f"{self.reused} of {len(self.verdicts)} answers are from an earlier run."

    @property
    def objections(self) -> list[str]:
        """Why the run fails as a whole."""
        shortfalls = filter(None, (threshold.shortfall(self.scores) for threshold in self.thresholds))
        return [*shortfalls, *(f"Skipped {line}." for line in self.bad_lines)]
