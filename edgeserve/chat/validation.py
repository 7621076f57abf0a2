"""Validates a call's arguments, or structured output, while the JSON is written."""

import json
from dataclasses import dataclass, field

from edgeserve.chat.parser import Piece
from edgeserve.grammar import CompiledSchema, Violation
from edgeserve.json_values import Path, pointer

#: The end of a string may turn out to be a misspelt closing tag.
_STRING_LAG = 64


@dataclass(frozen=True)
class Repetition:
    """A key that its object already has, or an item that its array has."""

    path: Path
    start: int
    end: int
    is_key: bool


@dataclass
class _Container:
    closer: str
    start: int
    step: str | int | None  # to the member being written; None while an object waits for a key
    seen: set[str] = field(default_factory=set)


class JsonWatch:
    def __init__(self) -> None:
        self.spans: dict[Path, tuple[int, int]] = {}  # of the values that are complete
        self.last_value_end = 0
        self._characters: list[str] = []
        self._open: list[_Container] = []
        self._scalar_start: int | None = None
        self.in_string = self._escaped = False

    @property
    def text(self) -> str:
        return "".join(self._characters)

    @property
    def in_value(self) -> bool:
        """Whether a value is due or under way, and not a key."""
        return not self._open or self._open[-1].step is not None

    @property
    def keys(self) -> set[str]:
        """Those that the innermost object has so far."""
        return self._open[-1].seen

    @property
    def scalar_start(self) -> int:
        return len(self._characters) if self._scalar_start is None else self._scalar_start

    @property
    def path(self) -> Path:
        return tuple(container.step for container in self._open if container.step is not None)

    def closed_at(self, item: Repetition) -> str:
        """The text as if every container had been closed right after `item`."""
        closers = ("]" if isinstance(step, int) else "}" for step in reversed(item.path))
        return "".join([*self._characters[: item.end], *closers])

    def add(self, character: str) -> list[Repetition]:
        at = len(self._characters)
        self._characters.append(character)
        if self.in_string:
            self.in_string = self._escaped or character != '"'
            self._escaped = not self._escaped and character == "\\"
            return [] if self.in_string else self._end_scalar(at + 1)
        if character not in "{}[],: \t\r\n":
            if self._scalar_start is None:
                self._scalar_start, self.in_string = at, character == '"'
            return []

        repetitions = self._end_scalar(at)
        if character == "{":
            self._open.append(_Container("}", at, None))
        elif character == "[":
            self._open.append(_Container("]", at, 0))
        elif character in "]}":
            repetitions += self._end_value(self._open.pop().start, at + 1)
        elif character == ",":
            step = self._open[-1].step
            self._open[-1].step = step + 1 if isinstance(step, int) else None
        return repetitions

    def _end_scalar(self, end: int) -> list[Repetition]:
        start, self._scalar_start = self._scalar_start, None
        if start is None:
            return []
        if not self._open or self._open[-1].step is not None:
            return self._end_value(start, end)
        key = self._open[-1].step = json.loads("".join(self._characters[start:end]))
        return self._note(key, start, end, is_key=True)

    def _end_value(self, start: int, end: int) -> list[Repetition]:
        self.spans[self.path], self.last_value_end = (start, end), end
        if self._open and self._open[-1].closer == "]":
            return self._note("".join(self._characters[start:end]).replace(" ", ""), start, end, is_key=False)
        return []

    def _note(self, text: str, start: int, end: int, is_key: bool) -> list[Repetition]:
        if text in self._open[-1].seen:
            return [Repetition(self.path, start, end, is_key)]
        self._open[-1].seen.add(text)
        return []


class ValidationFailure(Exception):
    """A value fails. `start` and `end` say where it lies in the parser's input."""

    def __init__(self, message: str, path: Path, start: int, end: int) -> None:
        super().__init__(message)
        self.path, self.start, self.end = path, start, end


class Validation:
    """Raises an `ValidationFailure` as soon as the value is sure to fail."""

    def __init__(self, schema: CompiledSchema | None, subject: str) -> None:
        """Without a schema, any text passes."""
        self._schema, self.subject = schema, subject
        self._watches_items = bool(schema and any(gap.keyword == "uniqueItems" for gap in schema.unenforced))
        self._may_repeat: set[Path] = set()
        self._watch = JsonWatch()
        self._sources: list[tuple[int, int]] = []  # of each character of the JSON
        self.is_whole = False

    @property
    def start(self) -> int:
        return self._sources[0][0]

    @property
    def has_begun(self) -> bool:
        """Whether there is more than an opening bracket and a quote."""
        return len("".join(self._watch.text.split())) > 2

    @property
    def in_string(self) -> bool:
        return self._watch.in_string

    @property
    def in_enum(self) -> bool:
        return bool(self._schema and self._watch.in_value and self._schema.options_at(self._watch.path))

    @property
    def in_free_value(self) -> bool:
        """Whether a string or a number that is no enum has begun, so that to end it now would cut it."""
        watch = self._watch
        return (
            watch.in_value and watch.scalar_start + watch.in_string < len(self._sources) and not self.in_enum
        )

    @property
    def awaits_required_key(self) -> bool:
        """Whether a key has just been opened, in an object that still lacks a required one."""
        watch = self._watch
        is_empty_key = watch.in_string and not watch.in_value and watch.scalar_start == len(self._sources) - 1
        return bool(is_empty_key and self._schema and self._schema.required_keys(watch.path) - watch.keys)

    @property
    def settled(self) -> int:
        """How many characters may stream. Validation may yet object to any, if the grammar has gaps."""
        if self._schema is None:
            return len(self._sources)
        if self._schema.unenforced:
            return 0
        in_text = self._watch.in_string and self._watch.in_value
        lagging = len(self._sources) - _STRING_LAG
        return lagging if in_text and lagging > self._watch.scalar_start else self._watch.last_value_end

    def add(self, piece: Piece) -> None:
        for index, character in enumerate(piece.text, piece.start):
            is_last = index - piece.start == len(piece.text) - 1
            self._sources.append((min(index, piece.end), piece.end if is_last else min(index + 1, piece.end)))
            for repetition in self._watch.add(character) if self._schema else ():
                self._judge(repetition)
        if () in self._watch.spans:
            self.close()

    def close(self) -> None:
        if self.is_whole or not self._schema:
            return
        self._watch.add(" ")  # ends a bare number
        for violation in self._violations(self._watch.text):
            raise self._failure(violation)
        self.is_whole = True

    def _judge(self, repetition: Repetition) -> None:
        if repetition.is_key:
            raise self._failure_at(repetition.path, (repetition.start, repetition.end), "the key is repeated")
        # A model that repeats itself may never reach the end of the array, so look now: but only once
        # at an array that may hold repeats, since each look validates the whole value.
        array = tuple(step if isinstance(step, str) else 0 for step in repetition.path)
        if self._watches_items and array not in self._may_repeat:
            for violation in self._violations(self._watch.closed_at(repetition)):
                if violation.final and violation.path in self._watch.spans:
                    raise self._failure(violation)
            self._may_repeat.add(array)

    def _violations(self, text: str) -> list[Violation]:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._failure_at((), None, f"it cannot be read as JSON ({error})") from error
        return self._schema.violations(value) if self._schema else []

    def _failure(self, violation: Violation) -> ValidationFailure:
        span = self._watch.spans.get(violation.path)
        cause = f"{violation.message} ({violation.keyword})"
        return self._failure_at(violation.path, span, cause)

    def _failure_at(self, path: Path, span: tuple[int, int] | None, cause: str) -> ValidationFailure:
        start, end = span or (0, len(self._sources))
        message = f"{self.subject}, at {pointer(path)}: {cause}"
        return ValidationFailure(message, path, self._sources[start][0], self._sources[end - 1][1])
