"""Finds call markup in free text, where the grammar did not take it for a call, and holds it back."""

import re
from collections import deque
from collections.abc import Iterator

from edgeserve.chat.lenient import LenientReader, Reading, WrittenCall
from edgeserve.chat.outbox import LOOP_CALLS
from edgeserve.chat.parser import Kind, Piece
from edgeserve.dialects import Constraints, SpecialTokens

_FENCE = re.compile(r"\s*(```|~~~)")


class Quoting:
    """Whether Markdown text has got into a code block, a code span or a block quote."""

    def __init__(self) -> None:
        self._line, self._fence = "", ""

    def add(self, text: str) -> None:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            if (fence := _FENCE.match(line)) and self._fence in ("", fence[1]) and line.count(fence[1]) < 2:
                self._fence = "" if self._fence else fence[1]

    def holds_at(self, markup: str) -> bool:
        if "\n" in markup[: len(markup) - len(markup.lstrip())] or self._line.strip() == self._fence:
            return bool(self._fence) != bool(_FENCE.match(self._line))
        return bool(self._fence) or self._line.count("`") % 2 == 1 or self._line.lstrip().startswith(">")


class Sieve:
    """Yields the text that is prose, the calls that are meant, and None for stray tags that it drops."""

    def __init__(
        self, reader: LenientReader, special_tokens: SpecialTokens, constraints: Constraints, trigger: str
    ) -> None:
        self._reader, self._special_tokens, self._constraints, self._trigger = (
            reader,
            special_tokens,
            constraints,
            trigger,
        )
        self._pieces: deque[Piece] = deque()
        self._held = ""
        self._quoting = Quoting()
        self._opened: set[str] = set()  # XML tags in the prose, whose closers are then prose too

    def quotes(self, markup: str) -> bool:
        """Whether `markup` is quoted, if it follows the prose so far."""
        return self._quoting.holds_at(self._held + markup)

    def add(self, piece: Piece) -> Iterator[Piece | WrittenCall | None]:
        self._pieces.append(piece)
        self._held += piece.text
        return self.sift(final=False)

    def sift(self, final: bool) -> Iterator[Piece | WrittenCall | None]:
        """`final` says that the model ends its turn, or this text, here."""
        while self._held:
            found = self._reader.start.search(self._held, partial=not final)
            yield from self.release(found.start() if found else len(self._held))
            if not found or found.partial:
                return
            reading = self._reader.read(self._held, final)
            if reading.may_go_on and not _loops(reading):
                return
            markup, is_last = self._held[: reading.end], not self._held[reading.end :].strip()
            if self._is_meant(reading, markup, is_last):
                self._cut(len(self._held) if is_last or reading.calls[-1].fault else reading.end)
                yield from reading.calls
            elif markup and self._is_stray(reading, markup, is_last):
                self._cut(len(self._held) if is_last else reading.end)
                yield None
            else:
                yield from self.release(max(1, reading.end))

    def release(self, length: int | None = None) -> list[Piece]:
        """Pass on held text as prose."""
        text = self._held[:length]
        self._quoting.add(text)
        self._opened.update(re.findall(r"<(\w+)", text))
        return self._cut(len(text))

    def _is_meant(self, reading: Reading, markup: str, is_last: bool) -> bool:
        if not reading.calls:
            return False
        has_tokens = bool(self._special_tokens.tokens_in(markup)) or self._trigger in markup
        if has_tokens and not self._quoting.holds_at(markup) and self._pieces[0].kind is Kind.TEXT:
            return True
        if not (is_last or _loops(reading)) or reading.calls[-1].fault:
            return False
        # Without a tag, only a tool's name tells a call from an answer in JSON.
        is_call = (
            "<" in markup[: markup.find(reading.calls[0].name)]
            or reading.calls[0].name in self._constraints.declared
        )
        return is_call and (has_tokens or not self._quoting.holds_at(markup))

    def _is_stray(self, reading: Reading, markup: str, is_last: bool) -> bool:
        if reading.calls or self._quoting.holds_at(markup):
            return False
        if self._pieces[0].kind is Kind.TEXT and re.search("[|｜]", markup):
            return True
        return is_last and self._opened.isdisjoint(re.findall(r"</(\w+)", markup))

    def _cut(self, length: int) -> list[Piece]:
        self._held, cut = self._held[length:], []
        while length:
            piece = self._pieces.popleft()
            if len(piece.text) > length:
                middle = min(piece.start + length, piece.end)
                self._pieces.appendleft(Piece(piece.kind, piece.text[length:], middle, piece.end))
                piece = Piece(piece.kind, piece.text[:length], piece.start, middle)
            cut.append(piece)
            length -= len(piece.text)
        return cut


def _loops(reading: Reading) -> bool:
    return bool(reading.calls) and reading.calls.count(reading.calls[-1]) >= LOOP_CALLS
