"""A model that writes recorded tokens, on a simulated clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeserve.engine.interfaces import Logits, Tokenizer

N_CTX = 2**18
_STEP_SECONDS = 0.02


class Pass(NamedTuple):
    written: int  # output tokens before it
    rows: int


def cost(rows: float, row_cost: float) -> float:
    """In plain steps."""
    return 1 + row_cost * (rows - 1)


class RecordedModel:
    """A `Context` that rewinds freely. Prefill takes no time."""

    n_ctx = batch_size = N_CTX
    max_outputs = 33
    rewind_limit: int | None = None

    def __init__(self, tokenizer: Tokenizer, row_cost: float) -> None:
        self.tokenizer, self._row_cost = tokenizer, row_cost
        self._logits = np.zeros((self.max_outputs, tokenizer.size), np.float32)
        self._raised: list[tuple[int, int]] = []
        self._now = 0.0
        self.cue(0, [])

    def clock(self) -> float:
        return self._now

    def cue(self, prompt_length: int, tokens: list[int]) -> None:
        self._prompt_length, self._wanted = prompt_length, tokens
        self.passes: list[Pass] = []

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> Logits:
        first = start + len(tokens) - outputs + 1 - self._prompt_length
        for at in self._raised:
            self._logits[at] = 0
        self._raised = list(enumerate(self._wanted[first : first + outputs]))
        for at in self._raised:
            self._logits[at] = 60
        if outputs:
            self.passes.append(Pass(first, len(tokens)))
            self._now += _STEP_SECONDS * cost(len(tokens), self._row_cost)
        return self._logits[:outputs]

    def rewind(self, length: int) -> bool:
        return True

    def state_size(self, whole: bool) -> int:
        return 2**40  # more than any prompt cache keeps

    def save(self, whole: bool) -> bytearray:
        return bytearray()

    def load(self, state: bytearray, whole: bool) -> bool:
        return False

    def clear(self) -> None:
        pass
