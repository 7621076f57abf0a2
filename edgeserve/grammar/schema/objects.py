"""Reasoning about the keys of an object: which names it may have, and which it must."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgeserve.grammar import budget
from edgeserve.grammar.machine import TooComplexError
from edgeserve.grammar.regular import automata
from edgeserve.grammar.regular.automata import ANY_TEXT, NO_TEXT, Dfa, complement, intersection
from edgeserve.grammar.reports import Unenforced
from edgeserve.grammar.schema.shapes import KeyRule, ObjectShape, Shapes, StringShape, ValueShape
from edgeserve.grammar.schema.terms import ALWAYS, NEVER, Term

_MOST_REGIONS = 64


def named(names: Shapes) -> ObjectShape:
    """The objects whose keys are all among `names`."""
    strings = [shape for shape in names if isinstance(shape, StringShape)]
    words = [word for shape in strings for word in shape.values or ()]
    others = complement(_language([shape for shape in strings if shape.values is None]))
    rule = KeyRule(ANY_TEXT if all(shape.values for shape in strings) else others, frozenset(words), NEVER)
    shape = ObjectShape(tuple((word, ALWAYS) for word in words), rules=(rule,))
    return shape.with_gaps(*(gap for each in strings for gap in each.gaps))


def misnamed(names: Shapes, blame: Unenforced) -> ObjectShape:
    """The objects that have a key outside `names`."""
    shape = named(names)
    if shape.gaps:
        return ObjectShape(least=1).with_gaps(blame)
    return ObjectShape(witnesses=((shape.rules[0]._replace(value=ALWAYS), blame),))


def _language(strings: list[StringShape]) -> Dfa:
    language = NO_TEXT
    for shape in strings:
        language = automata.union(language, automata.with_length(shape.language, shape.least, shape.most))
    return language


def candidates(shape: ObjectShape, witness: KeyRule) -> dict[str | None, Term]:
    """The members that might exemplify `witness`. None stands for every key that the shape does not name."""
    keys = [*shape.declared, *sorted(key for rule in shape.rules for key in rule.exempt)]
    found: dict[str | None, Term] = {
        key: shape.member(key) | witness.value for key in keys if witness.covers(key)
    }
    if witness.language:
        certain = [rule.value for rule in shape.rules if rule.language in (ANY_TEXT, witness.language)]
        found[None] = witness.value.union(*certain)
    return found


def closed(shape: ObjectShape, *, is_root: bool) -> ObjectShape:
    """Without undeclared keys, if it lists its properties and says nothing about others.

    An empty list means a tool without arguments at the root, and a free-form object anywhere else.
    """
    may_have_others = shape.evaluated or shape.rules or shape.gaps  # a gap may have listed more
    if may_have_others or shape.listed is None or not (shape.listed or is_root):
        return shape
    names = shape.listed.union(shape.required)
    return shape if shape.least > len(names) else replace(shape, rules=(KeyRule(ANY_TEXT, names, NEVER),))


def without_invented_keys(shapes: Shapes) -> Shapes:
    """To fail a rival branch by inventing a key is a last resort."""
    return tuple(shape for shape in shapes if not _invents_keys(shape)) or shapes


def _invents_keys(shape: ValueShape) -> bool:
    """Whether it lists its properties, yet requires a key that only some negated schema speaks of."""
    if not isinstance(shape, ObjectShape) or not shape.listed:
        return False
    return not (shape.listed | shape.demanded).issuperset(shape.required)


def members(shapes: Sequence[ObjectShape]) -> list[tuple[str | Dfa, list[Term]]]:
    """Each declared key and then each language of other keys, with what each shape asks of the value."""
    declared = dict.fromkeys(key for shape in shapes for key in shape.declared)
    return [*((key, [shape.member(key) for shape in shapes]) for key in declared), *other_members(shapes)]


def other_members(shapes: Sequence[ObjectShape]) -> list[tuple[Dfa, list[Term]]]:
    """For the keys that no shape names: disjoint languages, and what each shape asks of their values."""
    languages = dict.fromkeys(rule.language for shape in shapes for rule in shape.rules)
    return [
        (keys, [ALWAYS.union(*[r.value for r in shape.rules if r.language in within]) for shape in shapes])
        for keys, within in _regions(tuple(language for language in languages if language is not ANY_TEXT))
    ]


@budget.cached
def _regions(languages: tuple[Dfa, ...]) -> list[tuple[Dfa, frozenset[Dfa]]]:
    """Splits all keys into disjoint languages, each with those of `languages` that it lies within."""
    found = [(ANY_TEXT, frozenset({ANY_TEXT}))]
    for language in languages:
        inside = [(intersection(keys, language), within | {language}) for keys, within in found]
        outside = [(intersection(keys, complement(language)), within) for keys, within in found]
        found = [region for region in inside + outside if region[0]]
        if len(found) > _MOST_REGIONS or sum(len(keys) for keys, _ in found) > automata.MOST_STATES:
            raise TooComplexError("its patterns overlap in too many ways")
    return found
