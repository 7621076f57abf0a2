"""Compiles a schema: read it, normalize it, and emit its grammar."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from edgeserve.grammar import budget, final_check
from edgeserve.grammar.emit.inventory import Inventory
from edgeserve.grammar.emit.objects import Members
from edgeserve.grammar.emit.tags import Tags, TagSyntax
from edgeserve.grammar.emit.values import Values
from edgeserve.grammar.gbnf import to_gbnf
from edgeserve.grammar.machine import Machine, TooComplexError
from edgeserve.grammar.places import Path, Places
from edgeserve.grammar.regular.automata import Dfa, matches
from edgeserve.grammar.reports import Ignored, SchemaError, Unenforced, Violation
from edgeserve.grammar.schema.normalize import Normalizer
from edgeserve.grammar.schema.objects import members
from edgeserve.grammar.schema.reader import read
from edgeserve.grammar.schema.shapes import ObjectShape
from edgeserve.grammar.schema.subschema import NOTHING, Subschema, property_names, walk
from edgeserve.grammar.schema.terms import term
from edgeserve.grammar.tree import Node
from edgeserve.grammar.unsatisfiable import explain, explain_arguments

_SECONDS = 1.3
#: A schema with more characters than this gets more time in proportion.
_ORDINARY_LENGTH = 50_000

# For one shape of the root: the types of each declared key, and of each language of other keys.
_MemberTypes: TypeAlias = dict[str | Dfa, frozenset[str]]


@dataclass(frozen=True, eq=False, repr=False)
class CompiledSchema:
    root: Node
    unenforced: tuple[Unenforced, ...]
    _text: str
    _is_arguments: bool
    _types: list[_MemberTypes]
    _closes_objects: bool
    ignored: tuple[Ignored, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        """A pickled copy can check values but has no grammar, which is large and travels as GBNF."""
        return {
            name: vars(self)[name]
            for name in ("unenforced", "ignored", "_text", "_is_arguments", "_types", "_closes_objects")
        }

    @cached_property
    def _schema(self) -> Subschema:
        return _read(self._text)

    @cached_property
    def gbnf(self) -> str:
        return to_gbnf(self.root)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The declared property names, depth first and in declared order."""
        return tuple(property_names(self._schema))

    @cached_property
    def enforced(self) -> tuple[tuple[str, str], ...]:
        """Each keyword that the grammar holds, with its pointer."""
        left = {gap.pointer for gap in self.unenforced}
        places = [each.place(word) for each in walk([self._schema]) if each is not NOTHING for word in each]
        return tuple(dict.fromkeys(place for place in places if place[1] not in left))

    def types_of(self, key: str) -> frozenset[str]:
        """The JSON types that a top-level member may have."""
        return frozenset(name for types in self._types for name in _types_of(key, types))

    def violations(self, value: Any) -> list[Violation]:
        """The final check, by the standard: an undeclared argument passes unless the schema forbids it."""
        if self._is_arguments and not isinstance(value, dict):
            return [Violation((), "type", "the arguments are not an object", final=True)]
        return final_check.violations(self._schema, value)

    def undeclared(self, value: Any) -> list[Violation]:
        """The keys in `value` that the standard allows and the grammar does not."""
        return self._places().undeclared(value)

    def declared_keys(self, path: Path) -> tuple[str, ...]:
        """The property names of the object at `path`, over all branches."""
        return self._places().declared_keys(path)

    def required_keys(self, path: Path) -> frozenset[str]:
        """Those that every branch requires."""
        return self._places().required_keys(path)

    def types_at(self, path: Path) -> frozenset[str]:
        """The JSON types allowed at `path`, or all six if nothing is known. An integer is a `number`."""
        return self._places().types(path)

    def options_at(self, path: Path) -> tuple[Any, ...]:
        """The `enum` and `const` values at `path`, over all branches. Some branch may take others too."""
        return self._places().options(path)

    def _places(self) -> Places:
        return Places(
            self._schema,
            Normalizer(self._schema),
            closes_objects=self._closes_objects,
            is_arguments=self._is_arguments,
        )


def compile_schema(schema: Any) -> CompiledSchema:
    """The grammar of the values that pass `schema`. Objects are open, as the standard has them."""
    return _lookup(schema, is_arguments=False, tags=None, closes=False)


def compile_answer(schema: Any) -> CompiledSchema:
    """The grammar of structured output: any value, with no key invented beside listed properties."""
    return _lookup(schema, is_arguments=False, tags=None, closes=True)


def compile_arguments(schema: Any, tags: Tags | None = None) -> CompiledSchema:
    """The grammar of a tool's arguments: an object, with no key invented beside listed properties.

    With `tags`, it is the grammar of the top-level members alone, one after another.
    """
    return _lookup(schema, is_arguments=True, tags=tags, closes=True)


def _lookup(schema: Any, is_arguments: bool, tags: Tags | None, closes: bool) -> CompiledSchema:
    try:
        text = json.dumps(schema)
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError("", "", f"is not JSON: {error}. Pass plain dicts and lists.") from None
    outcome = _outcome(text, is_arguments, tags, closes)
    if isinstance(outcome, SchemaError):
        raise SchemaError(*outcome.args)
    return outcome


@lru_cache(maxsize=512)
def _outcome(text: str, is_arguments: bool, tags: Tags | None, closes: bool) -> CompiledSchema | SchemaError:
    """Refusals are kept too, since a client sends its tools again with every turn."""
    seconds = _SECONDS * max(1, len(text) / _ORDINARY_LENGTH)
    try:
        with budget.limited_to(seconds):
            return _compile(text, is_arguments, tags, closes)
    except SchemaError as error:
        return SchemaError(*error.args)  # without the traceback, and all that it holds on to
    except TimeoutError:
        problem = f"takes more than {seconds:.1f} seconds to compile. Use fewer patterns and combinations."
    except RecursionError:
        problem = "nests too deeply to compile. Flatten it."
    except TooComplexError as error:
        problem = f"cannot be compiled: {error}. Simplify it."
    return SchemaError("", "", problem)


@lru_cache(maxsize=512)
def _read(text: str) -> Subschema:
    return read(json.loads(text))


def _compile(text: str, is_arguments: bool, tags: Tags | None, closes: bool) -> CompiledSchema:
    schema = _read(text)
    wanted = term(schema)
    inventory = Inventory(Normalizer(schema), closes_objects=closes)
    values = Values(inventory)
    shapes = inventory.arguments(wanted) if is_arguments else inventory.shapes(wanted)
    if not shapes:
        raise explain(inventory, wanted, wants_object=is_arguments)
    objects = [shape for shape in shapes if isinstance(shape, ObjectShape)]

    root: Node | None
    if tags is None:
        root, shapes_of = values.of_shapes(shapes, wanted), inventory.shapes
    else:
        syntax = TagSyntax(tags, values)
        values.report(shapes, wanted)
        root, shapes_of = Members(inventory, syntax).of(objects, "arguments"), syntax.shapes
        if root is None:
            raise explain_arguments(wanted, objects[0], syntax)

    types = [
        {key: frozenset(each.json_type for each in shapes_of(value)) for key, (value,) in members([shape])}
        for shape in objects
    ]
    return CompiledSchema(root, values.finish(), text, is_arguments, types, closes)


def _types_of(key: str, types: _MemberTypes) -> frozenset[str]:
    if key in types:
        return types[key]
    matching = (types[keys] for keys in types if isinstance(keys, Machine) and matches(keys, key))
    return next(matching, frozenset())
