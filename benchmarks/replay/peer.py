"""An imitation of llama.cpp's n-gram drafting: what followed the last n tokens before, up to m of them."""

from benchmarks.replay.model import Pass
from edgeserve.engine.kv_cache import common_prefix

_SETTINGS = ((2, 2), (2, 8), (3, 3), (3, 12), (4, 4), (4, 15), (6, 6), (12, 48))


class Simple:
    """`ngram-simple` copies from the latest match in the conversation."""

    def __init__(self, n: int, m: int) -> None:
        self.name, self._n, self._m = f"ngram-{type(self).__name__.lower()} {n}/{m}", n, m
        self._text: list[int] = []
        self._table: dict[tuple[int, ...], int] = {}

    def new_conversation(self) -> None:
        self._text, self._table = [], {}

    def passes(self, prompt: list[int], output: list[int]) -> list[Pass]:
        del self._text[common_prefix(self._text, prompt) :]
        self._extend(prompt[len(self._text) :])
        passes, written = [], 0
        while written < len(output):
            draft = self._draft()
            passes.append(Pass(written, 1 + len(draft)))
            gained = output[written : written + common_prefix(draft, output[written : written + self._m]) + 1]
            self._extend(gained)
            written += len(gained)
        return passes

    def _extend(self, tokens: list[int]) -> None:
        text = self._text
        for token in tokens:
            self._table[tuple(text[-self._n :])] = self._entry(token)
            text.append(token)

    def _entry(self, token: int) -> int:
        return len(self._text)

    def _draft(self) -> list[int]:
        found = self._table.get(tuple(self._text[-self._n :]))
        return self._text[found : found + self._m] if found else []


class Mod(Simple):
    """`ngram-mod` chains the latest next token of each n-gram, from a table that all conversations share."""

    def new_conversation(self) -> None:
        self._text = []

    def _entry(self, token: int) -> int:
        return token

    def _draft(self) -> list[int]:
        text = self._text[-self._n :]
        while (
            len(text) < self._n + self._m and (token := self._table.get(tuple(text[-self._n :]))) is not None
        ):
            text.append(token)
        return text[self._n :]


def peers() -> list[Simple]:
    return [rule(n, m) for rule in (Simple, Mod) for n, m in _SETTINGS]
