"""A run of guessed tokens, and the contract of those who guess."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edgeserve.decode.protocols import Matcher
from edgeserve.decode.sampling import Sampler
from edgeserve.decode.task import Task


@dataclass(frozen=True)
class Guess:
    token: int
    drafter: str
    #: Guesses of one kind are right about equally often. The policy learns how often, from `prior`.
    kind: Hashable
    prior: float


class Draft:
    def __init__(self, output: Sequence[int], matcher: Matcher | None, sampler: Sampler, room: int) -> None:
        self.output = output
        self.sampler = sampler
        self.room = room
        self.guesses: list[Guess] = []
        self.sent = 0  # how many of them are verified
        self.rows = 0  # with padding: where kernels work on four rows at a time, four cost less than three
        self._matcher, self._accepted = matcher, 0

    @property
    def matcher(self) -> Matcher | None:
        """It stands after the last guess. It moves only on demand, since most drafts end after one."""
        if self._matcher:
            for guess in self.guesses[self._accepted :]:
                self._matcher = self._matcher if self._accepted else self._matcher.clone()
                self._matcher.accept(guess.token)
                self._accepted += 1
        return self._matcher

    @property
    def tokens(self) -> list[int]:
        return [guess.token for guess in self.guesses]

    def allows(self, guess: Guess) -> bool:
        return self.matcher is None or bool(self.matcher.allows(np.array([guess.token]))[0])

    def add(self, guess: Guess) -> None:
        self.guesses.append(guess)
        self.room -= 1


class Drafter(Protocol):
    name: str

    def warm_up(self) -> None:
        """Learn what is best learned before any request waits."""
        return

    def begin(self, task: Task) -> None:
        """Prepare for a new output."""

    def on_rollback(self, length: int) -> None:
        """Only the first `length` tokens of the output stay."""

    def guess(self, draft: Draft) -> Sequence[Guess]:
        """Tokens that may follow `draft`, which stays as it is. Never an end token: that saves no pass."""

    def cost(self, draft: Draft) -> float:
        """The seconds that `guess` would take once ready, or 0 if too few to count."""
        return 0.0

    def get_ready(self, forgone: float) -> bool:
        """Whether it can guess now. Going without it would lose `forgone` seconds."""
        return True
