"""What a run must score."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from edgeserve.errors import EdgeserveError
from edgeserve.verify.scores import SHARES, Scores

_LOWER_IS_BETTER = ["bent"]


@dataclass(frozen=True)
class Threshold:
    name: str
    percent: float

    def __str__(self) -> str:
        return f"{self.name} {'<=' if self.name in _LOWER_IS_BETTER else '>='} {self.percent:g}%"

    def shortfall(self, scores: Scores) -> str | None:
        estimate, title = scores.shares[self.name], SHARES[self.name]
        if estimate is None:
            return f"{title} has a threshold of {self.percent:g}%, but no case measured it."
        excess = round(estimate.value * 100, 9) - self.percent
        if excess > 0 if self.name in _LOWER_IS_BETTER else excess < 0:
            side = "above" if excess > 0 else "below"
            return f"{title} is {estimate.value * 100:.5g}%, {side} {self.percent:g}%."
        return None


def parse_thresholds(least: Iterable[str], most: Iterable[str] = ()) -> list[Threshold]:
    """Every request must be answered unless they say otherwise, since failures count in few other scores."""
    floors = [name for name in SHARES if name not in _LOWER_IS_BETTER]
    percents = {"answered": 100.0}
    percents.update(_parse("--min", text, floors, "schema=100") for text in least)
    percents.update(_parse("--max", text, _LOWER_IS_BETTER, "bent=0") for text in most)
    return [Threshold(name, percent) for name, percent in percents.items()]


def _parse(flag: str, text: str, names: list[str], example: str) -> tuple[str, float]:
    found = re.fullmatch(r"(\w+)=([0-9]*\.?[0-9]+)(%?)", text.replace(" ", "").lower())
    if not found or found[1] not in names or float(found[2]) > 100:
        raise EdgeserveError(
            f"Cannot use {flag} {text}. Give a score and a percentage, such as {example}. "
            f"The scores for {flag} are: {', '.join(names)}."
        )
    name, percent = found[1], float(found[2])
    if 0 < percent <= 1 and not found[3]:
        raise EdgeserveError(f"{flag} takes a percentage. Write {name}={percent * 100:g} or {text}%.")
    return name, percent
