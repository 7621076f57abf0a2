"""How to split a draft into passes."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from edgeserve.decode.cost_curve import Costs


def guesses_to_send(odds: Sequence[float], costs: Costs, plain_bonus: float = 0.0) -> int:
    """The size of the first pass, in the cheapest way to get as far as the draft is right.

    However it is split, that yields the same tokens: the right guesses, and one more. So only the
    expected cost counts. A pass of k guesses costs `costs[k]` and also settles the token after them.
    If that one too was guessed right, the rest of the draft is still to be paid for.
    A plain step goes first if that loses less than `plain_bonus`.
    """
    chances = [*odds, 0.0]
    remaining = [0.0] * (len(chances) + 1)  # the expected cost from each guess on
    for start in reversed(range(len(chances))):
        passes = zip(costs, accumulate(chances[start:], mul), remaining[start + 1 :], strict=False)
        options = [cost + all_right * rest for cost, all_right, rest in passes]
        remaining[start] = min(options)
    return 0 if options[0] - plain_bonus <= remaining[0] else options.index(remaining[0])
