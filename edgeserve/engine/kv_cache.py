"""Which tokens a context's KV cache holds, and how a prefix of them is reused or rolled back to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from edgeserve.engine.interfaces import Context, Logits

_STRIDE = 256
_LANDMARKS = 6
_RECENT = 2
#: So few tokens are prefilled again sooner than a state is copied.
SLACK = 32
#: The tokens that open the assistant's turn, which history may spell otherwise.
PROMPT_TAIL = 12
_BYTES_A_TOKEN = 8
# For models that cannot rewind freely:
_CHECKPOINT_SPACING = 64
_LONGEST_BACKLOG = 16  # accepted tokens to recompute within a pass that may itself be rolled back


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    length, limit = 0, min(len(first), len(second))
    while length + _STRIDE <= limit and first[length : length + _STRIDE] == second[length : length + _STRIDE]:
        length += _STRIDE
    while length < limit and first[length] == second[length]:
        length += 1
    return length


@dataclass(frozen=True)
class Checkpoint:
    length: int
    state: bytearray


class Checkpoints:
    def __init__(self, landmarks: Iterable[Checkpoint] = ()) -> None:
        self._landmarks = list(landmarks)[-_LANDMARKS:]  # in prompts, for later requests
        self._recent: list[Checkpoint] = []  # in the output, for rejected drafts and retries

    @property
    def landmarks(self) -> tuple[Checkpoint, ...]:
        return tuple(self._landmarks)

    def latest(self) -> Checkpoint | None:
        return max([*self._landmarks, *self._recent], key=lambda saved: saved.length, default=None)

    def add_recent(self, checkpoint: Checkpoint) -> None:
        self._recent = [*self._recent, checkpoint][-_RECENT:]

    def add_landmark(self, checkpoint: Checkpoint) -> None:
        """When there are too many, thin them so that they lie densest near the end, where prompts differ."""
        marks = self._landmarks
        marks.append(checkpoint)
        if len(marks) > _LANDMARKS:
            lengths = [0, *(mark.length for mark in marks)]
            del marks[
                min(
                    range(_LANDMARKS),
                    key=lambda n: (lengths[n + 2] - lengths[n]) / (lengths[-1] - lengths[n]),
                )
            ]

    def drop_after(self, length: int) -> None:
        """A state is sound only while the tokens before it stay as they were."""
        self._landmarks = [saved for saved in self._landmarks if saved.length <= length]
        self._recent = [saved for saved in self._recent if saved.length <= length]


@dataclass(frozen=True)
class CachedPrefix:
    """What a state holds."""

    tokens: list[int]
    prompt_length: int  # the rest is output
    stops: tuple[int, ...] | None  # the shorter lengths that it can return to; None for any

    def reusable(self, prompt: list[int]) -> int:
        shared = min(common_prefix(self.tokens, prompt), len(prompt) - 1)
        if self.stops is None or shared == len(self.tokens):
            return shared
        return max((stop for stop in self.stops if stop <= shared), default=0)

    def supersedes(self, older: "CachedPrefix") -> bool:
        """Whether this is the same conversation, no earlier."""
        return common_prefix(self.tokens, older.tokens) >= min(
            older.prompt_length - PROMPT_TAIL, len(older.tokens)
        )


@dataclass(frozen=True, eq=False)
class Snapshot:
    prefix: CachedPrefix
    state: bytearray
    checkpoints: Sequence[Checkpoint]

    @property
    def size(self) -> int:
        return size_of(len(self.prefix.tokens), len(self.state), self.checkpoints)


def size_of(tokens: int, state_bytes: int, checkpoints: Sequence[Checkpoint]) -> int:
    return _BYTES_A_TOKEN * tokens + state_bytes + sum(len(checkpoint.state) for checkpoint in checkpoints)


class KVCache:
    """A token sequence that is cheap to edit: tokens are prefilled or removed only when logits are wanted."""

    def __init__(self, context: Context, on_forward: Callable[[int, list[int]], None] | None = None) -> None:
        """`on_forward` hears the position and the tokens of every forward pass."""
        self.context, self._on_forward = context, on_forward
        self._tokens: list[int] = []
        self._held = 0  # tokens in the context
        self._valid = 0  # those of them that are still the start of `_tokens`
        self._checkpoints = Checkpoints()
        self.prompt_length = 0

    @property
    def uncached(self) -> int:
        return len(self._tokens) - self._valid

    def replace(self, start: int, tokens: Sequence[int]) -> None:
        """Make `tokens` the sequence from `start` on. The longest common prefix stays cached."""
        same = start + common_prefix(self._tokens[start:], tokens)
        self._tokens[start:] = tokens
        self._valid = min(self._valid, same)

    def trim(self, leaving: int) -> int:
        """Remove stale tokens and the last `leaving` from the context, and count those that stay."""
        self._valid = min(self._valid, len(self._tokens) - leaving)
        if self._held > self._valid:
            self._checkpoints.drop_after(self._valid)
            if not self.context.rewind(self._valid):
                self._fall_back()
            self._held = self._valid
        return self._valid

    def prefill(self, leaving: int, batch_size: int | None = None) -> Iterator[None]:
        """Prefill all but the last `leaving` tokens. It yields after each batch, so the caller may stop."""
        self.trim(leaving)
        if self.context.rewind_limit is not None:
            while self.uncached > leaving + PROMPT_TAIL:
                self._prefill_batch(leaving + PROMPT_TAIL, batch_size)
                if self.uncached == leaving + PROMPT_TAIL or batch_size is None:
                    self._checkpoints.add_landmark(self._checkpoint())
                yield
        while self.uncached > leaving:
            self._prefill_batch(leaving, batch_size)
            yield

    def logits(self, count: int) -> Logits:
        """The logits after each of the last `count` tokens, all but the first of which may be undone."""
        self.trim(count)
        limit = self.context.rewind_limit
        longest = self.context.batch_size if limit is None else count + _LONGEST_BACKLOG
        if self.uncached > min(longest, self.context.batch_size):
            while self.uncached > count:
                self._prefill_batch(count)
        if limit is not None:
            latest = self._checkpoints.latest()
            since = self._valid - (latest.length if latest else 0)
            if since >= _CHECKPOINT_SPACING or (since and count > 1 and self.uncached > limit + 1):
                self._checkpoints.add_recent(self._checkpoint())
        return self._decode(self.uncached, outputs=count)

    def prefix(self) -> CachedPrefix:
        """What is cached. Rejected draft tokens are dropped first, which may fall back to a checkpoint."""
        length = self.trim(leaving=0)
        stops = tuple(landmark.length for landmark in self._checkpoints.landmarks)
        rewinds_freely = self.context.rewind_limit is None
        return CachedPrefix(
            self._tokens[:length], min(self.prompt_length, length), None if rewinds_freely else stops
        )

    def snapshot(self) -> Snapshot:
        return Snapshot(self.prefix(), self.context.save(whole=True), self._checkpoints.landmarks)

    def snapshot_size(self) -> int:
        return size_of(self._valid, self.context.state_size(whole=True), self._checkpoints.landmarks)

    def load(self, snapshot: Snapshot) -> None:
        self._forget()
        if self.context.load(snapshot.state, whole=True):
            self._tokens = list(snapshot.prefix.tokens)
            self._held = self._valid = len(self._tokens)
            self._checkpoints = Checkpoints(snapshot.checkpoints)
        else:
            self._forget()

    def _prefill_batch(self, leaving: int, size: int | None = None) -> None:
        """End on a round position if that adds no batch: llama.cpp attends up to the next one anyway."""
        left, size = self.uncached - leaving, size or self.context.batch_size
        to_round_position, remainder = size - self._valid % size, (left - 1) % size + 1
        self._decode(min(left, max(to_round_position, remainder)), outputs=0)

    def _decode(self, count: int, outputs: int) -> Logits:
        start = self._valid
        try:
            logits = self.context.decode(self._tokens[start : start + count], start, outputs)
        except BaseException:
            self._forget()  # a failed pass leaves the context in an unknown state
            raise
        self._held = self._valid = start + count
        if self._on_forward:
            self._on_forward(start, self._tokens[start : start + count])
        return logits

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self._valid, self.context.save(whole=False))

    def _fall_back(self) -> None:
        latest = self._checkpoints.latest()
        # Loading leaves the later tokens in the attention layers.
        if latest and self.context.load(latest.state, whole=False) and self.context.rewind(latest.length):
            self._valid = latest.length
        else:
            self._forget()

    def _forget(self) -> None:
        self.context.clear()
        self._checkpoints.drop_after(0)
        self._held = self._valid = 0
