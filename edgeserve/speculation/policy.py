"""Which drafters to ask, and how many draft tokens to verify: only what should save time."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from edgeserve.engine.request import GenerationRequest
from edgeserve.engine.sequence import Proposal, Speculator
from edgeserve.engine.sequence import Sequence as TargetSequence
from edgeserve.speculation.cost_model import CostCurve, Costs, draft_length
from edgeserve.speculation.drafter import Draft, Drafter, DraftToken

_PRIOR_WEIGHT = 3  # a prior counts as at least this many outcomes
_DECAY = 0.98  # of earlier outcomes, at each new one of the same kind
_SURE = 0.85  # the acceptance rate at which no other drafter is asked
_EXPLORATION = 0.005  # the share of time spent on a drafter that does not seem to pay
_CHECKING = 0.01  # and on plain steps, to keep their cost known
_UNTRIED_RATE = 0.75  # of a drafter that has not drafted yet
_RECENT_TOKENS = 32
_RECENT_PASSES = 24
_MOST_PADDING = 3


class AcceptanceRates:
    def __init__(self) -> None:
        self._outcomes: dict[tuple[str, Hashable], tuple[float, float]] = {}  # accepted, all

    def of(self, drafted: DraftToken) -> float:
        hits, total = self._outcomes.get((drafted.drafter, drafted.kind), (0, 0))
        # Rare rejections take many outcomes to measure, so a high prior counts for more.
        weight = max(_PRIOR_WEIGHT, 1 / max(1 - drafted.prior, 1 - _DECAY) - total)
        return (hits + drafted.prior * weight) / (total + weight)

    def record(self, drafted: DraftToken, is_accepted: bool) -> None:
        key = drafted.drafter, drafted.kind
        hits, total = self._outcomes.get(key, (0, 0))
        self._outcomes[key] = hits * _DECAY + is_accepted, total * _DECAY + 1


class Offer(NamedTuple):
    """What one drafter has offered, and the draft has not yet taken."""

    drafter: Drafter | None = None
    proposed: Sequence[DraftToken] = ()


class Policy(Speculator):
    """Learns the cost of each batch size and the acceptance rate of each kind of draft token."""

    def __init__(self, drafters: Sequence[Drafter]) -> None:
        """`drafters` are asked in their order, so put the cheapest first."""
        self._drafters = drafters
        self._rates, self._curve = AcceptanceRates(), CostCurve()
        self._recent_tokens: dict[str, deque[DraftToken]] = defaultdict(lambda: deque(maxlen=_RECENT_TOKENS))
        self._passes: deque[tuple[float, int]] = deque(maxlen=_RECENT_PASSES)  # seconds, tokens gained
        self._exploration_budget = self._checking_budget = 0.0
        self._proposed: Sequence[DraftToken] = ()
        self._sent = 0  # how many of those the forward pass verifies

    def warm_up(self) -> None:
        for drafter in self._drafters:
            drafter.warm_up()

    def begin(self, request: GenerationRequest) -> None:
        for drafter in self._drafters:
            drafter.begin(request)

    def propose(self, sequence: TargetSequence, room: int) -> Proposal:
        """Chain the drafters, and then decide how much of the draft is worth verifying."""
        uncached, self._proposed = sequence.kv_cache.uncached, ()
        if (room := min(room, self._curve.reach - uncached)) <= 0 or not self._drafters:
            return Proposal()
        draft = Draft(sequence.output, sequence.matcher, sequence.sampler, room, sequence.cancelled)
        curve = self._curve.seconds(uncached + room)
        costs = curve[uncached:]  # of a pass with no draft token, with one, with two...
        rates = self._extend(draft, costs, plain_step=curve[1])

        padding = (
            _MOST_PADDING if sequence.kv_cache.context.rewind_limit != 0 else 0
        )  # it is always rolled back
        sizes = [0, *(costs.index(min(costs[n : n + padding + 1]), n) for n in range(1, len(rates) + 1))]
        rows = sizes[draft_length(rates, [costs[size] for size in sizes], self._checking_budget)]
        sent = draft.proposed[:rows]
        self._proposed, self._sent = draft.proposed, len(sent)
        return Proposal(
            tuple(each.token for each in sent), tuple(each.drafter for each in sent), rows - len(sent)
        )

    def on_forward(self, start: int, tokens: list[int]) -> None:
        for drafter in self._drafters:
            drafter.on_forward(start, tokens)

    def on_timing(self, size: int, seconds: float) -> None:
        self._curve.record(size, seconds)
        self._passes.append((seconds, 1))
        self._exploration_budget += _EXPLORATION * seconds
        self._checking_budget = self._checking_budget + _CHECKING * seconds if size > 1 else 0.0

    def on_sample(self, index: int, token: int) -> None:
        if index < len(self._proposed):  # the first draft token that was not sent is judged for free
            is_accepted = self._proposed[index].token == token
            self._rates.record(self._proposed[index], is_accepted)
            seconds, tokens = self._passes[-1]
            self._passes[-1] = seconds, tokens + (is_accepted and index < self._sent)

    def on_rollback(self, length: int) -> None:
        for drafter in self._drafters:
            drafter.on_rollback(length)

    def _extend(self, draft: Draft, costs: Costs, plain_step: float) -> list[float]:
        """Add draft tokens while one could still repay its cost, and return their acceptance rates."""
        seconds, tokens = map(sum, zip(*self._passes, strict=True))
        worth = min(plain_step, seconds / tokens)  # what a token has cost of late
        rates: list[float] = []
        chance, offer = 1.0, Offer()
        while draft.room and chance * plain_step > _price(ahead := costs[len(rates) :], rate=1):
            if not (offer := self._best_offer(offer, draft, chance * worth, ahead)).proposed:
                break
            draft.add(offer.proposed[0])
            rates.append(self._rates.of(offer.proposed[0]))
            chance *= rates[-1]
            offer = Offer(offer.drafter, offer.proposed[1:])
        return rates

    def _best_offer(self, current: Offer, draft: Draft, gain: float, costs: Costs) -> Offer:
        """`current` if its next token is nearly sure, or else the offer with the likeliest first token."""
        best = current if current.proposed and draft.allows(current.proposed[0]) else Offer()
        for drafter in self._drafters:
            rate = self._rates.of(best.proposed[0]) if best.proposed else 0.0
            if rate >= _SURE:
                break
            is_current = current.proposed and current.drafter is drafter
            if is_current or not self._pays(drafter, draft, gain, costs, rate):
                continue
            if not ((proposed := drafter.propose(draft)) and draft.allows(rival := proposed[0])):
                continue
            self._recent_tokens[drafter.name].append(rival)
            if best.proposed and best.proposed[0].token == rival.token:
                prior = 1 - (1 - rate) * (1 - self._rates.of(rival))
                seconded = replace(best.proposed[0], kind=("seconded", drafter.name, rival.kind), prior=prior)
                best = Offer(best.drafter, [seconded, *best.proposed[1:]])
            elif self._rates.of(rival) > rate:
                best = Offer(drafter, proposed)
        return best

    def _pays(self, drafter: Drafter, draft: Draft, gain: float, costs: Costs, rival_rate: float) -> bool:
        """Whether tokens like its recent ones gain more than they cost to draft and to verify."""
        if not (cost := drafter.cost(draft)):
            return True
        rates = [*map(self._rates.of, self._recent_tokens[drafter.name])] or [_UNTRIED_RATE]
        bar = max(_price(costs, sum(rates) / len(rates)), gain * rival_rate)
        # An unlikely token is dropped before the pass, so it costs nothing to verify.
        surplus = sum(max(0.0, gain * chance - bar) for chance in rates) / len(rates) - cost
        if surplus >= 0:
            return drafter.get_ready(draft, surplus)
        if draft.proposed or self._exploration_budget < cost:  # only a first token is always judged
            return False
        budget, self._exploration_budget = self._exploration_budget, 0.0
        return drafter.get_ready(draft, budget)


def _price(costs: Costs, rate: float) -> float:
    """What the next draft token must gain. A step in the curve is shared with the tokens after it."""
    sharers = accumulate([rate**ahead for ahead in range(len(costs) - 1)])
    return min([(cost - costs[0]) / share for cost, share in zip(costs[1:], sharers, strict=True)])
