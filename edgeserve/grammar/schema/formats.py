"""The string formats of the standard, each written from the grammar in its RFC."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import idna

from edgeserve.grammar import budget
from edgeserve.grammar.regular.automata import Dfa, matches
from edgeserve.grammar.regular.determinize import exactly
from edgeserve.grammar.regular.syntax import PatternError, parse


@dataclass(frozen=True)
class Format:
    pattern: str
    #: A further test that no grammar can make, and what it asks for.
    test: Callable[[str], bool] | None = None
    demand: str = ""

    @property
    def dfa(self) -> Dfa:
        return _automaton(self.pattern)

    def admits(self, text: str) -> bool:
        return matches(self.dfa, text) and (self.test is None or self.test(text))


@cache
def _automaton(pattern: str) -> Dfa:
    with budget.limited_to(math.inf):  # there are few, and each is made once, so no compilation pays for them
        return exactly(parse(pattern))


_HEX = "[0-9A-Fa-f]"

# RFC 3339. A leap second is taken only as it is written in UTC.
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_MONTH_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"(\d{{4}}-{_MONTH_DAY}|(\d\d{_FOURTH}|({_FOURTH}|00)00)-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"({_CLOCK}:[0-5]\d(\.\d+)?([Zz]|[+-]{_CLOCK})|23:59:60(\.\d+)?([Zz]|[+-]00:00))"
_HOURS_ON = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_DURATION = rf"P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_HOURS_ON})?|{_HOURS_ON}|\d+W)"

# RFC 3986
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_H16 = f"{_HEX}{{1,4}}"
_LS32 = f"({_H16}:{_H16}|{_IPV4})"
_AFTER_GAP = [*(f"({_H16}:){{{count}}}{_LS32}" for count in range(5, -1, -1)), _H16, ""]
_BEFORE_GAP = ["", *(f"(({_H16}:){{0,{count}}}{_H16})?" for count in range(7))]
_IPV6 = f"(({_H16}:){{6}}{_LS32}|{'|'.join(map('::'.join, zip(_BEFORE_GAP, _AFTER_GAP, strict=True)))})"
_ENCODED = f"%{_HEX}{_HEX}"

# RFC 3987
_PLANES = "".join(rf"\u{{{plane:x}0000}}-\u{{{plane:x}fffd}}" for plane in range(1, 14))
_UCS = rf"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef{_PLANES}\u{{e1000}}-\u{{efffd}}"
_PRIVATE = r"\ue000-\uf8ff\u{f0000}-\u{ffffd}\u{100000}-\u{10fffd}"


def _address(*, relative: bool, international: bool) -> str:
    plain = r"\w\-.~!$&'()*+,;="

    def char(extra: str) -> str:
        return f"([{plain}{_UCS if international else ''}{extra}]|{_ENCODED})"

    host = rf"(\[({_IPV6}|[Vv]{_HEX}+\.[{plain}:]+)\]|{char('')}*)"
    segments = f"(/{char(':@')}*)*"
    rooted = rf"//({char(':')}*@)?{host}(:\d*)?{segments}|/({char(':@')}+{segments})?"
    absolute = rf"[A-Za-z][A-Za-z\d+\-.]*:({rooted}|{char(':@')}+{segments})?"
    start = f"({absolute}|{rooted}|{char('@')}+{segments})?" if relative else absolute
    return rf"{start}(\?{char(':@/?' + (_PRIVATE if international else ''))}*)?(#{char(':@/?')}*)?"


def _mailbox(extra: str = "") -> str:
    """RFC 5321, which RFC 6531 widens by `extra` characters."""
    atom = rf"[\w!#$%&'*+\-/=?^`{{|}}~{extra}]+"
    quoted = rf'"([ !#-\[\]-~{extra}]|\\[ -~])*"'
    label = rf"[A-Za-z\d{extra}]+(-+[A-Za-z\d{extra}]+)*"
    return rf"({atom}(\.{atom})*|{quoted})@({label}(\.{label})*|\[({_IPV4}|IPv6:{_IPV6})\])"


_LABEL = r"[A-Za-z\d]([A-Za-z\d-]{0,61}[A-Za-z\d])?"  # RFC 1123
_POINTER = "(/([^/~]|~[01])*)*"  # RFC 6901

# RFC 6570
_NAME_CHAR = rf"(\w|{_ENCODED})"
_VARIABLE = rf"{_NAME_CHAR}(\.?{_NAME_CHAR})*(:[1-9]\d{{0,3}}|\*)?"
_TEMPLATE = (
    rf"([!#$&-;=?-\[\]_a-z~{_UCS}{_PRIVATE}]|{_ENCODED}|\{{[+#./;?&=,!@|]?{_VARIABLE}(,{_VARIABLE})*\}})*"
)


def _is_international_hostname(text: str) -> bool:
    try:
        return not idna.encode(text.lower()).endswith(b".")
    except UnicodeError:
        return False


def _is_hostname(text: str) -> bool:
    encoded = (label for label in text.lower().split(".") if label.startswith("xn--"))
    return len(text) <= 253 and all(map(_is_international_hostname, encoded))


def _is_pattern(text: str) -> bool:
    try:
        parse(text, dialect="ecmascript")
    except PatternError:
        return False
    return True


FORMATS = {
    "date": Format(_DATE),
    "time": Format(_TIME),
    "date-time": Format(f"{_DATE}[Tt]{_TIME}"),
    "duration": Format(_DURATION),
    "email": Format(_mailbox()),
    "idn-email": Format(_mailbox(r"\x80-\u{10ffff}")),
    "hostname": Format(rf"{_LABEL}(\.{_LABEL})*", _is_hostname, "at most 253 characters and valid Punycode"),
    "idn-hostname": Format(r"[A-Za-z\d.\-\x80-\u{10ffff}]+", _is_international_hostname, "the rules of IDNA"),
    "ipv4": Format(_IPV4),
    "ipv6": Format(_IPV6),
    "uri": Format(_address(relative=False, international=False)),
    "uri-reference": Format(_address(relative=True, international=False)),
    "iri": Format(_address(relative=False, international=True)),
    "iri-reference": Format(_address(relative=True, international=True)),
    "uri-template": Format(_TEMPLATE),
    "uuid": Format(f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"),
    "json-pointer": Format(_POINTER),
    "relative-json-pointer": Format(rf"(0|[1-9]\d*)(#|{_POINTER})"),
    "regex": Format("[^]*", _is_pattern, "a well-formed pattern"),
}
