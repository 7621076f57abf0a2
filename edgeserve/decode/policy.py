"""Whom to ask for guesses and how many to send: only what should save more time than it takes."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from edgeserve.decode.cost_curve import CostCurve, Costs
from edgeserve.decode.draft import Draft, Drafter, Guess
from edgeserve.decode.odds import Odds
from edgeserve.decode.schedule import guesses_to_send

_SURE = 0.85  # odds at which no second opinion is sought
_EXPLORATION = 0.005  # the share of time spent on a drafter that does not seem to pay
_CHECKING = 0.01  # and on plain steps: a long run of drafts cannot show that it is slower than they
_UNTRIED_ODDS = 0.75  # of a drafter that has yet to guess
_RECENT_GUESSES = 32
_RECENT_PASSES = 24
_MOST_PADDING = 3


class Run(NamedTuple):
    """What one drafter has offered, and the draft has not yet taken."""

    drafter: Drafter | None = None
    guesses: Sequence[Guess] = ()


class Policy:
    """Learns the cost of each batch size and the odds of each kind of guess, across requests."""

    def __init__(self, drafters: Sequence[Drafter], may_pad: bool) -> None:
        """`drafters` are asked in their order, so put the cheapest first."""
        self.odds = Odds()
        self.drafters, self._may_pad = drafters, may_pad
        self._curve = CostCurve()
        self._guesses: dict[str, deque[Guess]] = defaultdict(lambda: deque(maxlen=_RECENT_GUESSES))
        self._passes: deque[tuple[float, int]] = deque(maxlen=_RECENT_PASSES)  # seconds, tokens won
        self._exploration_budget = self._checking_budget = 0.0

    def fill(self, draft: Draft, unread: int) -> None:
        """Chain the drafters onto `draft`. Decide how many of its tokens to verify, in how many rows."""
        draft.room = min(draft.room, self._curve.reach - unread)
        if draft.room <= 0 or not self.drafters:
            return
        curve = self._curve.seconds(unread + draft.room)
        costs = curve[unread:]  # of a pass with no guess, with one, with two...
        odds = self._extend(draft, costs, plain_step=curve[1])

        padding = _MOST_PADDING if self._may_pad else 0
        rows = [0, *(costs.index(min(costs[n : n + padding + 1]), n) for n in range(1, len(odds) + 1))]
        draft.rows = rows[guesses_to_send(odds, [costs[count] for count in rows], self._checking_budget)]
        draft.sent = min(draft.rows, len(odds))

    def record_pass(self, size: int, seconds: float) -> None:
        self._curve.record(size, seconds)
        self._passes.append((seconds, 1))
        self._exploration_budget += _EXPLORATION * seconds
        self._checking_budget = self._checking_budget + _CHECKING * seconds if size > 1 else 0.0

    def record_kept(self) -> None:
        """The last pass won one more token."""
        seconds, tokens = self._passes[-1]
        self._passes[-1] = seconds, tokens + 1

    def _extend(self, draft: Draft, costs: Costs, plain_step: float) -> list[float]:
        """Add guesses while one could still repay its row, and return the odds of each."""
        seconds, tokens = map(sum, zip(*self._passes, strict=True))
        worth = min(plain_step, seconds / tokens)  # what a token has cost of late
        odds: list[float] = []
        chance, run = 1.0, Run()
        while draft.room and chance * plain_step > _price(ahead := costs[len(odds) :], odds=1):
            if not (run := self._best_run(run, draft, chance * worth, ahead)).guesses:
                break
            draft.add(run.guesses[0])
            odds.append(self.odds.of(run.guesses[0]))
            chance *= odds[-1]
            run = Run(run.drafter, run.guesses[1:])
        return odds

    def _best_run(self, current: Run, draft: Draft, gain: float, costs: Costs) -> Run:
        """`current` if its next guess is sure; else whichever run starts with the best odds."""
        best = current if current.guesses and draft.allows(current.guesses[0]) else Run()
        for drafter in self.drafters:
            odds = self.odds.of(best.guesses[0]) if best.guesses else 0.0
            if odds >= _SURE:
                break
            is_current = current.guesses and current.drafter is drafter
            if is_current or not self._pays(drafter, draft, gain, costs, odds):
                continue
            if not ((guesses := drafter.guess(draft)) and draft.allows(rival := guesses[0])):
                continue
            self._guesses[drafter.name].append(rival)
            if best.guesses and best.guesses[0].token == rival.token:
                prior = 1 - (1 - odds) * (1 - self.odds.of(rival))
                seconded = replace(best.guesses[0], kind=("seconded", drafter.name, rival.kind), prior=prior)
                best = Run(best.drafter, [seconded, *best.guesses[1:]])
            elif self.odds.of(rival) > odds:
                best = Run(drafter, guesses)
        return best

    def _pays(self, drafter: Drafter, draft: Draft, gain: float, costs: Costs, rival_odds: float) -> bool:
        """Whether guesses like its recent ones are worth more than their rows, their rival and the asking."""
        if not (cost := drafter.cost(draft)):
            return True
        odds = [*map(self.odds.of, self._guesses[drafter.name])] or [_UNTRIED_ODDS]
        bar = max(_price(costs, sum(odds) / len(odds)), gain * rival_odds)
        # A poor guess costs no row, as it is dropped before the pass.
        surplus = sum(max(0.0, gain * chance - bar) for chance in odds) / len(odds) - cost
        if surplus >= 0:
            return drafter.get_ready(surplus)
        if draft.guesses or self._exploration_budget < cost:  # only a first guess is sure to be judged
            return False
        budget, self._exploration_budget = self._exploration_budget, 0.0
        return drafter.get_ready(budget)


def _price(costs: Costs, odds: float) -> float:
    """What the next guess must be worth. A step in the curve is shared with the guesses after it."""
    sharers = accumulate([odds**ahead for ahead in range(len(costs) - 1)])
    return min([(cost - costs[0]) / share for cost, share in zip(costs[1:], sharers, strict=True)])
