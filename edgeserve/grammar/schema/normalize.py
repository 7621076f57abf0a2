"""Works out the shapes of a term.

Where an exact answer would be too large, the shapes hold more values than the schema does, and name the
keyword that they leave out as a gap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from edgeserve.grammar import budget
from edgeserve.grammar.machine import TooComplexError
from edgeserve.grammar.reports import Unenforced
from edgeserve.grammar.schema import keywords, objects
from edgeserve.grammar.schema.algebra import Algebra, limit
from edgeserve.grammar.schema.emptiness import CircularError
from edgeserve.grammar.schema.forms import DEPENDENCIES, REFERENCES
from edgeserve.grammar.schema.negation import negate
from edgeserve.grammar.schema.shapes import EVERYTHING, ObjectShape, Shapes, ValueShape, union
from edgeserve.grammar.schema.subschema import NOTHING, Subschema, walk
from edgeserve.grammar.schema.terms import NEVER, Term, affirmed, denials
from edgeserve.grammar.schema.unevaluated import UNEVALUATED, forgetting, with_unevaluated

_INEXACT = "the values that it rules out cannot be told apart within the limits"

# The keywords that branch come late, when the others have left the fewest shapes to multiply.
_STAGES = {"type": -1, "anyOf": 1, "oneOf": 2, "if": 3, "not": 3}
_STAGES |= dict.fromkeys(DEPENDENCIES, 4) | dict.fromkeys(UNEVALUATED, 5)

#: The keywords that can take far more work than their length suggests.
COSTLY = frozenset(
    {"pattern", "patternProperties", "propertyNames", "multipleOf", "contains", "oneOf", "not", "if"}
    | {*DEPENDENCIES, *UNEVALUATED}
)
TOO_COSTLY = "the schema takes too much work to compile with it"

#: Says whether a keyword is left to validation without a try.
Deferral: TypeAlias = Callable[[Subschema, str], bool]


def when_budget_is_low(_: Subschema, keyword: str) -> bool:
    return keyword in COSTLY and budget.is_low()


class Normalizer:
    def __init__(self, root: Subschema, defers: Deferral = when_budget_is_low) -> None:
        self._defers = defers
        self._shapes: dict[Term, Shapes] = {}
        self._in_progress: set[Term] = set()
        self._algebra = Algebra(self.shapes)
        parts = list(walk([root]))
        budget.spend(5 * len(parts))
        watchers = [each for each in parts if not each.keys().isdisjoint(UNEVALUATED)]
        self._watched = set(walk(watchers, Subschema.in_place))  # where it matters what is evaluated
        #: For a subschema that nothing satisfies, the keyword that left nothing.
        self.dead_ends: dict[Subschema, str] = {}

    def shapes(self, wanted: Term) -> Shapes:
        if wanted not in self._shapes:
            if wanted in self._in_progress:
                raise CircularError
            self._in_progress.add(wanted)
            try:
                self._shapes[wanted] = self._work_out(wanted)
            finally:
                self._in_progress.remove(wanted)
        return self._shapes[wanted]

    def without_rivals(self, shape: ObjectShape) -> list[ObjectShape]:
        """A second try at what was postponed, now that all is known about the keys. What remains is a gap."""
        if not shape.rivals:
            return [shape]
        shapes: Shapes = (replace(shape, rivals=()),)
        for rivals, blame in shape.rivals:
            shapes = self._algebra.without(shapes, rivals, blame)
        pieces = [each for each in shapes if isinstance(each, ObjectShape)]
        return [replace(each, rivals=()).with_gaps(*(blame for _, blame in each.rivals)) for each in pieces]

    def _work_out(self, wanted: Term) -> Shapes:
        budget.spend(10 * len(wanted))
        if NOTHING in wanted:
            return ()
        if len(wanted) == 1:
            (only,) = wanted
            return (
                self._of_subschema(only)
                if isinstance(only, Subschema)
                else negate(self._algebra, *only, self._admit)
            )
        shapes = EVERYTHING
        for each in affirmed(wanted):
            try:
                shapes = self._within(shapes, each)
            except TooComplexError as error:
                shapes = _with_gaps(shapes, [each.unenforced(keyword, str(error)) for keyword in each])
        for subschema, blame in denials(wanted):
            shapes = self._algebra.without(shapes, [subschema], blame)
        return shapes

    def _of_subschema(self, schema: Subschema) -> Shapes:
        shapes = EVERYTHING
        for keyword in sorted(schema, key=lambda keyword: _STAGES.get(keyword, 0)):
            subject = keywords.SUBJECTS.get(keyword)
            try:
                if keyword == "oneOf" and self._defers(schema, keyword) and not self._defers(schema, "anyOf"):
                    shapes = self._algebra.meet(shapes, self._any_of(schema[keyword], overlaps=False))
                    raise TooComplexError(TOO_COSTLY)
                if subject is None:
                    self._admit(schema, keyword)
                    shapes = self._narrow(shapes, schema, keyword)
                elif any(shape.json_type == subject for shape in shapes):
                    self._admit(schema, keyword)
                    shapes = self._narrow_one_type(shapes, schema, keyword)
            except TooComplexError as error:
                shapes = _with_gaps(shapes, [schema.unenforced(keyword, str(error))], subject)
            if not shapes:
                self.dead_ends[schema] = keyword
                break
        return shapes

    def _admit(self, schema: Subschema, keyword: str) -> None:
        # `additionalProperties` needs the automata of the patterns beside it.
        needs_patterns = keyword == "additionalProperties" and schema.get("patternProperties")
        if self._defers(schema, keyword) or (needs_patterns and self._defers(schema, "patternProperties")):
            raise TooComplexError(TOO_COSTLY)

    def _narrow_one_type(self, shapes: Shapes, schema: Subschema, keyword: str) -> Shapes:
        """Those of `shapes` that pass a keyword about one type."""
        if keyword in UNEVALUATED:
            return tuple(with_unevaluated(shape, schema, keyword) for shape in shapes)
        if keyword in DEPENDENCIES:
            return self._algebra.meet(shapes, self._dependencies(schema, keyword))
        if keyword == "propertyNames":
            named = objects.named(self._algebra.names(schema[keyword]))
            return self._algebra.meet(shapes, _or_another_type(named))
        return self._algebra.meet(shapes, _or_another_type(keywords.passing(schema, keyword)))

    def _narrow(self, shapes: Shapes, schema: Subschema, keyword: str) -> Shapes:
        """Those of `shapes` that pass a keyword about any value."""
        algebra, value = self._algebra, schema[keyword]
        match keyword:
            case "type":
                return algebra.meet(shapes, union(keywords.of_types(value)))
            case "const" | "enum":
                values = [value] if keyword == "const" else value
                containers = [
                    s for each in algebra.constants.containers(values) for s in algebra.passing(each)
                ]
                return algebra.meet(shapes, keywords.equal_to(values) + forgetting(containers))
            case "anyOf":
                return algebra.meet(shapes, self._any_of(value, overlaps=schema in self._watched))
            case "oneOf":
                contests = (
                    (shape, value[:index] + value[index + 1 :])
                    for index, branch in enumerate(value)
                    for shape in self._within(shapes, branch)
                )
                return union(algebra.each_without(contests, schema.unenforced(keyword, _INEXACT)))
            case "not":
                return algebra.without(shapes, [value], schema.unenforced(keyword, _INEXACT))
            case "if" if "then" in schema or "else" in schema or schema in self._watched:
                return self._conditional(shapes, schema)
            case _ if keyword == "allOf" or keyword in REFERENCES:
                return self._all_of(shapes, schema, keyword)
        return shapes

    def _dependencies(self, schema: Subschema, keyword: str) -> Shapes:
        shapes = EVERYTHING
        for key, consequence in schema[keyword].items():
            absent, present = ObjectShape(((key, NEVER),)), ObjectShape((), (key,), demanded=frozenset({key}))
            either = _or_another_type(absent) + self._within((present,), consequence)
            shapes = self._algebra.meet(shapes, either)
            self._algebra.limit_recursion(shapes, schema)
        return shapes

    def _within(self, shapes: Shapes, subschema: Subschema) -> Shapes:
        return self._algebra.meet(shapes, self._algebra.passing(subschema))

    def _all_of(self, shapes: Shapes, schema: Subschema, keyword: str) -> Shapes:
        for part in schema.under(keyword):
            try:
                shapes = self._within(shapes, part)
            except TooComplexError as error:
                shapes = _with_gaps(shapes, [schema.unenforced(keyword, str(error))])
        return shapes

    def _any_of(self, branches: list[Subschema], overlaps: bool) -> Shapes:
        if not overlaps:
            return union(shape for branch in branches for shape in self._algebra.passing(branch))
        # A value that passes several branches has had its keys evaluated by them all.
        shapes: Shapes = ()
        for branch in branches:
            shapes = union([*shapes, *self._algebra.passing(branch), *self._within(shapes, branch)])
            limit(len(shapes), len(branches))
        return shapes

    def _conditional(self, shapes: Shapes, schema: Subschema) -> Shapes:
        met = self._within(shapes, schema["if"])
        unmet = self._algebra.without(shapes, [schema["if"]], schema.unenforced("if", _INEXACT))
        if "then" in schema:
            met = self._within(met, schema["then"])
        if "else" in schema:
            unmet = self._within(unmet, schema["else"])
        either = union(met + unmet)
        limit(len(either), len(shapes))
        return either


def _or_another_type(shape: ValueShape) -> Shapes:
    return tuple(shape if top.json_type == shape.json_type else top for top in EVERYTHING)


def _with_gaps(shapes: Shapes, gaps: list[Unenforced], subject: str | None = None) -> Shapes:
    return tuple(shape.with_gaps(*gaps) if subject in (None, shape.json_type) else shape for shape in shapes)
