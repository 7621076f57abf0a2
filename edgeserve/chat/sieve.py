"""Finds call markup in free text, where the grammar did not take it for a call, and holds it back."""

import re
from collections import deque
from collections.abc import Iterator

from edgeserve.chat.lenient import LenientReader, Reading, WrittenCall
from edgeserve.chat.outbox import LOOP_CALLS
from edgeserve.chat.parser import Kind, Piece
from edgeserve.dialects import Constraints, SpecialTokens

_LONG_CALL = 1000  # characters
_FENCE = re.compile(r"\s*(```|~~~)")


class Quoting:
    """Whether Markdown text has got into a code block, a code span, a block quote or quotation marks."""

    def __init__(self) -> None:
        self._line, self._fence = "", ""

    def add(self, text: str) -> None:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            if (fence := _FENCE.match(line)) and self._fence in ("", fence[1]) and line.count(fence[1]) < 2:
                self._fence = "" if self._fence else fence[1]

    def holds_at(self, markup: str) -> bool:
        return self.in_fence(markup) or self.in_line(markup)

    def in_fence(self, markup: str) -> bool:
        if self._line_before(markup).strip() and self._line.strip() != self._fence:
            return bool(self._fence)
        return bool(self._fence) != bool(_FENCE.match(self._line))

    def in_line(self, markup: str) -> bool:
        line = self._line_before(markup)
        in_span = line.count("`") % 2 == 1 and not _FENCE.match(line)
        return in_span or bool(
            re.match(r" {4}|\t|\s*>", line) or re.search(r"""(^|\s)["'\u201c\u2018\u00ab]\Z""", line)
        )

    def starts_line(self, markup: str) -> bool:
        return not self._line_before(markup).strip()

    def _line_before(self, markup: str) -> str:
        return (self._line + markup[: len(markup) - len(markup.lstrip())]).rpartition("\n")[2]


class StrayMarkup:
    """Stands for tags that were dropped."""


class Sieve:
    """Yields the text that is prose, and the calls that are meant."""

    def __init__(
        self, reader: LenientReader, special_tokens: SpecialTokens, constraints: Constraints, trigger: str
    ) -> None:
        self._reader, self._special_tokens = reader, special_tokens
        self._constraints, self._trigger = constraints, trigger
        self._pieces: deque[Piece] = deque()
        self._held = ""
        self._quoting = Quoting()
        self._opened: set[str] = set()  # XML tags in the prose, whose closers are then prose too

    def quotes(self, markup: str) -> bool:
        """Whether `markup` is quoted, if it follows the prose so far."""
        return self._quoting.holds_at(self._held + markup)

    def add(self, piece: Piece) -> Iterator[Piece | WrittenCall | StrayMarkup]:
        self._pieces.append(piece)
        self._held += piece.text
        if len(self._held) > _LONG_CALL and set(piece.text).isdisjoint(">}]"):
            return iter(())  # no call ends here, and reading a long one again for each token is quadratic
        return self.sift(final=False)

    def sift(self, final: bool) -> Iterator[Piece | WrittenCall | StrayMarkup]:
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
                yield StrayMarkup()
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
        if self._quoting.in_line(markup) or (self._quoting.in_fence(markup) and not has_tokens):
            return False
        # Without a tag, only a tool's name and a line of its own tell a call from JSON in an answer.
        name = reading.calls[0].name
        is_json = markup.lstrip().startswith(("{", "["))
        has_tag = "<" in markup[: markup.find(name)]
        return has_tag or (
            name in self._constraints.declared and (self._quoting.starts_line(markup) or not is_json)
        )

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
