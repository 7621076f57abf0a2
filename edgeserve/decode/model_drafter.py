"""Guesses from a small model that sees the target's grammar and its noise. Any vocabulary will do."""

import bisect
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import median_low

from edgeserve.decode.bridge import Bridge
from edgeserve.decode.draft import Draft, Drafter, Guess
from edgeserve.decode.memory import Memory
from edgeserve.decode.protocols import Context, Matcher
from edgeserve.decode.ranking import DeadEndError
from edgeserve.decode.sampling import log_softmax
from edgeserve.decode.task import Task
from edgeserve.decode.tokens import common_prefix
from edgeserve.runtime import Vocabulary

_CONFIDENCE_BANDS = (0.2, 0.4, 0.6, 0.8, 0.9, 0.97)
_SMALL_BACKLOG = 16  # tokens, which are read along with a guess
_TRIAL_TOKENS = 32
_LOOKAHEAD = 6  # draft tokens that one target token may span


class ModelDrafter(Drafter):
    """Reads a prompt only once going without has cost as much, so it loses little where it does not pay."""

    name = "model"

    def __init__(
        self, context: Context, target: Vocabulary, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._capacity, self._target, self._clock = context.capacity, target, clock
        self._memory = Memory(context)
        self._bridge = Bridge(target, context.vocabulary)
        self._guess_seconds = deque([1e-6], 7)  # not free, so that it is asked to get ready
        self._seconds_a_token = 0.0  # when catching up
        self._prompt: list[int] = []
        self._forgone = 0.0  # seconds, for want of having read it

    def warm_up(self) -> None:
        self._memory.replace(0, range(min(_TRIAL_TOKENS, self._capacity)))
        self._catch_up(cancelled=lambda: False)
        started = self._clock()
        self._memory.logits(1)
        self._guess_seconds[0] += self._clock() - started

    def begin(self, task: Task) -> None:
        prompt = self._bridge.to_draft(task.prompt)
        self._memory.replace(0, prompt)
        self._forgone *= common_prefix(self._prompt, prompt) / max(1, len(self._prompt))
        self._task, self._prompt = task, prompt
        self._settled, self._settled_length = 0, len(prompt)  # in the output, and in the memory

    def on_rollback(self, length: int) -> None:
        if length < self._settled:
            self._settled, self._settled_length = 0, len(self._prompt)

    def cost(self, draft: Draft) -> float:
        return median_low(self._guess_seconds) if self._follow(draft.output, draft.tokens) else math.inf

    def get_ready(self, forgone: float) -> bool:
        self._forgone += forgone
        if self._memory.unread > _SMALL_BACKLOG:
            if self._forgone < self._memory.unread * self._seconds_a_token:
                return False
            self._catch_up(self._task.cancelled)
        self._forgone = 0.0
        return self._memory.unread <= _SMALL_BACKLOG

    def guess(self, draft: Draft) -> Sequence[Guess]:
        started, guesses = self._clock(), []
        with suppress(DeadEndError):
            if self._bridge.kindred:
                token, confidence = self._pick(draft, draft.matcher, [])
            else:
                token, confidence = self._through_text(draft)
            if token not in self._task.end_tokens:
                band = bisect.bisect(_CONFIDENCE_BANDS, confidence)
                guesses.append(Guess(token, self.name, band, confidence))
        self._guess_seconds.append(self._clock() - started)
        return guesses

    def _pick(self, draft: Draft, matcher: Matcher | None, ahead: list[int]) -> tuple[int, float]:
        pending = [*draft.tokens, *ahead]
        if not self._follow(draft.output, pending):
            raise DeadEndError
        logits = self._bridge.to_target(self._memory.logits(1)[0])
        token = draft.sampler.pick(logits, matcher, pending)
        return token, math.exp(log_softmax(logits)[token])

    def _through_text(self, draft: Draft) -> tuple[int, float]:
        """Write on until the text is more than one token of the target's: then its first is known."""
        matcher = draft.matcher.clone() if draft.matcher else None
        best, confidence = self._pick(draft, matcher, [])
        ahead = [best]
        while len(ahead) < _LOOKAHEAD and ahead[-1] not in self._task.end_tokens:
            if matcher:
                matcher.accept(ahead[-1])
            token, odds = self._pick(draft, matcher, ahead)
            ahead.append(token)
            merged = self._target.encode_continuation(self._target.spell(ahead).decode(errors="ignore"))
            if len(merged) != 1:
                break
            best, confidence = merged[0], confidence * odds
        return best, confidence

    def _catch_up(self, cancelled: Callable[[], bool]) -> None:
        behind, started = self._memory.unread, self._clock()
        for _ in self._memory.catching_up(leaving=1):
            if cancelled():
                break
        self._seconds_a_token = (self._clock() - started) / max(1, behind - self._memory.unread)

    def _follow(self, output: Sequence[int], pending: Sequence[int]) -> bool:
        """Put the text so far into the memory, unread. False if it does not fit."""
        fresh = output[self._settled :]
        count = self._bridge.settled(fresh)
        settled = self._bridge.to_draft(fresh[:count])
        rest = self._bridge.to_draft([*fresh[count:], *pending])
        self._memory.replace(self._settled_length, [*settled, *rest])
        self._settled, self._settled_length = self._settled + count, self._settled_length + len(settled)
        return 0 < self._settled_length + len(rest) <= self._capacity
