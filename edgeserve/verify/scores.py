"""A run's verdicts, added up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from edgeserve.verify.estimates import Estimate, f1, middle, share
from edgeserve.verify.result import CORRECTIONS, Result
from edgeserve.verify.verdict import Outcome, Verdict

#: By the names that thresholds and summary.json use.
SHARES = {
    "answered": "Answered",
    "schema": "Schema accuracy",
    "structured": "Valid structured output",
    "bent": "Bent calls",
    "precision": "Trigger precision",
    "recall": "Trigger recall",
    "f1": "Trigger F1",
    "tool": "Right tool",
    "arguments": "Right arguments",
    "task": "Task accuracy",
}
SPEEDS = {
    "seconds": "Seconds a request",
    "tokens_per_second": "Tokens a second",
    "writing_tokens_per_second": "Tokens a second, writing",
}


@dataclass(frozen=True)
class Scores:
    shares: dict[str, Estimate | None]
    speeds: dict[str, Estimate | None]
    finish_reasons: dict[str, int]
    outcomes: dict[Outcome, int]
    categories: dict[str, Estimate]  # the share that passed
    corrections: dict[str, Counter[str]]  # the repairs and the retries, by kind


def score(verdicts: Sequence[Verdict]) -> Scores:
    answered = [verdict.result for verdict in verdicts if not verdict.result.error]
    triggers = [(each.result.called, each.should_call) for each in verdicts if each.should_call is not None]
    outcomes = Counter(verdict.outcome for verdict in verdicts)
    endings = Counter(result.finish_reason or "none given" for result in answered)
    return Scores(
        shares={
            "answered": share(not verdict.result.failed for verdict in verdicts),
            "schema": share(verdict.valid for verdict in verdicts),
            "structured": share(verdict.valid_answer for verdict in verdicts),
            "bent": share(verdict.bent for verdict in verdicts),
            "precision": share(should for did, should in triggers if did),
            "recall": share(did for did, should in triggers if should),
            "f1": f1(triggers),
            "tool": share(verdict.right_tool for verdict in verdicts),
            "arguments": share(verdict.right_arguments for verdict in verdicts),
            "task": share(verdict.solved for verdict in verdicts),
        },
        speeds={
            "seconds": middle(result.duration_ms / 1000 for result in answered),
            "tokens_per_second": middle(map(_tokens_per_second, answered)),
            "writing_tokens_per_second": middle(map(_writing_speed, answered)),
        },
        finish_reasons=dict(endings.most_common()),
        outcomes={outcome: outcomes[outcome] for outcome in reversed(Outcome) if outcomes[outcome]},
        categories=_by_category(verdicts),
        corrections={
            key: Counter(each.kind for result in answered for each in result.corrections[key])
            for key in CORRECTIONS
        },
    )


def _tokens_per_second(result: Result) -> float | None:
    tokens = result.figure("usage", "completion_tokens")
    return tokens * 1000 / result.duration_ms if tokens and result.duration_ms else None


def _writing_speed(result: Result) -> float | None:
    return result.figure("timings", "predicted_per_second")


def _by_category(verdicts: Sequence[Verdict]) -> dict[str, Estimate]:
    passes: dict[str, list[bool]] = {}
    for verdict in verdicts:
        passes.setdefault(verdict.result.case.category or "other", []).append(verdict.passed)
    if len(passes) == 1:
        return {}
    return {category: estimate for category, each in passes.items() if (estimate := share(each))}
