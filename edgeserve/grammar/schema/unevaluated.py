"""`unevaluatedProperties` and `unevaluatedItems`, which apply to what the rest of a schema left unspoken."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from edgeserve.grammar.regular.automata import ANY_TEXT, complement, intersection
from edgeserve.grammar.schema.shapes import ArrayShape, KeyRule, ObjectShape, ValueShape
from edgeserve.grammar.schema.subschema import Subschema
from edgeserve.grammar.schema.terms import ALWAYS, term

#: Each keyword and the type that it speaks of.
UNEVALUATED = {"unevaluatedProperties": "object", "unevaluatedItems": "array"}


def with_unevaluated(shape: ValueShape, schema: Subschema, keyword: str) -> ValueShape:
    rest = term(schema[keyword])
    if shape.json_type != UNEVALUATED[keyword]:
        return shape
    if rest and (shape.gaps or (isinstance(shape, ArrayShape) and shape.contains)):
        return shape.with_gaps(schema.unenforced(keyword, "what is evaluated depends on the value"))
    if isinstance(shape, ObjectShape):
        others = reduce(intersection, map(complement, shape.evaluated), ANY_TEXT)
        rules = [KeyRule(others, shape.listed or frozenset(), rest)] if others and rest else []
        return replace(shape, rules=(*shape.rules, *rules), evaluated=(ANY_TEXT,))
    assert isinstance(shape, ArrayShape)
    if shape.evaluated == math.inf:
        return shape
    prefix = tuple(
        item | (ALWAYS if index < shape.evaluated else rest) for index, item in enumerate(shape.prefix)
    )
    return replace(shape, prefix=prefix, rest=shape.rest | rest, evaluated=math.inf)


def forgetting(shapes: Iterable[ValueShape]) -> list[ValueShape]:
    """The same values, with nothing counted as spoken of: what a negation or a constant leaves behind."""
    return [_forgetting(shape) for shape in shapes]


def _forgetting(shape: ValueShape) -> ValueShape:
    if isinstance(shape, ObjectShape) and (shape.listed is not None or shape.evaluated or shape.demanded):
        return replace(shape, listed=None, demanded=frozenset(), evaluated=())
    if isinstance(shape, ArrayShape) and shape.evaluated:
        return replace(shape, evaluated=0)
    return shape
