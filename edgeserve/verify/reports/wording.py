"""Figures, settings and answers, as every report spells them."""

from collections.abc import Iterable

from edgeserve.verify.case import Case, Json
from edgeserve.verify.estimates import Estimate
from edgeserve.verify.patterns import spell
from edgeserve.verify.result import CORRECTIONS, Result


def percent(value: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{value:.0%}" if value in (0, 1) else f"{min(max(value, 0.001), 0.999):.1%}"


def speed(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def points(change: Estimate) -> str:
    return f"{change.value * 100:+.1f} points ({change.low * 100:+.1f} to {change.high * 100:+.1f})"


def counts(counted: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counted) or "none"


def title(setup: Json) -> str:
    settings = ", ".join(f"{key} {value}" for key, value in setup.items() if key != "model")
    return f"{setup.get('model')} ({settings})" if settings else str(setup.get("model"))


def answer(result: Result) -> str:
    calls = [f"{call.name} {call.arguments}" for call in result.calls]
    return result.error or "\n".join(filter(None, [result.text.strip(), *calls])) or "(nothing)"


def expectation(case: Case) -> str:
    if isinstance(case.expected, list):
        return "\n".join(map(_wanted, case.expected)) or "no call"
    if case.forbidden:
        return f"nothing in place of {_wanted(case.forbidden)}"
    return "any call" if case.expected else ""


def corrections(result: Result) -> list[str]:
    listed = result.corrections.items()
    return [f"{CORRECTIONS[key]} ({kind}): {message}" for key, each in listed for kind, message in each]


def _wanted(wanted: Json) -> str:
    if "answer" in wanted:
        return spell(wanted["answer"])
    return f"{wanted['name']} {spell(wanted.get('arguments', {'$any': True}))}"
