"""The grammar tree: what the schema compiler and the dialects build, and `gbnf` prints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Literal:
    text: str


@dataclass(frozen=True, slots=True)
class Chars:
    """One character out of sorted, inclusive ranges of code points."""

    ranges: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class TokenId:
    """One token by id. Once a grammar names a token, no character rule matches it."""

    id: int


@dataclass(frozen=True, slots=True)
class Concat:
    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Choice:
    options: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    """Counts may be of any size. Without `most`, the item must not match empty text."""

    item: Node
    least: int = 0
    most: int | None = None


EMPTY = Literal("")


@dataclass(eq=False, repr=False, slots=True)
class Rule:
    """A node that is printed once, under a name. Its body may be set later, to refer to itself."""

    name: str
    body: Node = EMPTY


Node: TypeAlias = Literal | Chars | TokenId | Concat | Choice | Repeat | Rule


def concat(*items: Node | str) -> Node:
    nodes = [Literal(item) if isinstance(item, str) else item for item in items if item and item is not EMPTY]
    if not nodes:
        return EMPTY
    return nodes[0] if len(nodes) == 1 else Concat(tuple(nodes))


def choice(*options: Node | str) -> Node:
    nodes = [concat(option) if isinstance(option, str) else option for option in options]
    return nodes[0] if len(nodes) == 1 else Choice(tuple(nodes))


def optional(item: Node | str) -> Node:
    return Repeat(choice(item), 0, 1)
