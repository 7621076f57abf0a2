"""Follows well-formed JSON as it is written: where each value lies, and whether something repeats."""

import json
from dataclasses import dataclass, field
from typing import TypeAlias

Path: TypeAlias = tuple[str | int, ...]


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
