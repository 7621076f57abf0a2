"""The record of what a context holds."""

from collections.abc import Iterator, Sequence

from edgeserve.decode.checkpoints import Checkpoint, Checkpoints
from edgeserve.decode.protocols import Context, Logits
from edgeserve.decode.snapshot import PROMPT_TAIL, Extent, Snapshot, size_of
from edgeserve.decode.tokens import common_prefix

# For models that cannot rewind freely:
_CHECKPOINT_SPACING = 64
_LONGEST_BACKLOG = 16  # kept tokens to read again within a pass that may itself be undone


class Memory:
    """A token sequence that is cheap to edit: the context catches up only when logits are wanted."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._tokens: list[int] = []
        self._held = 0  # tokens in the context
        self._valid = 0  # those of them that are still the start of `_tokens`
        self._checkpoints = Checkpoints()
        self.prompt_length = 0

    @property
    def unread(self) -> int:
        return len(self._tokens) - self._valid

    def replace(self, start: int, tokens: Sequence[int]) -> None:
        """Make `tokens` the sequence from `start` on. What was read stays read as far as it agrees."""
        same = start + common_prefix(self._tokens[start:], tokens)
        self._tokens[start:] = tokens
        self._valid = min(self._valid, same)

    def reusable(self, leaving: int) -> int:
        """Drop what the context holds in vain or among the last `leaving` tokens, and count the rest."""
        self._valid = min(self._valid, len(self._tokens) - leaving)
        if self._held > self._valid:
            self._checkpoints.drop_after(self._valid)
            if not self.context.rewind(self._valid):
                self._fall_back()
            self._held = self._valid
        return self._valid

    def catching_up(self, leaving: int, batch_size: int | None = None) -> Iterator[None]:
        """Read all but the last `leaving` tokens, yielding after each batch. The reader may leave."""
        self.reusable(leaving)
        if self.context.rewind_limit is not None:
            while self.unread > leaving + PROMPT_TAIL:
                self._read_batch(leaving + PROMPT_TAIL, batch_size)
                if self.unread == leaving + PROMPT_TAIL or batch_size is None:
                    self._checkpoints.add_landmark(self._checkpoint())
                yield
        while self.unread > leaving:
            self._read_batch(leaving, batch_size)
            yield

    def logits(self, count: int) -> Logits:
        """The logits after each of the last `count` tokens, all but the first of which may be undone."""
        self.reusable(count)
        limit = self.context.rewind_limit
        longest = self.context.batch_size if limit is None else count + _LONGEST_BACKLOG
        if self.unread > min(longest, self.context.batch_size):
            while self.unread > count:
                self._read_batch(count)
        if limit is not None:
            latest = self._checkpoints.latest()
            since = self._valid - (latest.length if latest else 0)
            if since >= _CHECKPOINT_SPACING or (since and count > 1 and self.unread > limit + 1):
                self._checkpoints.add_recent(self._checkpoint())
        return self._read(self.unread, outputs=count)

    def extent(self) -> Extent:
        """What has been read. Rejected drafts are dropped first, which may cost more than them."""
        length = self.reusable(leaving=0)
        stops = tuple(landmark.length for landmark in self._checkpoints.landmarks)
        rewinds_freely = self.context.rewind_limit is None
        return Extent(
            self._tokens[:length], min(self.prompt_length, length), None if rewinds_freely else stops
        )

    def snapshot(self) -> Snapshot:
        return Snapshot(self.extent(), self.context.save(whole=True), self._checkpoints.landmarks)

    def snapshot_size(self) -> int:
        return size_of(self._valid, self.context.state_size(whole=True), self._checkpoints.landmarks)

    def load(self, snapshot: Snapshot) -> None:
        self._forget()
        if self.context.load(snapshot.state, whole=True):
            self._tokens = list(snapshot.extent.tokens)
            self._held = self._valid = len(self._tokens)
            self._checkpoints = Checkpoints(snapshot.checkpoints)
        else:
            self._forget()

    def _read_batch(self, leaving: int, size: int | None = None) -> None:
        """End on a round position if that adds no batch: llama.cpp attends up to the next one anyway."""
        left, size = self.unread - leaving, size or self.context.batch_size
        to_round_position, remainder = size - self._valid % size, (left - 1) % size + 1
        self._read(min(left, max(to_round_position, remainder)), outputs=0)

    def _read(self, count: int, outputs: int) -> Logits:
        start = self._valid
        try:
            logits = self.context.decode(self._tokens[start : start + count], start, outputs)
        except BaseException:
            self._forget()  # a failed pass leaves the context in an unknown state
            raise
        self._held = self._valid = start + count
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
