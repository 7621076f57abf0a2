"""Reading text that has not all arrived. A method that needs more of it yields, and is resumed."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias, TypeVar

import regex

from edgeserve.dialects import SpecialTokens
from edgeserve.dialects.shape import Gap, Part, Slot, parts

_T = TypeVar("_T")
Waiting: TypeAlias = Generator[None, None, _T]

END = "\udfff"  # follows the last character, so that nothing waits any longer
_SLOTS = {
    "name": r'[^"\n\ud800-\udfff]{1,256}?',
    "key": r"[^\ud800-\udfff]*?",
    "index": r"\d+",
    "type": r"\w+",
}


@dataclass(frozen=True)
class Span:
    text: str
    start: int  # in all the text that was fed

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Scanner:
    def __init__(self, special_tokens: SpecialTokens) -> None:
        self._special_tokens = special_tokens
        self.unread = ""
        self.offset = 0

    def cut(self, length: int) -> Span:
        span = Span(self.unread[:length], self.offset)
        self.unread, self.offset = self.unread[length:], span.end
        return span

    def peek(self) -> Waiting[str]:
        while not self.unread:
            yield
        return self.unread[0]

    def take(self, markup: str) -> Waiting[dict[str, str] | None]:
        """Read `markup` and return its slots (never an empty dict), or read nothing and return None."""
        pattern = _whole(markup, self._special_tokens)
        while (found := pattern.match(self.unread, partial=True)) and found.partial:
            yield
        if found is None:
            return None
        self.cut(found.start("after"))
        return found.groupdict()

    def until(self, markup: str, emit: Callable[[Span], None]) -> Waiting[None]:
        """Pass on the text before `markup` or the end, and hold back what may yet turn out to be it."""
        pattern = _beginning(markup, self._special_tokens)
        while True:
            found = pattern.search(self.unread, partial=True)
            if length := found.start() if found else len(self.unread):
                emit(self.cut(length))
            if found and not found.partial:
                return
            yield

    def json(self, emit: Callable[[Span], None]) -> Waiting[None]:
        """Pass on one JSON value. Without a grammar it may be broken, and then it ends at markup."""
        depth, quoted, escaped = 0, False, False
        while True:
            character = yield from self.peek()
            if "\ud800" <= character <= END:
                return
            if not quoted and (character == "<" or (depth == 0 and character in " \t\r\n,]}")):
                return
            emit(self.cut(1))
            if quoted:
                quoted, escaped = escaped or character != '"', not escaped and character == "\\"
            else:
                quoted = character == '"'
                depth += (character in "[{") - (character in "]}")
            if depth == 0 and not quoted and character in '"]}':
                return


@lru_cache(256)
def _whole(markup: str, special_tokens: SpecialTokens) -> "regex.Pattern[str]":
    pieces = parts(markup)
    # A gap is over only once something else has come.
    after = r"[^ \t\r\n]" if pieces and isinstance(pieces[-1], Gap) else ""
    return regex.compile(f"{_expression(pieces, special_tokens)}(?P<after>{after})")


@lru_cache(256)
def _beginning(markup: str, special_tokens: SpecialTokens) -> "regex.Pattern[str]":
    pieces = parts(markup)
    literal = next((at for at, part in enumerate(pieces) if isinstance(part, str)), None)
    return regex.compile(
        END if literal is None else f"{_expression(pieces[: literal + 1], special_tokens)}|{END}"
    )


def _expression(pieces: tuple[Part, ...], special_tokens: SpecialTokens) -> str:
    def expression(part: Part) -> str:
        match part:
            case Gap():
                return r"[ \t\r\n]*+"
            case Slot(name):
                return f"(?P<{name}>{_SLOTS[name]})"
        return regex.escape(special_tokens.symbolize(part))

    return "".join(map(expression, pieces))
