"""The final check of one call's arguments, or of one JSON answer."""

import json

from edgeserve.chat.json_watch import JsonWatch, Path, Repetition
from edgeserve.chat.parser import Piece
from edgeserve.grammar import CompiledSchema, Violation

#: The end of a string may turn out to be a misspelt closing tag.
_STRING_LAG = 64


class Objection(Exception):
    """A value fails. `start` and `end` say where it lies in the parser's input."""

    def __init__(self, message: str, path: Path, start: int, end: int) -> None:
        super().__init__(message)
        self.path, self.start, self.end = path, start, end


class ValueCheck:
    """Raises an `Objection` as soon as the value is sure to fail."""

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
        """Whether there is more than an opening brace."""
        return len(self._sources) > 1

    @property
    def in_string(self) -> bool:
        return self._watch.in_string

    @property
    def in_enum(self) -> bool:
        return bool(self._schema and self._watch.in_value and self._schema.options_at(self._watch.path))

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
            raise self._objection(violation)
        self.is_whole = True

    def _judge(self, repetition: Repetition) -> None:
        if repetition.is_key:
            raise self._objection_at(
                repetition.path, (repetition.start, repetition.end), "the key is repeated"
            )
        # A model that repeats itself may never reach the end of the array, so look now: but only once
        # at an array that may hold repeats, since each look validates the whole value.
        array = tuple(step if isinstance(step, str) else 0 for step in repetition.path)
        if self._watches_items and array not in self._may_repeat:
            for violation in self._violations(self._watch.closed_at(repetition)):
                if violation.final and violation.path in self._watch.spans:
                    raise self._objection(violation)
            self._may_repeat.add(array)

    def _violations(self, text: str) -> list[Violation]:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._objection_at((), None, f"it cannot be read as JSON ({error})") from error
        return self._schema.violations(value) if self._schema else []

    def _objection(self, violation: Violation) -> Objection:
        span = self._watch.spans.get(violation.path)
        cause = f"{violation.message} ({violation.keyword})"
        return self._objection_at(violation.path, span, cause)

    def _objection_at(self, path: Path, span: tuple[int, int] | None, cause: str) -> Objection:
        start, end = span or (0, len(self._sources))
        pointer = "".join(f"/{step}" for step in path) or "the top level"
        message = f"{self.subject}, at {pointer}: {cause}"
        return Objection(message, path, self._sources[start][0], self._sources[end - 1][1])
