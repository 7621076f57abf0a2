"""Reading calls as a model writes them without a grammar: with markup missing or misspelt, in loose JSON."""

import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

import regex

from edgeserve.dialects.shape import Parameters, Shape, first_literal, lenient

_JSON_TOKEN = re.compile(
    r"""\s*(?:(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')|(?P<mark>[{}\[\],:])"""
    r"""|(?P<bare>[^\s"'{}\[\],:<`][^"{}\[\],:<`\n]*))""",
    re.DOTALL,
)
_ESCAPE_OR_QUOTE = re.compile(r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\\'|["\\]')
_ANY_WRAPPER = r"</?(?:tool|function)?_?calls>"  # each family and version has its own
_MARKUP_FOLLOWS = re.compile(r"\s*(\Z|</|<[|｜]|```)")
_CLOSER_LIKENESS = 0.7


class Untyped(str):
    """A value without quotes or a stated type. Only the schema can tell `7` from "7"."""


class IncompleteError(Exception):
    """More text may yet complete it."""


class MalformedError(Exception):
    """No text can complete it."""


@dataclass(frozen=True)
class WrittenCall:
    name: str
    arguments: Any
    fault: str | None = None  # why its arguments cannot be read; they are then the text as written


@dataclass
class Reading:
    """The calls and stray tags at the start of a text."""

    calls: list[WrittenCall] = field(default_factory=list)
    end: int = 0
    may_go_on: bool = False


class LenientReader:
    def __init__(self, shape: Shape, keys_of: Callable[[str], Container[str]]) -> None:
        """`keys_of` gives the arguments that a tool declares."""
        calls, self._keys_of = shape.calls, keys_of
        self._members = calls.parameters
        value_follows = "" if calls.parameters else r"""(?=[{"'])"""
        opener = lenient(calls.open) + (r"|\[\s*+" if "[" in calls.open else "")
        head = f"(?:{opener})?{lenient(calls.head, bare=not calls.parameters)}{value_follows}"
        member_tail = calls.parameters.tail if calls.parameters else ""
        markups = (
            calls.open,
            calls.tail,
            calls.close,
            member_tail,
            shape.text.open,
            shape.text.close,
            shape.close,
        )
        tags = [found[0] for markup in markups if (found := re.search(r"<.*>", markup, re.DOTALL))]
        call_markup = calls.open + calls.head + calls.tail + calls.close
        tags += [] if calls.parameters else re.findall(r"<[|｜][\w▁]+[|｜]>", call_markup)
        prefixed = [rf"</?[|｜]+{word}[^<>\n]*>" for word in set(re.findall(r"｜(\w+)｜[^>]", call_markup))]
        closers = re.findall(r"<[^~\n]*>", f"{calls.tail}\n{calls.close}")
        tag = "|".join([*map(lenient, tags + closers), *prefixed, _ANY_WRAPPER])
        self._head = regex.compile(rf"\s*+{head}")
        self._tag = regex.compile(rf"\s*+(?:{tag})")
        self._after_call = regex.compile(
            "|".join(
                rf"\s*+{lenient(markup)}"
                for markup in (calls.tail, calls.separator, calls.close)
                if markup.strip("~\n")
            )
            + r"|\s*[\]}]"
        )
        #: Where markup may begin.
        self.start = regex.compile(rf"\s*+(?:{head}|{tag})")
        if calls.parameters:
            member = lenient(calls.parameters.head.rstrip("\n"))
            self._member = regex.compile(rf"\s*+{member}")
            ending = "|".join(map(lenient, closers))
            self._ending = regex.compile(rf"\s*+(?:{ending})")
            self._boundary = regex.compile(f"{member}|{ending}|{lenient(calls.head)}")
            self._closer = regex.compile(lenient(calls.parameters.tail.strip()))

    def read(self, text: str, final: bool, after_call: bool = False) -> Reading:
        """`final` says that no more text will come, and `after_call` that a call's arguments came before."""
        reading = Reading()
        while True:
            if head := self._head.match(text, reading.end):
                try:
                    call, reading.end = self._call(text, head, final)
                except IncompleteError:
                    reading.may_go_on = True
                    return reading
                reading.calls.append(call)
                if call.fault:
                    return reading
                continue
            patterns = [self._tag, self._after_call] if reading.calls or after_call else [self._tag]
            if not final and self._head.match(text, reading.end, partial=True):
                reading.may_go_on = True
                return reading
            found = (pattern.match(text, reading.end) for pattern in patterns)
            if (end := max((each.end() for each in found if each), default=0)) <= reading.end:
                partial = (pattern.match(text, reading.end, partial=True) for pattern in patterns)
                reading.may_go_on = not final and any(partial)
                return reading
            reading.end = end

    def swallows_member(self, value: str, tool: str) -> bool:
        """Whether a raw string holds the opening tag of another argument, and not its closing tag."""
        *_, last = None, *self._member.finditer(value)
        if last is None or self._closer.search(value, last.end()):
            return False
        return last["key"] in self._keys_of(tool) or self._is_exact(last[0], has_bars=True)

    def _call(self, text: str, head: "regex.Match[str]", final: bool) -> tuple[WrittenCall, int]:
        name = head["name"].strip()
        try:
            if self._members:
                arguments, end = self._tagged(self._members, text, head.end(), name, final)
            else:
                arguments, end = read_json(text, head.end(), final)
        except MalformedError as error:
            return WrittenCall(name, text[head.end() :], str(error)), head.end()
        return WrittenCall(name, arguments), end

    def _tagged(self, members: Parameters, text: str, at: int, tool: str, final: bool) -> tuple[Any, int]:
        arguments: dict[str, Any] = {}
        while head := self._member.match(text, at):
            start = head.end() + (members.head.endswith("\n") and text.startswith("\n", head.end()))
            value, at = self._raw_value(members, text, start, tool, final, head)
            is_string = members.types and head["type"] == members.types["string"]
            _put(arguments, members.unescape(head["key"]), value if is_string else Untyped(value))
        if self._ending.match(text, at) or self._head.match(text, at):
            return arguments, at
        if not final and any(each.match(text, at, partial=True) for each in (self._member, self._ending)):
            raise IncompleteError
        if final and arguments and not text[at:].strip():
            return arguments, at
        raise MalformedError("its tags are broken")

    def _raw_value(
        self, members: Parameters, text: str, start: int, tool: str, final: bool, head: "regex.Match[str]"
    ) -> tuple[str, int]:
        """A string that is properly closed may quote any markup. Another ends where markup goes on."""
        closer = members.tail.rstrip("\n")
        if self._is_exact(head[0]):
            end = text.find(closer, start)
            if end >= 0 and not self.swallows_member(text[start:end], tool):
                return text[start:end], end + len(closer)
            if end < 0 and not final:
                raise IncompleteError
        boundary = self._boundary.search(text, start)
        if not (boundary or final):
            raise IncompleteError
        end = boundary.start() if boundary else len(text)
        named = f"</{head['key']}>"
        closes_by_name = text[start:end].rstrip().endswith(named) and f"<{head['key']}" not in text[start:end]
        value = _without_closer(
            text[start:end].replace(named, closer.lstrip()) if closes_by_name else text[start:end], closer
        )
        if value is None and not boundary:
            raise MalformedError("its last argument is never closed")
        return text[start:end].removesuffix("\n") if value is None else value, end

    def _is_exact(self, head: str, has_bars: bool = False) -> bool:
        assert self._members
        opening = first_literal(self._members.head)
        return opening in head and (not has_bars or "|" in opening or "｜" in opening)


def _without_closer(value: str, closer: str) -> str | None:
    """`value` without the tag at its end, if that resembles `closer`."""

    def letters(tag: str) -> str:
        return re.sub(r"[|｜]+[A-Z]+[|｜]+|[\W_]", "", tag)

    starts = [found.start() for found in re.finditer("<", value)][-max(1, closer.count("<")) :]
    likeness = {at: SequenceMatcher(None, letters(value[at:][:80]), letters(closer)).ratio() for at in starts}
    best = max(likeness, key=likeness.__getitem__, default=None)
    if best is None or likeness[best] < _CLOSER_LIKENESS:
        return None
    return value[:best].removesuffix("\n") if closer.startswith("\n") else value[:best]


def read_json(text: str, at: int = 0, final: bool = True) -> tuple[Any, int]:
    """One value and its end. Takes Python's quotes, bare words, trailing commas and missing last brackets."""
    try:
        return _value(text, at, final)
    except RecursionError:
        raise MalformedError("it nests too deeply") from None


def _value(text: str, at: int, final: bool) -> tuple[Any, int]:
    token = _next_token(text, at, final)
    if token is None or token["mark"] not in (None, "{", "["):
        raise MalformedError("it is not JSON")
    if token["string"]:
        return _string(token["string"][1:-1]), token.end()
    if token["bare"]:
        if token["bare"].strip() in ("...", "…"):
            raise MalformedError("it leaves something out")
        return Untyped(token["bare"].strip()), token.end()

    members: dict[str, Any] = {}
    items: list[Any] = []
    closer, at, may_follow = "}" if token["mark"] == "{" else "]", token.end(), True
    while (token := _next_token(text, at, final)) and token["mark"] != closer:
        if token["mark"] == "," and not may_follow:
            at, may_follow = token.end(), True
            continue
        if not may_follow:
            raise MalformedError("it is not JSON")
        (value, at), may_follow = _value(text, at, final), False
        if closer == "]":
            items.append(value)
        elif isinstance(value, str) and (colon := _next_token(text, at, final)) and colon["mark"] == ":":
            member, at = _value(text, colon.end(), final)
            _put(members, str(value), member)
        else:
            raise MalformedError("it is not JSON")
    if token is None and not _MARKUP_FOLLOWS.match(text, at):
        if not final and text[at:].strip() in ("<", "`", "``"):
            raise IncompleteError
        raise MalformedError("it is not JSON")
    return members if closer == "}" else items, token.end() if token else at


def _next_token(text: str, at: int, final: bool) -> re.Match[str] | None:
    """None where markup or the end of the turn follows."""
    token = _JSON_TOKEN.match(text, at)
    rest = "" if token else text[at:].lstrip()[:1]
    if not final and (token["bare"] and token.end() == len(text) if token else rest in ("", '"', "'")):
        raise IncompleteError
    if rest in ('"', "'"):
        raise MalformedError("a string is never closed")
    return token


def _string(written: str) -> str:
    """A backslash that begins no escape stands for itself, as in a regular expression."""

    def escaped(found: re.Match[str]) -> str:
        return found[1] or ("'" if found[0] == "\\'" else "\\" + found[0])

    found = {each[0] for each in _ESCAPE_OR_QUOTE.finditer(written)}
    if "\\" in found and not found.isdisjoint(f"\\{letter}" for letter in "bfnrt"):  # as in C:\Users\new
        raise MalformedError("a string has backslashes that are not escaped")
    return str(json.loads(f'"{_ESCAPE_OR_QUOTE.sub(escaped, written)}"', strict=False))


def _put(members: dict[str, Any], key: str, value: Any) -> None:
    if members.setdefault(key, value) != value:
        raise MalformedError(f"it gives {key!r} twice")
