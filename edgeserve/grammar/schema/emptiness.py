"""A quick proof that a container needs something that cannot exist. It tells `oneOf` branches apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

from edgeserve.grammar.schema.objects import candidates
from edgeserve.grammar.schema.shapes import ArrayShape, ObjectShape, Shapes, StringShape, ValueShape
from edgeserve.grammar.schema.terms import Term

_DEEPEST_LOOK = 3


class CircularError(Exception):
    """The shapes of a term were asked for while they were being worked out."""


class Prover:
    def __init__(self, shapes_of: Callable[[Term], Shapes]) -> None:
        self._shapes_of = shapes_of
        self._verdicts: dict[tuple[Term, int], bool] = {}
        # By identity, as hashing a shape is slow. Holding on to it keeps its id from being reused.
        self._tags: dict[int, tuple[ObjectShape, dict[str, frozenset[str]]]] = {}

    def are_apart(self, first: ValueShape, second: ValueShape) -> bool:
        """True only if no value is in both."""
        if first.json_type != second.json_type:
            return True
        if isinstance(first, ObjectShape) and isinstance(second, ObjectShape):
            # The usual reason, and cheap enough to try for every pair of several hundred branches.
            tags = self._tags_of(second)
            if any(values.isdisjoint(tags.get(key, values)) for key, values in self._tags_of(first).items()):
                return True
        both = first.meet(second)
        return both is None or self.is_hollow(both)

    def _tags_of(self, shape: ObjectShape) -> dict[str, frozenset[str]]:
        """The required members that must be one of a list of strings."""
        if id(shape) not in self._tags:
            tags = {}
            for key in shape.required:
                with suppress(CircularError):
                    match self._shapes_of(shape.member(key)):
                        case [StringShape(values)] if values:
                            tags[key] = frozenset(values)
            self._tags[id(shape)] = shape, tags
        return self._tags[id(shape)][1]

    def is_hollow(self, shape: ValueShape, depth: int = _DEEPEST_LOOK) -> bool:
        """True only if the shape holds no value. False proves nothing."""
        if isinstance(shape, ObjectShape):
            needs: Iterable[Iterable[Term]] = chain(
                ([shape.member(key)] for key in shape.required),
                (candidates(shape, rule).values() for rule, _ in shape.witnesses),
            )
        elif isinstance(shape, ArrayShape):
            items = (*shape.prefix, shape.rest)
            hits = ([item | rule.hit for item in items] for rule in shape.contains if rule.least)
            needs = chain(([item] for item in items[: shape.least]), hits)
        else:
            return False
        return any(all(self._is_empty(wanted, depth) for wanted in options) for options in needs)

    def _is_empty(self, wanted: Term, depth: int) -> bool:
        if (wanted, depth) not in self._verdicts:
            try:
                shapes = self._shapes_of(wanted)
            except CircularError:
                return False
            are_hollow = (depth > 1 and self.is_hollow(each, depth - 1) for each in shapes)
            self._verdicts[wanted, depth] = all(are_hollow)
        return self._verdicts[wanted, depth]
