"""Owns a model's context, and starts one sequence after another on it."""

import logging
import time
from collections.abc import Callable, Iterable

from edgeserve.decode.draft import Drafter
from edgeserve.decode.memory import Memory
from edgeserve.decode.policy import Policy
from edgeserve.decode.prompt_cache import PromptCache
from edgeserve.decode.protocols import Context
from edgeserve.decode.sequence import Sequence, Tally
from edgeserve.decode.task import Task

_PROGRESS_SECONDS = 2
_IDLE_BATCH = 16
_WARM_UP_SIZES = (1, 1, 1, 4, 16, 8)  # the unit of the others, and then the most telling first
_WARM_UP_SECONDS = 2
_log = logging.getLogger(__name__)


class Decoder:
    def __init__(
        self,
        context: Context,
        drafters: Iterable[Drafter] = (),
        clock: Callable[[], float] = time.perf_counter,
        cache: PromptCache | None = None,
    ) -> None:
        self.context = context
        self._drafters = list(drafters)
        self._clock = clock
        self._cache = cache or PromptCache()
        self._memory = Memory(context)
        self._policy = Policy(self._drafters, may_pad=context.rewind_limit != 0)  # padding is always undone

    def warm_up(self) -> None:
        """Time a few batch sizes, so that the first answers do not pay to find out how steep the curve is.

        Only for a context that holds nothing yet.
        """
        deadline, context = self._clock() + _WARM_UP_SECONDS, self.context
        for size in _WARM_UP_SIZES:
            if size <= min(context.max_outputs, context.capacity) and self._clock() < deadline:
                self._policy.record_pass(size, self._time_a_pass(size))
        for drafter in self._drafters:
            drafter.warm_up()

    def start(self, task: Task) -> Sequence:
        """Prefill what is new in the prompt, but for its last token, which opens the first forward pass."""
        started = reported = self._clock()
        tally = Tally()
        self._switch_to(task.prompt, task.cache_prompt)
        tally.cached = self._memory.reusable(leaving=1)
        for _ in self._memory.catching_up(leaving=1):
            if task.cancelled():
                break
            if self._clock() - reported > _PROGRESS_SECONDS and self._memory.unread > 1:
                reported, length = self._clock(), len(task.prompt)
                _log.info("reading the prompt: %d of %d tokens", length - self._memory.unread, length)
        tally.prompt_seconds = self._clock() - started
        for drafter in self._drafters:
            drafter.begin(task)
        return Sequence(task, self._memory, self._policy, self._clock, tally)

    def read_ahead(self, prompt: list[int], cancelled: Callable[[], bool]) -> None:
        """Read the start of a prompt that is yet to come, in batches small enough to give way at once."""
        self._switch_to(prompt)
        for _ in self._memory.catching_up(leaving=0, batch_size=_IDLE_BATCH):
            if cancelled():
                break

    def persist(self, cancelled: Callable[[], bool], final: bool = False) -> None:
        self._cache.persist(self._memory, cancelled, final)

    def _time_a_pass(self, size: int) -> float:
        started = self._clock()
        self.context.decode(range(size), start=0, outputs=size)  # unlike tokens wake unlike experts
        seconds = self._clock() - started
        self.context.clear()
        return seconds

    def _switch_to(self, prompt: list[int], cache_prompt: bool = True) -> None:
        if cache_prompt:
            self._cache.prepare(self._memory, prompt)
        else:
            self._memory.replace(0, [])
        self._memory.replace(0, prompt)
        self._memory.prompt_length = len(prompt)
