"""Finds where some text occurred before, at a cost that does not grow with what is indexed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgeserve.engine.kv_cache import common_prefix

_KEY_LENGTHS = (48, 16, 7, 3)
LONGEST_MATCH = 128
_LOOKAHEAD = 10  # bytes


@dataclass(frozen=True)
class Match:
    length: int
    following: bytes
    at: int = 0  # where that starts in the index


class TextIndex:
    """Matches bytes, not tokens: a copy is often tokenized otherwise than its source."""

    def __init__(self, spell: Callable[[int], bytes]) -> None:
        self._detokenize = spell
        self._tokens: list[int] = []
        self._starts: list[int] = []  # of each token in the text
        self._text = bytearray()
        self._latest: dict[int, int] = {}  # from a hash of the bytes before a token to its start
        self._displaced: list[int | None] = []  # what each entry replaced, to put back when it is dropped

    def replace(self, start: int, tokens: Sequence[int]) -> None:
        """Make `tokens` the sequence from `start` on, indexing only what is new."""
        same = start + common_prefix(self._tokens[start:], tokens)
        fresh = tokens[same - start :]
        if 2 * same < len(self._tokens):  # less is kept than dropped
            fresh = [*self._tokens[:same], *fresh]
            for part in self._tokens, self._starts, self._text, self._latest, self._displaced:
                part.clear()
        while len(self._tokens) > same:
            self._pop()
        for token in fresh:
            self._push(token)

    def tail(self) -> bytes:
        return bytes(self._text[-LONGEST_MATCH:])

    def find(self, tail: bytes) -> Match:
        """The earlier text that ends most like `tail`, and what came after it."""
        places = {self._latest.get(key, 0) for key in _keys(tail)}
        length, at = max((self._agreement(tail, at), at) for at in places)
        # A short match is soon wrong, so there is no use in tokenizing much of what follows it.
        return Match(length, self.excerpt(at, _LOOKAHEAD + 2 * length) if length else b"", at)

    def excerpt(self, at: int, length: int) -> bytes:
        return bytes(self._text[at : at + length])

    def __len__(self) -> int:
        return len(self._text)

    def _push(self, token: int) -> None:
        for key in _keys(self.tail()):
            self._displaced.append(self._latest.get(key))
            self._latest[key] = len(self._text)
        self._tokens.append(token)
        self._starts.append(len(self._text))
        self._text += self._detokenize(token)

    def _pop(self) -> None:
        del self._tokens[-1], self._text[self._starts.pop() :]
        for key in reversed(_keys(self.tail())):
            if (earlier := self._displaced.pop()) is None:
                del self._latest[key]
            else:
                self._latest[key] = earlier

    def _agreement(self, tail: bytes, at: int) -> int:
        before = bytes(self._text[max(0, at - LONGEST_MATCH) : at])
        return common_prefix(before[::-1], tail[::-1])


def _keys(tail: bytes) -> list[int]:
    return [hash(tail[-length:]) for length in _KEY_LENGTHS]
