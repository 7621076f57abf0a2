"""The one decode loop: draft, verify in one pass, keep what matches and one token more."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from edgeserve.decode.draft import Draft, Drafter
from edgeserve.decode.memory import Memory
from edgeserve.decode.policy import Policy
from edgeserve.decode.prompt_cache import PromptCache
from edgeserve.decode.protocols import Context, Logits
from edgeserve.decode.sampling import Sampler
from edgeserve.decode.task import Task

_PROGRESS_SECONDS = 2
_IDLE_BATCH = 16
_WARM_UP_SIZES = (1, 1, 1, 4, 16, 8)  # the unit of the others, and then the most telling first
_WARM_UP_SECONDS = 2
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    token: int
    logits: Logits  # valid until the next step is asked for
    source: str | None  # the drafter whose guess it was, if that saved a pass


@dataclass
class Tally:
    """The work behind one answer."""

    cached: int = 0
    prompt_seconds: float = 0.0
    passes: int = 0
    drafted: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)


class Decoder:
    def __init__(
        self,
        context: Context,
        drafters: Sequence[Drafter] = (),
        clock: Callable[[], float] = time.perf_counter,
        cache: PromptCache | None = None,
    ) -> None:
        self.context = context
        self._drafters = drafters
        self._clock = clock
        self._cache = cache or PromptCache()
        self._memory = Memory(context)
        self._policy = Policy(drafters, may_pad=context.rewind_limit != 0)  # padding is always undone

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

    def read_prompt(self, task: Task, tally: Tally) -> None:
        """Read what is new in the prompt, but for its last token, which opens the first pass."""
        started = reported = self._clock()
        self._switch_to(task.prompt)
        tally.cached = self._memory.reusable(leaving=1)
        for _ in self._memory.catching_up(leaving=1):
            if task.cancelled():
                break
            if self._clock() - reported > _PROGRESS_SECONDS and self._memory.unread > 1:
                reported, length = self._clock(), len(task.prompt)
                _log.info("reading the prompt: %d of %d tokens", length - self._memory.unread, length)
        tally.prompt_seconds = self._clock() - started

    def read_ahead(self, prompt: list[int], cancelled: Callable[[], bool]) -> None:
        """Read the start of a prompt that is yet to come, in batches small enough to give way at once."""
        self._switch_to(prompt)
        for _ in self._memory.catching_up(leaving=0, batch_size=_IDLE_BATCH):
            if cancelled():
                break

    def persist(self, cancelled: Callable[[], bool], final: bool = False) -> None:
        self._cache.persist(self._memory, cancelled, final)

    def generate(self, task: Task, tally: Tally) -> Iterator[Step]:
        """Yield tokens up to an end token, the limit or cancellation. The reader may leave at any time.

        Every token is the sampler's pick from the target's own logits. Drafts only decide how many
        such picks one pass allows, so they cannot change the output.
        """
        memory, policy = self._memory, self._policy
        sampler = Sampler(task.sampling, self.context.vocabulary.size)
        matcher = task.matcher.clone() if task.matcher else None
        output: list[int] = []

        def settle(token: int) -> None:
            output.append(token)
            sampler.record(token)
            if matcher:
                matcher.accept(token)

        for token in task.written:
            settle(token)
        memory.replace(0, [*task.prompt, *output])
        for drafter in self._drafters:
            drafter.begin(task)

        while len(output) < task.limit and not task.cancelled():
            end = len(task.prompt) + len(output)
            unread = end - memory.reusable(leaving=1)
            room = min(self.context.max_outputs, task.limit - len(output)) - 1
            draft = Draft(output, matcher, sampler, room if task.speculate else 0)
            sent, extra = policy.fill(draft, unread)

            memory.replace(end, draft.tokens[:sent] + draft.tokens[:1] * (extra - sent))
            started = self._clock()
            rows = memory.logits(extra + 1)[: sent + 1]
            policy.record_pass(unread + extra, self._clock() - started)
            tally.passes += 1
            tally.drafted.update(guess.drafter for guess in draft.guesses[:sent])

            for index, logits in enumerate(rows):
                token = sampler.pick(logits, matcher)
                right = index < len(draft.guesses) and draft.guesses[index].token == token
                if index < len(draft.guesses):  # the first guess that was not sent is judged for free
                    policy.odds.record(draft.guesses[index], right)
                source = draft.guesses[index].drafter if right and index < sent else None
                if source:
                    policy.record_kept()
                    tally.kept[source] += 1
                settle(token)
                yield Step(token, logits, source)
                if token in task.end_tokens:
                    return
                if not right:
                    break
            memory.replace(end, output[end - len(task.prompt) :])

    def _time_a_pass(self, size: int) -> float:
        started = self._clock()
        self.context.decode(range(size), start=0, outputs=size)  # unlike tokens wake unlike experts
        seconds = self._clock() - started
        self.context.clear()
        return seconds

    def _switch_to(self, prompt: list[int]) -> None:
        self._cache.prepare(self._memory, prompt)
        self._memory.replace(0, prompt)
        self._memory.prompt_length = len(prompt)
