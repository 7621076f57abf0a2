"""The text of an answer: cut at a stop string, and paired with its tokens' log probabilities."""

from collections import deque
from collections.abc import Sequence

from edgeserve.chat.parser import Piece
from edgeserve.types import Logprob, Text


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self._held = ""  # may be the start of a stop string
        self._released = 0
        self._tokens: deque[tuple[int, int, Logprob]] = deque()  # with their place in the parser's input
        self._logprobs: deque[tuple[int, Logprob]] = deque()  # with their place in the text
        self.stopped_at: str | None = None

    def note_token(self, start: int, end: int, logprob: Logprob) -> None:
        self._tokens.append((start, max(end, start + 1), logprob))  # part of a character has no length

    def add(self, piece: Piece) -> list[Text]:
        while self._tokens and self._tokens[0][0] < piece.end:
            start, end, logprob = self._tokens.popleft()
            if end > piece.start:
                self._logprobs.append(
                    (self._released + len(self._held) + max(0, start - piece.start), logprob)
                )
        self._held += piece.text
        if found := [(at, stop) for stop in self._stops if (at := self._held.find(stop)) >= 0]:
            at, self.stopped_at = min(found)
            self._held = self._held[:at]
            return self.flush()
        return self._release(next(at for at in range(len(self._held) + 1) if self._may_begin_stop(at)))

    def flush(self) -> list[Text]:
        return self._release(len(self._held))

    def _may_begin_stop(self, at: int) -> bool:
        return at == len(self._held) or any(stop.startswith(self._held[at:]) for stop in self._stops)

    def _release(self, length: int) -> list[Text]:
        text, self._held = self._held[:length], self._held[length:]
        self._released += length
        logprobs = []
        while self._logprobs and self._logprobs[0][0] < self._released:
            logprobs.append(self._logprobs.popleft()[1])
        return [Text(text, tuple(logprobs))] if text else []
