"""Replays a set of traces through the real planner, grammar, drafters and policy, and through the peer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks.replay.model import N_CTX, Pass, RecordedModel, cost
from benchmarks.replay.peer import peers
from benchmarks.replay.traces import Trace, Turn, is_grammatical, turns_of
from edgeserve.chat.planner import Planner
from edgeserve.chat.responder import LocalChat
from edgeserve.engine.engine import Engine
from edgeserve.engine.interfaces import Tokenizer
from edgeserve.speculation.defaults import default_drafters
from edgeserve.speculation.policy import Policy
from edgeserve.types import Finish


class Score:
    """Tokens, passes and rows, for whole turns and for each part. A pass is shared among its tokens."""

    def __init__(self) -> None:
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))

    def add(self, turn: Turn, passes: Sequence[Pass], length: int) -> None:
        starts, rows = np.array(passes).T
        gains = np.diff(starts, append=length).clip(1)  # a pass that was rolled back still counts
        shares = np.array([np.ones(len(gains)), 1 / gains, rows / gains]).repeat(gains, axis=1)
        shares[0, length:] = 0
        for name, part in {"all": slice(None), **turn.parts}.items():
            self._totals[name] += shares[:, part].sum(axis=1)

    def tokens(self, part: str = "all") -> int:
        return round(self._totals[part][0])

    def speedup(self, row_cost: float, part: str = "all") -> float | None:
        tokens, passes, rows = self._totals[part].tolist()
        return tokens / (passes * cost(rows / passes, row_cost)) if tokens else None


@dataclass
class Result:
    ours: dict[float, Score]  # by the cost of a row
    peers: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))  # by setting
    turns: int = 0
    refused: list[str] = field(default_factory=list)  # turns that the grammar forbids; neither side has them

    def best_peer(self, row_cost: float) -> str:
        return max(self.peers, key=lambda name: self.peers[name].speedup(row_cost) or 0, default="")


class Player:
    """An engine with the default drafters, that has learned nothing yet."""

    def __init__(self, planner: Planner, row_cost: float) -> None:
        self._model = RecordedModel(planner.tokenizer, row_cost)
        engine = Engine(self._model, Policy(default_drafters(planner.tokenizer)), self._model.clock)
        engine.warm_up()
        self._chat = LocalChat(planner, engine)

    def play(self, turn: Turn, score: Score) -> None:
        self._model.cue(len(turn.prepared.turn.prompt), turn.tokens)
        *_, finish = self._chat.run(turn.prepared)
        assert isinstance(finish, Finish)
        score.add(turn, self._model.passes, finish.usage.output_tokens)


def replay(traces: Sequence[Trace], tokenizer: Tokenizer, row_costs: Sequence[float]) -> Result:
    planner, rivals = Planner(tokenizer, N_CTX), peers()
    players = {row_cost: Player(planner, row_cost) for row_cost in row_costs}
    result = Result({row_cost: Score() for row_cost in row_costs})
    for trace in traces:
        for rival in rivals:
            rival.new_conversation()
        for number, turn in enumerate(turns_of(trace, planner), 1):
            if not is_grammatical(turn, tokenizer):
                result.refused.append(f"{trace.name}, turn {number}")
                continue
            result.turns += 1
            for row_cost, player in players.items():
                player.play(turn, result.ours[row_cost])
            for rival in rivals:
                passes = rival.passes(turn.prepared.turn.prompt, turn.tokens)
                result.peers[rival.name].add(turn, passes, len(turn.tokens))
    return result
