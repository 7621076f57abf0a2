"""summary.json: K2-Vendor-Verifier's fields, and then ours."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta

from edgeserve.json_values import Json
from edgeserve.verify.journal import FORMAT_VERSION
from edgeserve.verify.reports.report import Report
from edgeserve.verify.result import CORRECTIONS, Result
from edgeserve.verify.scores import Interval

_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


def as_summary(report: Report) -> str:
    scores, results = report.scores, [verdict.result for verdict in report.verdicts]
    reasons = scores.finish_reasons
    others = {reason: count for reason, count in reasons.items() if reason not in ("stop", "tool_calls")}
    valid = [verdict.valid for verdict in report.verdicts if verdict.result.finish_reason == "tool_calls"]
    summary = {
        "format_version": FORMAT_VERSION,
        "model": report.setup["model"],
        "success_count": sum(not result.error for result in results),
        "failure_count": sum(bool(result.error) for result in results),
        "finish_stop": reasons.get("stop", 0),
        "finish_tool_calls": reasons.get("tool_calls", 0),
        "finish_others": sum(others.values()),
        "finish_others_detail": others,
        "schema_validation_error_count": valid.count(False),
        "successful_tool_call_count": valid.count(True),
        "usage": {key: sum(result.figure("usage", key) or 0 for result in results) for key in _TOKEN_COUNTS},
        **_span(results),
        "setup": report.setup,
        "reference": report.reference and str(report.reference),
        "reused": report.reused,
        "scores": _estimates(scores.shares),
        "speed": _estimates(scores.speeds),
        "categories": _estimates(scores.categories),
        "outcomes": scores.outcomes,
        **{key: _corrections(results, key) for key in CORRECTIONS},
        "unknown_keys": report.unknown_keys,
        "objections": report.objections,
    }
    return json.dumps(summary, indent=2, ensure_ascii=False) + "\n"


def _span(results: Sequence[Result]) -> Json:
    """From the first request to the last answer, with any interruption between them."""
    moments = []
    for result in results:
        with suppress(ValueError, OverflowError):  # the journal may have been edited
            end = datetime.fromisoformat(result.finished_at).astimezone()
            moments += [end - timedelta(milliseconds=result.duration_ms), end]
    first, last = min(moments, default=None), max(moments, default=None)
    return {
        "eval_started_at": first and first.isoformat(),
        "eval_finished_at": last and last.isoformat(),
        "eval_duration_ms": first and last and (last - first) // timedelta(milliseconds=1),
    }


def _corrections(results: Sequence[Result], key: str) -> list[Json]:
    return [
        {"id": result.case.name, **each._asdict()} for result in results for each in result.corrections[key]
    ]


def _estimates(named: Mapping[str, Interval | None]) -> Json:
    return {name: estimate and asdict(estimate) for name, estimate in named.items()}
