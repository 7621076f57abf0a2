"""Which shapes can really be written for a term. A grammar with any other would have dead ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from edgeserve.grammar import budget
from edgeserve.grammar.emit.arrays import item_machine
from edgeserve.grammar.emit.key_order import FULL, KeyMemory
from edgeserve.grammar.emit.number_shapes import settle_number
from edgeserve.grammar.emit.strings import LONGEST, needs_counting, settle_string, without_a_length
from edgeserve.grammar.machine import TooComplexError
from edgeserve.grammar.regular.automata import ANY_TEXT, MOST_STATES, except_words, intersection
from edgeserve.grammar.schema import objects
from edgeserve.grammar.schema.algebra import MOST_SHAPES
from edgeserve.grammar.schema.normalize import Normalizer
from edgeserve.grammar.schema.shapes import (
    ArrayShape,
    BooleanShape,
    NullShape,
    NumberShape,
    ObjectShape,
    Shapes,
    StringShape,
    ValueShape,
    unplaced,
)
from edgeserve.grammar.schema.terms import Term

_MOST_CONTAINS = 4
_MOST_COUNTING_STATES = 2_000
#: The states that all of a schema's strings may spend on counting their lengths.
_LENGTH_ALLOWANCE = 3 * MOST_STATES
_TOO_MANY = "there are too many members to count"
_REPEATS = "a repeated key would count twice"


class Inventory:
    def __init__(self, normalizer: Normalizer, *, closes_objects: bool) -> None:
        self.normalizer = normalizer
        self._closes_objects = closes_objects
        self._settled: dict[Term, Shapes] = {}
        self._written: dict[Term, Shapes] = {}
        self._possible: dict[Term, bool] = {}
        self._counted: dict[StringShape, StringShape | None] = {}
        self._spent_on_lengths = 0

    def shapes(self, wanted: Term) -> Shapes:
        """The shapes of `wanted` that hold some value, less whatever a grammar cannot enforce of them."""
        if wanted not in self._written:
            self._written[wanted] = self._inhabited(self._settled_shapes(wanted))
        return self._written[wanted]

    def arguments(self, wanted: Term) -> list[ObjectShape]:
        """The same for a tool's arguments, which are an object."""
        shapes = [shape for shape in self.normalizer.shapes(wanted) if isinstance(shape, ObjectShape)]
        written = self._inhabited(self._settle(shapes, is_root=True))
        return [shape for shape in written if isinstance(shape, ObjectShape)]

    def string(self, shape: StringShape) -> StringShape | None:
        """The shape as it can be written, or None if it is empty."""
        if not needs_counting(shape):
            return settle_string(shape)
        if shape not in self._counted:
            if self._spent_on_lengths >= _LENGTH_ALLOWANCE:
                return self.string(without_a_length(shape, "the schema has too many lengths to count"))
            settled = self._counted[shape] = settle_string(shape)
            if settled:
                gave_up = settled.gaps != shape.gaps
                self._spent_on_lengths += MOST_STATES // 2 if gave_up else len(settled.language)
        return self._counted[shape]

    def keys(self, shape: ObjectShape) -> list[str]:
        """The declared keys that can have a value."""
        return [key for key in shape.declared if self.is_possible(shape.member(key))]

    def is_possible(self, wanted: Term) -> bool:
        """Whether some finite value satisfies `wanted`: a least fixed point, since terms may be recursive."""
        while wanted not in self._possible:
            visited: set[Term] = set()
            known = len(self._possible)
            if not self._search(wanted, visited) and len(self._possible) == known:
                self._possible.update(dict.fromkeys(visited, False))
        return self._possible[wanted]

    def _search(self, wanted: Term, visited: set[Term]) -> bool:
        if wanted not in self._possible and wanted not in visited:
            visited.add(wanted)
            for shape in self._settled_shapes(wanted):
                if _holds_a_value(shape, lambda inner: self._search(inner, visited)):
                    self._possible[wanted] = True
                    break
        return self._possible.get(wanted, False)

    def _inhabited(self, shapes: Shapes) -> Shapes:
        held = [shape for shape in shapes if _holds_a_value(shape, self.is_possible)]
        return tuple(self._countable(shape) if isinstance(shape, ObjectShape) else shape for shape in held)

    def _settled_shapes(self, wanted: Term) -> Shapes:
        if wanted not in self._settled:
            self._settled[wanted] = self._settle(self.normalizer.shapes(wanted), is_root=False)
        return self._settled[wanted]

    def _settle(self, shapes: Iterable[ValueShape], is_root: bool) -> Shapes:
        settled: list[ValueShape | None] = []
        for shape in shapes:
            budget.spend(20)
            match shape:
                case StringShape():
                    settled.append(self.string(shape))
                case NumberShape():
                    settled.append(settle_number(shape))
                case ArrayShape():
                    settled.append(self._settle_array(shape))
                case ObjectShape():
                    closed = objects.closed(shape, is_root=is_root) if self._closes_objects else shape
                    for piece in self.normalizer.without_rivals(closed):
                        settled += self._with_witnesses(_with_few_patterns(piece))
                case _:
                    settled.append(shape)
        kept = tuple(dict.fromkeys(filter(None, settled)))
        return objects.without_invented_keys(kept) if self._closes_objects else kept

    def _settle_array(self, shape: ArrayShape) -> ArrayShape | None:
        if shape.unique:
            kinds = len(shape.prefix) + sum(map(_size, self.normalizer.shapes(shape.rest)))
            most = int(kinds) if kinds < (LONGEST if shape.most is None else shape.most) else shape.most
            shape = replace(shape, most=most).with_gaps(*(shape.unique if most is None or most > 1 else ()))
        if shape.least > (LONGEST if shape.most is None else min(shape.most, LONGEST)):
            return None
        if shape.contains and not _can_count_items(shape):
            return replace(shape, contains=()).with_gaps(*(rule.blame for rule in shape.contains))
        return shape

    def _with_witnesses(self, shape: ObjectShape) -> list[ObjectShape]:
        """Turns "some member is so" into one shape for each member that may be."""
        shapes = [replace(shape, witnesses=())] if shape.witnesses else [shape]
        for rule, blame in shape.witnesses:
            candidates = objects.candidates(shape, rule)
            keys = [key for key, wanted in candidates.items() if self.normalizer.shapes(wanted)]
            if None in keys or len(keys) * len(shapes) > MOST_SHAPES:
                shapes = [each.with_gaps(blame) for each in shapes]
            else:
                examples = [ObjectShape(((key, rule.value),), (key,)) for key in keys if key is not None]
                shapes = [both for each in shapes for example in examples if (both := each.meet(example))]
        return shapes

    def _countable(self, shape: ObjectShape) -> ObjectShape:
        """Without bounds on the number of members that are idle or too costly."""
        if shape.least <= len(shape.required) and shape.most is None:
            return shape
        keys, is_open = self.keys(shape), _takes_other_keys(shape, self.is_possible)
        if shape.most is not None and shape.most >= len(keys) and not is_open:
            shape = replace(shape, most=None)
        memory = KeyMemory.of(shape, keys, FULL)
        if shape.most is not None and memory.size > _MOST_COUNTING_STATES:
            return self._countable(replace(shape, most=None).with_gaps(unplaced("maxProperties", _TOO_MANY)))
        if memory.least > 1 and memory.size > _MOST_COUNTING_STATES:
            return replace(shape, least=0).with_gaps(unplaced("minProperties", _TOO_MANY))
        if shape.least > len(shape.required) + 1 and (is_open or len(keys) > FULL.all_keys):
            return shape.with_gaps(unplaced("minProperties", _REPEATS))
        return shape


def _holds_a_value(shape: ValueShape, is_possible: Callable[[Term], bool]) -> bool:
    if isinstance(shape, ArrayShape):
        if shape.contains:
            return bool(item_machine(shape, is_possible))
        return all(map(is_possible, (*shape.prefix, shape.rest)[: shape.least]))
    if isinstance(shape, ObjectShape):
        for key in shape.required:
            if not is_possible(shape.member(key)):
                return False
        if shape.least > len(shape.required) and not _takes_other_keys(shape, is_possible):
            return sum(is_possible(shape.member(key)) for key in shape.declared) >= shape.least
    return True


def _takes_other_keys(shape: ObjectShape, is_possible: Callable[[Term], bool]) -> bool:
    return any(
        is_possible(wanted) and intersection(keys, except_words(frozenset(shape.declared)))
        for keys, (wanted,) in objects.other_members([shape])
    )


def _with_few_patterns(shape: ObjectShape) -> ObjectShape:
    try:
        if any(rule.language is not ANY_TEXT for rule in shape.rules):
            objects.other_members([shape])
    except TooComplexError as error:
        properties = tuple((key, shape.member(key)) for key in shape.declared)
        rules = tuple(rule for rule in shape.rules if rule.language is ANY_TEXT)
        simpler = replace(shape, properties=properties, rules=rules)
        return simpler.with_gaps(unplaced("patternProperties", str(error)))
    return shape


def _can_count_items(shape: ArrayShape) -> bool:
    try:
        return len(shape.contains) <= _MOST_CONTAINS and item_machine(shape, lambda _: True) is not None
    except TooComplexError:
        return False


def _size(shape: ValueShape) -> float:
    """An upper bound on the number of values."""
    match shape:
        case NullShape():
            return 1
        case BooleanShape(values) | NumberShape(values) | StringShape(values) if values is not None:
            return len(values)
        case NumberShape(integer=True) if max(-shape.low, shape.high) < LONGEST:
            return math.floor(shape.high) - math.ceil(shape.low) + 1
    return math.inf
