"""Top-level members for the formats that write each argument in a tag of its own, and strings raw."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Protocol

from edgeserve.grammar.emit.strings import can_be_raw, raw_string, unquoted
from edgeserve.grammar.emit.values import Values
from edgeserve.grammar.machine import StateMachine
from edgeserve.grammar.regular.automata import Dfa, except_words, intersection
from edgeserve.grammar.regular.charset import NUL, chars
from edgeserve.grammar.schema.shapes import ObjectShape, Shapes, StringShape, ValueShape
from edgeserve.grammar.schema.terms import Term
from edgeserve.grammar.text import one_of, texts_before
from edgeserve.grammar.tree import Node, Rule, choice, concat


class Tags(Hashable, Protocol):
    """A member is written as `before_key`, the key, and `after_key`, with nothing between members."""

    @property
    def before_key(self) -> Node:
        """It never matches empty text."""

    @property
    def key_end(self) -> str:
        """The one character that ends a key. `after_key` writes it."""

    @property
    def string_end(self) -> str:
        """The text that ends a raw string, or "" if a token does. `after_key` writes it."""

    def spell(self, key: str) -> str:
        """A declared key as it is written."""

    def after_key(self, values: Mapping[str, Node]) -> Node:
        """The rest of a member, given the grammar for each JSON type that its value may have."""


class TagSyntax:
    opens_with_separator = True

    def __init__(self, tags: Tags, values: Values) -> None:
        self.separator = tags.before_key
        self._tags = tags
        self._values = values
        self._rules: dict[Shapes, Rule] = {}

    def shapes(self, wanted: Term) -> Shapes:
        """The shapes of a member's value, less the strings that cannot be written raw."""
        shapes = self._values.inventory.shapes(wanted)
        raw = (self._raw(each) if isinstance(each, StringShape) else each for each in shapes)
        return tuple(filter(None, raw))

    def _raw(self, shape: StringShape) -> StringShape | None:
        if shape.values is not None:
            shape = replace(shape, values=tuple(filter(can_be_raw, shape.values)))
        end = self._tags.string_end
        # In this order, so that it is the pattern that gives way if both cannot be held.
        both = StringShape(language=texts_before(end) if end else _avoiding("")).meet(shape)
        return both and self._values.inventory.string(both)

    def value(self, wanted: Term) -> Rule | None:
        shapes = self.shapes(wanted)
        self._values.report(shapes, wanted)
        if shapes and shapes not in self._rules:
            by_type: dict[str, list[ValueShape]] = {}
            for shape in shapes:
                by_type.setdefault(shape.json_type, []).append(shape)
            nodes = {name: self._of_one_type(group, wanted) for name, group in by_type.items()}
            self._rules[shapes] = Rule("argument", self._tags.after_key(nodes))
        return self._rules.get(shapes)

    def _of_one_type(self, shapes: list[ValueShape], source: Term) -> Node:
        strings = [raw_string(shape) for shape in shapes if isinstance(shape, StringShape)]
        return choice(*strings) if strings else self._values.of_shapes(shapes, source)

    def can_write(self, key: str) -> bool:
        spelled = self._tags.spell(key)
        return can_be_raw(spelled) and self._tags.key_end not in spelled

    def unwritable(self, shape: ObjectShape) -> list[str]:
        """The required keys for which no member can be written."""
        return [key for key in shape.required if not (self.can_write(key) and self.shapes(shape.member(key)))]

    def keys(self, values: Mapping[str, Node]) -> Node:
        return one_of({self._tags.spell(key): value for key, value in values.items()})

    def other_keys(self, language: Dfa, declared: frozenset[str], value: Node) -> Node | None:
        undeclared = except_words(declared.union(map(self._tags.spell, declared)))
        keys = intersection(intersection(language, _avoiding(f"{self._tags.key_end}&\n")), undeclared)
        return concat(unquoted(keys), value) if keys else None


@lru_cache(maxsize=16)
def _avoiding(banned: str) -> Dfa:
    return StateMachine((((~NUL & ~chars(banned), 0),),), frozenset({0}))
