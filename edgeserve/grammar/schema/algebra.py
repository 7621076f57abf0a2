"""Intersection and difference of unions of shapes, within limits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from edgeserve.grammar import budget
from edgeserve.grammar.machine import TooComplexError
from edgeserve.grammar.reports import Unenforced
from edgeserve.grammar.schema.constants import Constants
from edgeserve.grammar.schema.emptiness import CircularError, Prover
from edgeserve.grammar.schema.shapes import EVERYTHING, ObjectShape, Shapes, ValueShape, union
from edgeserve.grammar.schema.subschema import Subschema, walk
from edgeserve.grammar.schema.terms import Denial, Term, term

#: How many alternatives an intersection or a negation may add. The engine follows them all at once.
MOST_SHAPES = 64
#: The same in a recursive schema, where they multiply with every level of a value.
_MOST_WHEN_RECURSIVE = 2
#: How many pieces all the negations in one schema may try.
_MOST_PIECES = 6_000


class Algebra:
    def __init__(self, shapes_of: Callable[[Term], Shapes]) -> None:
        self._shapes_of = shapes_of
        self._prover = Prover(shapes_of)
        self._pieces_tried = 0
        self._recursive: dict[Subschema, bool] = {}
        self.constants = Constants()

    def passing(self, subschema: Subschema) -> Shapes:
        return self._shapes_of(term(subschema))

    def failing(self, subschema: Subschema, blame: Unenforced) -> Shapes:
        return self._shapes_of(frozenset({Denial(subschema, blame)}))

    def names(self, subschema: Subschema) -> Shapes:
        """The shapes under `propertyNames`, which unlike those of a member are needed at once."""
        try:
            return self.passing(subschema)
        except CircularError:
            raise TooComplexError("it refers to the schema that holds it") from None

    def meet(self, first: Sequence[ValueShape], second: Sequence[ValueShape], prune: bool = False) -> Shapes:
        """The values in both. Where alternatives multiply, those that are provably empty are pruned."""
        if first is EVERYTHING:
            return tuple(second)
        prune = prune or min(len(first), len(second)) > 1
        found = []
        for left in first:
            budget.spend(len(second))
            for right in second:
                both = left.meet(right) if left.json_type == right.json_type else None
                if both and not (prune and self._prover.is_hollow(both)):
                    found.append(both)
            limit(len(found), max(len(first), len(second)))
        return tuple(dict.fromkeys(found) if len(found) > 1 else found)

    def without(self, shapes: Iterable[ValueShape], rivals: Sequence[Subschema], blame: Unenforced) -> Shapes:
        """Those of `shapes` that fail every one of `rivals`."""
        return self.each_without(((shape, rivals) for shape in shapes), blame)

    def each_without(
        self, contests: Iterable[tuple[ValueShape, Sequence[Subschema]]], blame: Unenforced
    ) -> Shapes:
        """The same with rivals for each shape. One that would fall into too many pieces stays whole."""
        kept: list[ValueShape] = []
        spare = MOST_SHAPES
        for shape, rivals in contests:
            try:
                pieces = self._pieces(shape, rivals, blame, spare + 1)
                spare -= max(len(pieces) - 1, 0)
            except TooComplexError:
                pieces = (_postponed(shape, rivals, blame),)
                spare //= 2  # the next is likely to go the same way
            kept += pieces
        return tuple(kept)

    def limit_recursion(self, shapes: Shapes, source: Subschema) -> None:
        """Raises if `source` holds itself and has split an object into too many overlapping `shapes`."""
        if sum(isinstance(shape, ObjectShape) for shape in shapes) > _MOST_WHEN_RECURSIVE:
            if source not in self._recursive:
                self._recursive[source] = any(each is source for each in walk(source.children()))
            if self._recursive[source]:
                raise TooComplexError("its alternatives would multiply with every level of recursion")

    def _pieces(self, shape: ValueShape, rivals: Sequence[Subschema], blame: Unenforced, most: int) -> Shapes:
        pieces: Shapes = (shape,)
        for rival in rivals:
            if self._overlaps(shape, rival):
                pieces = union(part for piece in pieces for part in self._subtract(piece, rival, blame))
                self.limit_recursion(pieces, rival)
                if len(pieces) > most:
                    raise TooComplexError
        return pieces

    def _subtract(self, shape: ValueShape, rival: Subschema, blame: Unenforced) -> Shapes:
        if not self._overlaps(shape, rival):
            return (shape,)
        ways = [way for way in self.failing(rival, blame) if way.json_type == shape.json_type]
        self._pieces_tried += len(ways)
        if len(ways) > 1 and self._pieces_tried > _MOST_PIECES:
            raise TooComplexError
        return self.meet([shape], ways, prune=True)

    def _overlaps(self, shape: ValueShape, rival: Subschema) -> bool:
        budget.spend(3 * len(self.passing(rival)))
        return not all(self._prover.are_apart(shape, other) for other in self.passing(rival))


def _postponed(shape: ValueShape, rivals: Sequence[Subschema], blame: Unenforced) -> ValueShape:
    if isinstance(shape, ObjectShape):
        return replace(shape, rivals=(*shape.rivals, (tuple(rivals), blame)))
    return shape.with_gaps(blame)


def limit(count: int, given: int) -> None:
    """Raises if there are too many alternatives, and more than the schema itself has `given`."""
    if count > max(MOST_SHAPES, given):
        raise TooComplexError(f"it makes more than {MOST_SHAPES} alternatives")
