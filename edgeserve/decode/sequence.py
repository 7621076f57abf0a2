"""One request's tokens and grammar state, which can step forward and roll back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from edgeserve.decode.draft import Draft
from edgeserve.decode.memory import Memory
from edgeserve.decode.policy import Policy
from edgeserve.decode.protocols import Logits, Matcher
from edgeserve.decode.sampling import Sampler
from edgeserve.decode.task import Task


@dataclass
class Tally:
    """The work behind one answer."""

    cached: int = 0
    prompt_seconds: float = 0.0
    passes: int = 0
    drafted: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Position:
    """A point in the output to roll back to."""

    length: int
    matcher: Matcher | None
    suppressed: frozenset[int]


@dataclass(frozen=True)
class Override:
    """The grammar forbade the token that the model would have chosen alone."""

    wanted: int
    before: Position


@dataclass(frozen=True)
class Sample:
    token: int
    logits: Logits  # valid until the next forward pass
    override: Override | None = None
    drafter: str | None = None  # whose draft token it was, if that saved a forward pass


def accept(draft: list[int], samples: Iterable[Sample]) -> Iterator[Sample]:
    """The target's own samples, up to and including the first that differs from its draft token.

    A draft only decides how many samples one forward pass yields, so it cannot change the output.
    """
    for sample, drafted in zip(samples, [*draft, None], strict=False):
        yield sample
        if sample.token != drafted:
            return


class Sequence:
    def __init__(
        self, task: Task, memory: Memory, policy: Policy, clock: Callable[[], float], tally: Tally
    ) -> None:
        self.task, self.tally = task, tally
        self.output: list[int] = []
        self.matcher = task.matcher and task.matcher.clone()
        self.sampler = Sampler(task.sampling, memory.context.vocabulary.size, task.end_tokens)
        self._memory, self._policy, self._clock = memory, policy, clock
        self._in_memory = 0  # output tokens that the KV cache has been told of

    @property
    def is_finished(self) -> bool:
        task, output = self.task, self.output
        return (
            len(output) >= task.limit or (bool(output) and output[-1] in task.end_tokens) or task.cancelled()
        )

    def step(self) -> Iterator[Sample]:
        """One forward pass. Each sample is appended as it is yielded, and the reader may stop at any."""
        draft = self._propose()
        logits = self._forward(draft)
        for index, sample in enumerate(accept(draft.tokens, map(self._sample, logits))):
            yield self._credit(draft, index, sample)
        self._truncate()

    def append(self, token: int) -> None:
        self.output.append(token)
        self.sampler.record(token)
        if self.matcher:
            self.matcher.accept(token)

    def drop_grammar(self, suppressed: frozenset[int]) -> None:
        """Until a rollback, any token may come but these."""
        self.matcher = None
        self.sampler.suppress(suppressed)

    def position(self) -> Position:
        return Position(len(self.output), self.matcher and self.matcher.clone(), self.sampler.suppressed)

    def rollback(self, position: Position) -> None:
        """The KV cache keeps whatever of the dropped tokens is appended again before the next step."""
        del self.output[position.length :]
        self.sampler.rollback(position.length)
        self.sampler.suppress(position.suppressed)
        self.matcher = position.matcher and position.matcher.clone()
        self._in_memory = min(self._in_memory, position.length)
        for drafter in self._policy.drafters:
            drafter.on_rollback(position.length)

    def _propose(self) -> Draft:
        self._truncate()
        unread = len(self.task.prompt) + len(self.output) - self._memory.reusable(leaving=1)
        room = min(self._memory.context.max_outputs, self.task.limit - len(self.output)) - 1
        draft = Draft(self.output, self.matcher, self.sampler, room if self.task.speculate else 0)
        self._policy.fill(draft, unread)
        return draft

    def _forward(self, draft: Draft) -> Logits:
        padding = draft.tokens[:1] * (draft.rows - draft.sent)
        self._memory.replace(len(self.task.prompt) + len(self.output), draft.tokens[: draft.sent] + padding)
        size, started = self._memory.unread, self._clock()
        logits = self._memory.logits(draft.rows + 1)[: draft.sent + 1]
        self._policy.record_pass(size, self._clock() - started)
        self.tally.passes += 1
        self.tally.drafted.update(guess.drafter for guess in draft.guesses[: draft.sent])
        return logits

    def _sample(self, logits: Logits) -> Sample:
        token = self.sampler.pick(logits, self.matcher)
        wanted = self.sampler.unconstrained(logits, self.matcher, token)
        sample = Sample(token, logits, None if wanted == token else Override(wanted, self.position()))
        self.append(token)
        return sample

    def _credit(self, draft: Draft, index: int, sample: Sample) -> Sample:
        if index >= len(draft.guesses):
            return sample
        guess = draft.guesses[index]
        self._policy.odds.record(guess, guess.token == sample.token)  # even the first that was not sent
        if guess.token != sample.token or index >= draft.sent:
            return sample
        self._policy.record_kept()
        self.tally.kept[guess.drafter] += 1
        return replace(sample, drafter=guess.drafter)

    def _truncate(self) -> None:
        """Drop rejected draft tokens, and whatever was rolled back, from the KV cache."""
        self._memory.replace(len(self.task.prompt) + self._in_memory, self.output[self._in_memory :])
        self._in_memory = len(self.output)
