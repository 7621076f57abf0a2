"""The legal tokens in order of score, found a few at a time. Each pass over the vocabulary counts."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgeserve.decode.protocols import Matcher, TokenIds
from edgeserve.errors import ModelError

Scores: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]

_TIER_SIZES = (32, 128, 512)
_COLUMNS = 2048


class DeadEndError(Exception):
    """No token may come next."""


class Ranking:
    def __init__(self, scores: Scores, matcher: Matcher | None, is_banned: Mask) -> None:
        self._scores, self._matcher, self._is_banned = scores, matcher, is_banned

    def best(self) -> int:
        top = np.array([self._scores.argmax()])
        _require_finite(self._scores[top[0]])
        if len(self._legal(top)):
            return int(top[0])
        for tier, _ in self.tiers():
            if len(tier):
                return int(tier[0])
        raise DeadEndError

    def tiers(self) -> Iterator[tuple[TokenIds, float]]:
        """All legal tokens, best first, in growing groups; and with each a score that the rest are below."""
        scores, ceiling = self._scores, np.inf
        for floor in self._floors():
            tokens = (scores >= floor).nonzero()[0]
            found = scores[tokens]
            tier = self._legal(tokens[(found < ceiling) & (found > -np.inf)])
            yield tier[(-scores[tier]).argsort(kind="stable")], floor
            ceiling = floor

    def unchecked_mass(self, floor: float, best: float, temperature: float, slack: float) -> float:
        """At least what the tokens below `floor` weigh if `best` weighs 1, and at most `slack` more."""
        scores = self._scores
        if (bound := len(scores) * math.exp((floor - best) / temperature)) <= slack:
            return bound
        heavy = scores.compress(scores >= best + temperature * math.log(slack / len(scores)))
        return float(np.exp((heavy[heavy < floor] - best) / temperature).sum()) + slack

    def _legal(self, tokens: TokenIds) -> TokenIds:
        tokens = tokens[~self._is_banned[tokens]]
        return tokens if self._matcher is None else tokens[self._matcher.allows(tokens)]

    def _floors(self) -> Iterator[float]:
        """Scores that about `_TIER_SIZES` tokens reach. The best of each column tell that at little cost."""
        scores = self._scores
        rows = len(scores) // _COLUMNS
        bests = np.sort(scores[: rows * _COLUMNS].reshape(rows, -1).max(axis=0) if rows else scores)
        _require_finite(bests[-1])
        yield from (float(bests[-size]) for size in _TIER_SIZES if size < len(bests))
        yield float(bests[0])
        yield -np.inf


def _require_finite(best: float) -> None:
    """A NaN wins every maximum, so the best score speaks for all."""
    if not math.isfinite(best):
        raise ModelError("The model's logits are not numbers. Its file may be damaged: fetch it again.")
