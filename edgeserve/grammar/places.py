"""What a schema says about one place in a value, for repairing a call and for explaining what is wrong."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from edgeserve.grammar.reports import Violation
from edgeserve.grammar.schema import objects
from edgeserve.grammar.schema.normalize import Normalizer
from edgeserve.grammar.schema.shapes import TOP, ArrayShape, ObjectShape, ValueShape
from edgeserve.grammar.schema.subschema import IN_PLACE, NOTHING, Subschema, walk
from edgeserve.grammar.schema.terms import Term, affirmed, denials, term
from edgeserve.grammar.validator import passes
from edgeserve.json_values import Path


class Places:
    def __init__(self, root: Subschema, normalizer: Normalizer, *, closes_objects: bool, is_arguments: bool):
        self._root, self._normalizer = term(root), normalizer
        self._closes_objects, self._is_arguments = closes_objects, is_arguments
        self._undeclared: dict[tuple[Path, Term], list[Violation]] = {}

    def declared_keys(self, path: Path) -> tuple[str, ...]:
        shapes = [shape for shape in self._shapes_at(path) if isinstance(shape, ObjectShape)]
        return tuple(dict.fromkeys(key for shape in shapes for key in _declared(shape)))

    def required_keys(self, path: Path) -> frozenset[str]:
        branches = [
            frozenset(each.required) for each in self._shapes_at(path) if isinstance(each, ObjectShape)
        ]
        return frozenset.intersection(*branches) if branches else frozenset()

    def types(self, path: Path) -> frozenset[str]:
        return frozenset(shape.json_type for shape in self._shapes_at(path)) or frozenset(TOP)

    def options(self, path: Path) -> tuple[Any, ...]:
        found = {
            repr(value): value  # 1 equals True, and a list has no hash
            for wanted in self._terms_at(path)
            for each in walk(affirmed(wanted), _branches)
            for value in ([each["const"]] if "const" in each else each.get("enum", ()))
            if _satisfies(value, wanted)
        }
        return tuple(found.values())

    def undeclared(self, value: Any) -> list[Violation]:
        return self._undeclared_in(value, self._root, ())

    def _undeclared_in(self, value: Any, wanted: Term, path: Path) -> list[Violation]:
        """By the branch that the value fits best."""
        if not wanted or not isinstance(value, dict | list):
            return []
        if (path, wanted) not in self._undeclared:
            kind = ObjectShape if isinstance(value, dict) else ArrayShape
            shapes = [shape for shape in self._shapes(wanted) if isinstance(shape, kind)]
            if len(shapes) > 1:
                misfits = [_misfits(value, shape) for shape in shapes]
                shapes = [
                    shape for shape, count in zip(shapes, misfits, strict=True) if count == min(misfits)
                ]
            found = (self._undeclared_by(value, shape, path) for shape in shapes)
            self._undeclared[path, wanted] = min(found, key=len, default=[])
        return self._undeclared[path, wanted]

    def _undeclared_by(self, value: Any, shape: ValueShape, path: Path) -> list[Violation]:
        found = []
        closed = self._closed(shape, path)
        for step in _steps(value):
            if NOTHING in _inner(closed, step) - _inner(shape, step):
                assert isinstance(shape, ObjectShape)
                declared = ", ".join(_declared(shape)) or "none"
                message = f"{step!r} is not a declared property (declared: {declared})"
                found.append(Violation((*path, step), "properties", message, final=True))
            else:
                found += self._undeclared_in(value[step], _inner(shape, step), (*path, step))
        return found

    def _terms_at(self, path: Path) -> list[Term]:
        if not path:
            return [self._root]
        kind = ObjectShape if isinstance(path[-1], str) else ArrayShape
        containers = (shape for shape in self._shapes_at(path[:-1]) if isinstance(shape, kind))
        return list(dict.fromkeys(_inner(shape, path[-1]) for shape in containers))

    def _shapes_at(self, path: Path) -> list[ValueShape]:
        shapes = [
            self._closed(each, path) for wanted in self._terms_at(path) for each in self._shapes(wanted)
        ]
        return [each for each in shapes if path or not self._is_arguments or isinstance(each, ObjectShape)]

    def _shapes(self, wanted: Term) -> Iterable[ValueShape]:
        shapes = self._normalizer.shapes(wanted)
        return objects.without_invented_keys(shapes) if self._closes_objects else shapes

    def _closed(self, shape: ValueShape, path: Path) -> ValueShape:
        if self._closes_objects and isinstance(shape, ObjectShape):
            return objects.closed(shape, is_root=self._is_arguments and not path)
        return shape


def _declared(shape: ObjectShape) -> list[str]:
    return [key for key in shape.declared if NOTHING not in shape.member(key)]


def _branches(subschema: Subschema) -> list[Subschema]:
    keywords = (keyword for keyword in subschema if keyword in IN_PLACE and keyword not in ("not", "if"))
    return [branch for keyword in keywords for branch in subschema.under(keyword)]


def _steps(value: Any) -> Iterable[Any]:
    return value if isinstance(value, dict) else range(len(value))


def _inner(shape: ValueShape, step: Any) -> Term:
    assert isinstance(shape, ObjectShape | ArrayShape)
    return shape.member(step) if isinstance(shape, ObjectShape) else shape.item(step)


def _misfits(value: Any, shape: ObjectShape | ArrayShape) -> int:
    """How many of the shape's demands on a container it fails."""
    missing = sum(key not in value for key in shape.required) if isinstance(shape, ObjectShape) else 0
    wrong = sum(not _satisfies(value[step], _inner(shape, step)) for step in _steps(value))
    return (
        missing + wrong + (len(value) < shape.least or (shape.most is not None and len(value) > shape.most))
    )


def _satisfies(value: Any, wanted: Term) -> bool:
    denied = (passes(value, denial.subschema) for denial in denials(wanted))
    return all(passes(value, each) for each in affirmed(wanted)) and not any(denied)
