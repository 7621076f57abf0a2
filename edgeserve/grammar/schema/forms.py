"""The keywords of the standard, and what each may hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeGuard

TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and not math.isnan(value))


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value % 1 == 0


def is_names(value: Any) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_types(value: Any) -> bool:
    return value in TYPES or (is_names(value) and all(name in TYPES for name in value))


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


ONE_SCHEMA = {"additionalProperties", "propertyNames", "unevaluatedProperties", "not", "if", "then", "else"}
ONE_SCHEMA |= {"items", "contains", "unevaluatedItems"}
SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SCHEMA_MAPS = {"properties", "patternProperties", *DEPENDENCIES}
COUNTS = {end + what for end in ("min", "max") for what in ("Length", "Items", "Contains", "Properties")}
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}

#: Every keyword that constrains a value, with the test and the description of what it may hold.
FORMS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(ONE_SCHEMA, (lambda value: isinstance(value, dict | bool), "a schema")),
    **dict.fromkeys(SCHEMA_LISTS, (_is(list), "a list of schemas")),
    **dict.fromkeys(SCHEMA_MAPS, (_is(dict), "an object")),
    **dict.fromkeys(COUNTS, (_is_count, "a whole number, 0 or more")),
    **dict.fromkeys(BOUNDS, (_is_number, "a number")),
    **dict.fromkeys([*REFERENCES, "pattern", "format"], (_is(str), "a string")),
    "type": (_is_types, f"one of {', '.join(TYPES)}, or a list of them"),
    "const": (_is(object), "any value"),
    "enum": (_is(list), "a list of values"),
    "multipleOf": (lambda value: _is_number(value) and 0 < value < math.inf, "a number above 0"),
    "required": (is_names, "a list of names, beside `properties`"),
    "uniqueItems": (_is(bool), "true or false"),
}
