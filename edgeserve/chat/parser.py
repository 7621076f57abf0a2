"""The streaming parser of a turn, for any shape. How its input is cut up makes no difference."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, NoReturn

from edgeserve.chat.scanner import END, Scanner, Span, Waiting
from edgeserve.dialects import Constraints, SpecialTokens, Start
from edgeserve.dialects.shape import Parameters, Shape
from edgeserve.grammar import CompiledSchema
from edgeserve.json_values import PYTHON_SPELLINGS, to_json

_FIRST_CHARACTERS = {"number": "-0123456789", "boolean": "tfTF", "null": "nN", "object": "{", "array": "["}


def may_start_json(character: str, key: str, schema: CompiledSchema | None) -> bool:
    """False if the value is surely a string, and so can stream."""
    kinds = (schema.types_of(key) if schema else None) or _FIRST_CHARACTERS
    return any(character in _FIRST_CHARACTERS.get(kind, "") for kind in kinds)


def read_untyped(text: str, key: str, schema: CompiledSchema | None) -> str:
    """`text` as JSON: as it stands if it is JSON, unless the schema takes it only as a string."""

    def passes(value: Any) -> bool:
        return not schema or all(found.path[:1] != (key,) for found in schema.violations({key: value}))

    as_json = PYTHON_SPELLINGS.get(text, text)
    try:
        value = json.loads(as_json, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return to_json(text)
    only_as_string = text != text.strip() or (not passes(value) and passes(text))
    return to_json(text) if only_as_string else as_json


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


class Kind(Enum):
    REASONING = auto()
    REASONING_END = auto()
    TEXT = auto()
    CALL = auto()  # its text is the tool's name
    ARGUMENTS = auto()  # its text is JSON, whatever the model wrote them in
    RAW_STRING = auto()  # once it is closed, a tagged string again as it was written
    CALL_END = auto()


@dataclass(frozen=True)
class Piece:
    kind: Kind
    text: str
    #: What it was read from, in the parser's input.
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Bookmark:
    """A place from which the parser can start again: the turn's start, the reasoning's end, or a call."""

    offset: int
    call_start: int | None
    steps: Callable[[], Waiting[None]]


class TurnParser:
    def __init__(self, shape: Shape, special_tokens: SpecialTokens, constraints: Constraints) -> None:
        self._shape, self._special_tokens, self._constraints = shape, special_tokens, constraints
        self._scanner = Scanner(special_tokens)
        self._pieces: list[Piece] = []
        self._reading: Kind | None = None  # the free text that we are in
        self._call_start: int | None = None
        self.opens_calls = False  # whether the last text fed began the calls
        self.bookmark = Bookmark(0, None, self._turn)
        self._steps = self._turn()
        next(self._steps)

    @property
    def offset(self) -> int:
        return self._scanner.offset

    @property
    def call_start(self) -> int | None:
        """Where the markup of the current or next call begins. None in reasoning and text."""
        unread = self._scanner.unread
        in_trigger = self._reading is Kind.TEXT and self._special_tokens.restore(unread) != unread
        return self.offset if in_trigger else self._call_start

    @property
    def in_reasoning(self) -> bool:
        return self._reading is Kind.REASONING

    @property
    def within_markup(self) -> bool:
        return bool(self._scanner.unread.strip())

    def feed(self, text: str) -> list[Piece]:
        self._scanner.unread += text
        self.opens_calls = False
        next(self._steps, None)
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self) -> list[Piece]:
        """The model ended its turn."""
        return self.feed(END)

    def restart(self, bookmark: Bookmark, text: str) -> list[Piece]:
        """Go back to `bookmark`. `text` is all the input that stays."""
        self._scanner.offset, self._scanner.unread = bookmark.offset, ""
        self._reading, self._call_start = None, bookmark.call_start
        self.bookmark, self._steps = bookmark, bookmark.steps()
        return self.feed(text[bookmark.offset :])

    def rest_as_text(self) -> list[Piece]:
        if self._reading is None and self._call_start is None:  # the end of the reasoning's markup
            self._scanner.cut(len(self._scanner.unread))
        self._call_start, self._steps = None, self._free_text(Kind.TEXT, "")
        return self.feed("")

    def flush(self) -> list[Piece]:
        """Give up waiting for what may have been the start of markup."""
        if self._reading and self._scanner.unread:
            self._emit(self._reading, self._scanner.cut(len(self._scanner.unread)))
        return self.feed("")

    def cut_short(self) -> list[Piece]:
        """The turn was cut. What was held back is text if it is too short to be recognisable markup."""
        if self._reading and len(self._scanner.unread.strip()) <= 1 and not self._constraints.must_call:
            span = self._scanner.cut(len(self._scanner.unread))
            if span.text and span.text == self._special_tokens.restore(span.text):
                return [Piece(self._reading, span.text, span.start, span.end)]
        return []

    def _turn(self) -> Waiting[None]:
        shape, constraints, scanner = self._shape, self._constraints, self._scanner
        reasons = constraints.start is Start.IN_REASONING
        if shape.reasoning and constraints.start is Start.BEFORE_REASONING:
            reasons = bool((yield from scanner.take(shape.reasoning.open)))
        if shape.reasoning and reasons:
            yield from self._free_text(Kind.REASONING, shape.reasoning.close)
            self._insert(Kind.REASONING_END)
            yield from self._from_here(partial(self._answer, shape.reasoning.close))
        else:
            yield from self._answer("")

    def _from_here(self, steps: Callable[[], Waiting[None]]) -> Waiting[None]:
        self.bookmark = Bookmark(self.offset, self._call_start, steps)
        return steps()

    def _answer(self, reasoning_closer: str) -> Waiting[None]:
        yield from self._scanner.take(reasoning_closer)
        if self._constraints.start is not Start.IN_TEXT:
            yield from self._scanner.take(self._shape.text.open)
        if self._constraints.output_schema:
            yield from self._calls()
        yield from self._rest()

    def _rest(self) -> Waiting[None]:
        shape, constraints, scanner = self._shape, self._constraints, self._scanner
        # A JSON answer has no calls after it, and may quote their markup in a string.
        calls = (
            shape.calls.open + shape.calls.head if constraints.tools and not constraints.output_schema else ""
        )
        if not constraints.tools and self._special_tokens.tokens_in(shape.calls.trigger):
            calls = (
                shape.calls.open
            )  # the grammar forbids it, but hold back its plain start, such as DSML's "<"
        while (yield from scanner.peek()) != END:
            before = scanner.offset
            yield from self._free_text(Kind.TEXT, shape.text.close or calls)
            yield from scanner.take(shape.text.close)
            yield from self._calls()
            yield from scanner.take(shape.close)
            if scanner.offset == before:  # broken markup, which only a turn without a grammar can hold
                self._emit(Kind.TEXT, scanner.cut(1))

    def _free_text(self, kind: Kind, closer: str) -> Waiting[None]:
        self._reading = kind
        yield from self._scanner.until(closer, partial(self._emit, kind))
        self._reading = None

    def _calls(self) -> Waiting[None]:
        calls, take = self._shape.calls, self._scanner.take
        if not self._constraints.tools:
            return
        self._call_start, self.opens_calls = self.offset, True
        if not (calls.may_be_empty and (yield from take(calls.open + calls.close))):
            yield from self._from_head((yield from take(calls.open + calls.head)))
        self._call_start, self.opens_calls = None, False

    def _from_head(self, head: dict[str, str] | None) -> Waiting[None]:
        calls, take = self._shape.calls, self._scanner.take
        while head:
            self._mark_call(head)
            self._insert(Kind.CALL, head["name"])
            if calls.parameters:
                yield from self._members(calls.parameters, self._constraints.tools.get(head["name"]))
                yield from take(calls.tail)
                self._insert(Kind.ARGUMENTS, "}")
            else:
                yield from self._scanner.json(partial(self._emit, Kind.ARGUMENTS))
            self._insert(Kind.CALL_END)
            self._call_start = self.offset
            yield from take("" if calls.parameters else calls.tail)
            head = yield from take(calls.separator + calls.head)
            if not (head or (calls.may_dangle and (yield from take(calls.separator + calls.close)))):
                yield from take(calls.close)

    def _mark_call(self, head: dict[str, str]) -> None:
        def steps() -> Waiting[None]:
            yield from self._from_head(head)
            self._call_start = None
            yield from self._scanner.take(self._shape.close)
            yield from self._rest()

        if self.bookmark.offset != self.offset:
            self.bookmark = Bookmark(self.offset, self._call_start, steps)

    def _members(self, parameters: Parameters, schema: CompiledSchema | None) -> Waiting[None]:
        """Tagged members, rewritten as JSON while they arrive."""
        scanner, comma = self._scanner, ""
        self._insert(Kind.ARGUMENTS, "{")
        while head := (yield from scanner.take(parameters.head)):
            key = parameters.unescape(head["key"])
            self._insert(Kind.ARGUMENTS, f"{comma}{to_json(key)}: ")
            comma = ", "
            if parameters.types and head["type"] != parameters.types["string"]:
                yield from scanner.json(partial(self._emit, Kind.ARGUMENTS))
                yield from scanner.take(parameters.tail)
            elif parameters.types or not may_start_json((yield from scanner.peek()), key, schema):
                self._insert(Kind.ARGUMENTS, '"')
                yield from self._raw_value(parameters.tail, self._emit_escaped)
                self._insert(Kind.ARGUMENTS, '"')
            else:
                yield from self._untyped_value(parameters.tail, key, schema)

    def _untyped_value(self, closer: str, key: str, schema: CompiledSchema | None) -> Waiting[None]:
        start = self.offset
        value = read_untyped((yield from self._raw_value(closer, lambda span: None)), key, schema)
        self._pieces.append(Piece(Kind.ARGUMENTS, value, start, self.offset))

    def _raw_value(self, closer: str, emit: Callable[[Span], None]) -> Waiting[str]:
        texts, start = [], self.offset

        def keep(span: Span) -> None:
            texts.append(span.text)
            emit(span)

        yield from self._scanner.until(closer, keep)
        yield from self._scanner.take(closer)
        text = self._special_tokens.restore("".join(texts))
        self._pieces.append(Piece(Kind.RAW_STRING, text, start, self.offset))
        return text

    def _emit(self, kind: Kind, span: Span) -> None:
        self._pieces.append(Piece(kind, self._special_tokens.restore(span.text), span.start, span.end))

    def _emit_escaped(self, span: Span) -> None:
        for at, character in enumerate(span.text, span.start):
            escaped = json.dumps(self._special_tokens.restore(character), ensure_ascii=False)[1:-1]
            self._pieces.append(Piece(Kind.ARGUMENTS, escaped, at, at + 1))

    def _insert(self, kind: Kind, text: str = "") -> None:
        """Emit text that stands for the markup just read."""
        self._pieces.append(Piece(kind, text, self._scanner.offset, self._scanner.offset))
