"""What a forward pass costs on this machine, by batch size, and so how much of a draft to verify."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul
from statistics import median_low

import numpy as np

_SAMPLES = 7
_RECENT_PASSES = 5
_DIPS = (4, 8, 16, 32)  # CPU kernels take 4 or 16 rows at once, so the curve may dip at these
_GROWTH = 4
# A size that may be a dip must look cheap until it is well known, or one slow pass would rule it out.
_DOUBT = 0.25
_HALF_LIFE = 1000  # passes, after which a measurement counts for half

# Not an array: they are few, and a call into numpy costs more than the sums.
Costs = list[float]


@dataclass
class _Size:
    samples: deque[float] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    cost: float = 1.0
    count: float = 0.0
    last_seen: int = 0

    def evidence(self, now: int) -> float:
        return self.count * float(0.5 ** ((now - self.last_seen) / _HALF_LIFE))


class CostCurve:
    """A shape, learned size by size, times a level that follows context length and machine load.

    The shape's unit is the first size timed, as a rule the plain step. Both are medians, as a stall can
    make any one pass take twice as long.
    """

    def __init__(self) -> None:
        self._sizes: dict[int, _Size] = {}
        self._passes = 0
        self._recent: deque[tuple[int, float]] = deque(maxlen=_RECENT_PASSES)  # size, seconds

    @property
    def reach(self) -> int:
        """The largest size to try. It grows by steps, so that finding a curve to be steep costs little."""
        return _GROWTH * max(self._sizes, default=0)

    def record(self, size: int, seconds: float) -> None:
        known = self._sizes.setdefault(size, _Size())
        # Only passes of other sizes tell an expensive size from a slow moment.
        others = [each for each in self._recent if each[0] != size]
        if others and size != next(iter(self._sizes)):
            known.samples.append(seconds / self._level(others))
            known.cost = median_low(known.samples)
        self._recent.append((size, seconds))
        self._passes += 1
        known.count, known.last_seen = known.evidence(self._passes) + 1, self._passes

    def seconds(self, largest: int) -> Costs:
        """The cost of each size up to `largest`, indexed by size. Between measured ones, a straight line."""
        known = sorted(self._sizes)
        costs = [self._sizes[size].cost for size in known]
        slope = max(0.0, costs[-1] - costs[0]) / max(1, known[-1] - known[0])
        points = [*known, known[-1] + largest], [*costs, costs[-1] + slope * largest]
        curve: Costs = np.interp(np.arange(largest + 1), *points).tolist()
        best_rate = min(cost / size for size, cost in zip(known, costs, strict=True))
        # Only what further rows add is in doubt, so a flat curve stays flat.
        for size in (size for size in _DIPS if size <= largest):
            evidence = self._sizes[size].evidence(self._passes) if size in self._sizes else 0
            cost = curve[size] if evidence else min(*curve[size - 1 : size + 1], size * best_rate)
            curve[size] = cost - max(0.0, cost - costs[0]) * _DOUBT / (1 + evidence / 2)
        level = self._level(self._recent)
        return [cost * level for cost in curve]

    def _level(self, passes: Iterable[tuple[int, float]]) -> float:
        """The seconds that the unit would have taken."""
        return median_low([seconds / self._sizes[size].cost for size, seconds in passes])


def draft_length(rate: Sequence[float], costs: Costs, plain_bonus: float = 0.0) -> int:
    """How many draft tokens to verify in the next pass, so that the whole draft costs the least.

    However a draft is split into passes, it yields the accepted tokens and one more, so only the expected
    cost counts. A pass of k draft tokens costs `costs[k]` and also samples the token after them. If that
    equals the next draft token, the rest of the draft is still to be paid for.
    A plain step goes first if that loses less than `plain_bonus`.
    """
    chances = [*rate, 0.0]
    remaining = [0.0] * (len(chances) + 1)  # the expected cost from each draft token on
    for start in reversed(range(len(chances))):
        passes = zip(costs, accumulate(chances[start:], mul), remaining[start + 1 :], strict=False)
        options = [cost + all_right * rest for cost, all_right, rest in passes]
        remaining[start] = min(options)
    return 0 if options[0] - plain_bonus <= remaining[0] else options.index(remaining[0])
