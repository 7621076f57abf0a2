"""Repairs that keep a call's meaning, and the rejection of a call that none can make valid."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from edgeserve.chat.lenient import MalformedError, Untyped, WrittenCall, read_json
from edgeserve.dialects import Constraints
from edgeserve.grammar import CompiledSchema
from edgeserve.json_values import (
    PYTHON_SPELLINGS,
    Path,
    json_type,
    map_strings,
    mend,
    parse_finite,
    pointer,
    to_json,
)
from edgeserve.types import Call, Recovery

_SHORTEST_MISSPELT_KEY = 4
_MOST_FAULTS = 5


class Rejection(Exception):
    """What the model meant breaks a rule. `call` has no name if it is structured output."""

    def __init__(self, call: Call, kind: str, reason: str) -> None:
        super().__init__(call, kind, reason)
        self.call, self.kind, self.reason = call, kind, reason


def repair_call(written: WrittenCall, constraints: Constraints) -> tuple[Call, list[Recovery]]:
    """Raises a `Rejection` if the call is still invalid."""
    name = written.name
    if name not in constraints.tools:
        name = _only_match(name.removeprefix("functions."), constraints.tools) or name
    if name not in constraints.tools:
        arguments = written.arguments if written.fault else _dump(_Repairer(None).repair(written.arguments))
        reason = f"there is no tool named {name!r}" if constraints.tools else "no tool may be called now"
        raise Rejection(Call("", name, arguments), "name", reason)
    schema = constraints.enforced_schema(name)
    call, repairs = _repair(WrittenCall(name, written.arguments, written.fault), schema)
    renamed = [Recovery("name", f"{written.name!r} was read as {name!r}")] * (name != written.name)
    return call, renamed + repairs


def repair_answer(value: Any, fault: str | None, schema: CompiledSchema) -> tuple[Call, list[Recovery]]:
    return _repair(WrittenCall("", value, fault), schema)


def _repair(written: WrittenCall, schema: CompiledSchema | None) -> tuple[Call, list[Recovery]]:
    if written.fault:
        raise Rejection(Call("", written.name, written.arguments), "syntax", written.fault)
    repairer = _Repairer(schema)
    value = repairer.repair(written.arguments)
    call = Call("", written.name, _dump(value))
    if schema is None and not isinstance(value, dict):
        raise Rejection(call, "type", "the arguments are not an object")
    if schema and (faults := [*schema.undeclared(value), *schema.violations(value)]):
        reasons = dict.fromkeys(
            f"at {pointer(each.path)}, {each.message} ({each.keyword})" for each in faults
        )
        raise Rejection(call, faults[0].keyword, "; ".join([*reasons][:_MOST_FAULTS]))
    return call, repairer.repairs


class _Repairer:
    def __init__(self, schema: CompiledSchema | None) -> None:
        self._schema = schema
        self.repairs: list[Recovery] = []

    def repair(self, value: Any, path: Path = ()) -> Any:
        value = self._retyped(value, path)
        if isinstance(value, dict):
            return self._object(value, path)
        if isinstance(value, list):
            return [self.repair(item, (*path, index)) for index, item in enumerate(value)]
        options = self._schema.options_at(path) if self._schema else ()
        if isinstance(value, str) and value not in options:
            same = [
                each for each in options if isinstance(each, str) and each.lower() == value.strip().lower()
            ]
            if len(same) == 1:
                return self._note("case", path, value, same[0])
        return value

    def _allows(self, value: Any, path: Path) -> bool:
        return self._schema is None or json_type(value) in self._schema.types_at(path)

    def _retyped(self, value: Any, path: Path) -> Any:
        """The same value in a type that the schema allows, if there is one."""
        text = str(value) if isinstance(value, str) else None
        if isinstance(value, Untyped):
            value = _parsed(value)
        if value is None or self._allows(value, path):
            return value
        others = [] if text is None else [text, _parsed(text)]
        # Not text that looks like a list of its own.
        if not isinstance(value, list) and not re.search(r"^\s*\[|[,;\n]", text or ""):
            others += [[value]] if self._allows(value, (*path, 0)) else []
        elif isinstance(value, list) and len(value) == 1:
            others.append(_parsed(value[0]) if isinstance(value[0], Untyped) else value[0])
        allowed = [other for other in others if other is not None and self._allows(other, path)]
        return self._note("type", path, value, allowed[0]) if allowed else value

    def _object(self, members: dict[str, Any], path: Path) -> dict[str, Any]:
        declared = self._schema.declared_keys(path) if self._schema else ()
        required = self._schema.required_keys(path) if self._schema else frozenset()
        repaired: dict[str, Any] = {}
        for key, member in members.items():
            if key not in declared and self._is_forbidden(key, path):
                missing = [each for each in declared if each not in members and each not in repaired]
                misspelt = [each for each in missing if each in required and _is_misspelt(key, each)]
                if meant := _only_match(key, missing) or (misspelt[0] if len(misspelt) == 1 else None):
                    key = self._note("key", path, key, meant)
            value = self.repair(member, (*path, key))
            is_refused = key not in declared or not self._allows(None, (*path, key))
            if value is None and declared and key not in required and is_refused:
                self.repairs.append(Recovery("null", f"{pointer((*path, key))}: null was read as left out"))
            else:
                repaired[key] = value
        return repaired

    def _is_forbidden(self, key: str, path: Path) -> bool:
        """Whether the object at `path` takes no such key, as one with `additionalProperties` may."""
        if self._schema is None:
            return False
        value: Any = {key: None}
        for step in reversed(path):
            value = {step: value} if isinstance(step, str) else [value] * (step + 1)
        faults = [*self._schema.undeclared(value), *self._schema.violations(value)]
        return any(each.path == (*path, key) and each.keyword.endswith("roperties") for each in faults)

    def _note(self, kind: str, path: Path, written: Any, read: Any) -> Any:
        self.repairs.append(Recovery(kind, f"{pointer(path)}: {written!r:.80} was read as {read!r:.80}"))
        return read


def _parsed(text: str) -> Any:
    """The JSON value that `text` spells, or else the text."""
    stripped = text.strip()
    with suppress(ValueError, RecursionError):
        if not stripped.startswith(("{", "[")):
            return parse_finite(PYTHON_SPELLINGS.get(stripped, stripped))
    with suppress(MalformedError):
        value, end = read_json(stripped)
        if end == len(stripped) and not isinstance(value, Untyped):
            return value
    return str(text)


def _only_match(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that differs from `name` only in letter case and separators."""
    matches = [each for each in names if _letters(each) == _letters(name)]
    return matches[0] if len(matches) == 1 else None


def _letters(name: str) -> str:
    return re.sub(r"[-_. ]", "", name).lower()


def _is_misspelt(written: str, meant: str) -> bool:
    """Two neighbouring letters swapped, or an inner vowel or doubled letter added or left out.

    Any other change may make another word.
    """
    shorter, longer = sorted((_letters(written), _letters(meant)), key=len)
    if len(longer) < _SHORTEST_MISSPELT_KEY or not longer.isalpha():
        return False
    weak = (at for at in range(1, len(longer) - 1) if longer[at] in f"aeiou{longer[at - 1]}{longer[at + 1]}")
    dropped = (longer[:at] + longer[at + 1 :] for at in weak)
    swapped = (longer[:at] + longer[at + 1] + longer[at] + longer[at + 2 :] for at in range(len(longer) - 1))
    return shorter in (*dropped, *swapped)


def _dump(value: Any) -> str:
    return to_json(map_strings(value, mend))
