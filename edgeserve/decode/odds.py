"""How often each kind of guess turns out right."""

from collections.abc import Hashable

from edgeserve.decode.draft import Guess

_PRIOR_WEIGHT = 3  # a prior counts as at least this many outcomes
_DECAY = 0.98  # of earlier outcomes, at each new one of the same kind


class Odds:
    def __init__(self) -> None:
        self._outcomes: dict[tuple[str, Hashable], tuple[float, float]] = {}  # right, all

    def of(self, guess: Guess) -> float:
        hits, total = self._outcomes.get((guess.drafter, guess.kind), (0, 0))
        # A few outcomes say little of a rare miss. The prior stands in for those that it takes to see one.
        weight = max(_PRIOR_WEIGHT, 1 / max(1 - guess.prior, 1 - _DECAY) - total)
        return (hits + guess.prior * weight) / (total + weight)

    def record(self, guess: Guess, right: bool) -> None:
        key = guess.drafter, guess.kind
        hits, total = self._outcomes.get(key, (0, 0))
        self._outcomes[key] = hits * _DECAY + right, total * _DECAY + 1
