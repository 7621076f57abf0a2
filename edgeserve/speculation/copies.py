"""Which text the output is a copy of, so that prompt lookup can take it up again after a change."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from edgeserve.engine.interfaces import Tokenizer
from edgeserve.engine.kv_cache import common_prefix
from edgeserve.speculation.text_index import LONGEST_MATCH, Match, TextIndex

FENCE = b"```"
_LINE = re.compile(FENCE + rb"[\w+#-]*(?=\n)")
_JUST_WRITTEN = re.compile(_LINE.pattern + rb"\n\Z")
_FURTHEST = 2**16  # bytes
_LONGEST_CHANGE = 48  # bytes
_CONFIRMING = 4  # bytes after a new word
_WORD = re.compile(rb"\w+")
_LAST_WORD = re.compile(rb"\w*\Z")
_NAMED = re.compile(rb"""(?<=[`'"])\w+(?=[`'"(])|\b\w*[\d_]\w*""")  # quoted, or no word of prose
_MOST_NAMED = 8  # a message that names more is material, and no request
_COPYING_FROM = 16  # bytes in common
_MEMORY = 64  # tokens


def block_before(index: TextIndex) -> int | None:
    """If the text has just opened a block, where the last block's code starts: it may be written again."""
    if not _JUST_WRITTEN.search(index.tail()):
        return None
    start = max(0, len(index) - _FURTHEST)
    ends = [start + line.end() + 1 for line in _LINE.finditer(index.excerpt(start, _FURTHEST))]
    return ends[-3] if len(ends) >= 3 and len(ends) % 2 else None


def outside(text: bytes) -> bytes:
    return b"".join(text.split(FENCE)[::2])


def from_last(tail: bytes) -> bytes:
    """That a block was copied says nothing of what comes after it."""
    return tail[max(0, tail.rfind(FENCE)) :]


def up_to_one(tail: bytes, following: bytes) -> bytes:
    """A copy of a block ends with the block. A space marks the cut, as the start of one more token."""
    before = tail[-len(FENCE) :]
    at = (before + following).find(FENCE)
    return following if at < 0 else following[: at + len(FENCE) - len(before)] + b" "


class Revision:
    def __init__(self, request: bytes = b"") -> None:
        named = set(_NAMED.findall(outside(request)))
        self._named = named if len(named) <= _MOST_NAMED else set()
        self._renamed: dict[bytes, bytes] = {}

    def rejoin(self, index: TextIndex, at: int, written: bytes) -> Match | None:
        """Where the source goes on, if `written` began as a copy from `at` and has lately left it."""
        source = self.revise(index.excerpt(at, len(written) + LONGEST_MATCH))
        same = common_prefix(source, written)
        if same == len(written):
            return Match(same, source[same:])
        same = len(_LAST_WORD.sub(b"", written[:same]))
        change, source = written[same:], source[same:]
        old, new = _WORD.match(source), _WORD.match(change)
        if old and new and self._learn_renaming(old[0], new[0], source[old.end() :], change[new.end() :]):
            return self.rejoin(index, at, written)
        if len(change) > _LONGEST_CHANGE:
            return None
        if old and new and new.end() == len(change):  # one word may have taken the place of another
            return Match(0, source[old.end() :])
        for rest in (change[start:] for start in range(len(change))):
            if not rest.isalnum() and (found := source.find(rest, 0, _LONGEST_CHANGE)) >= 0:
                return Match(len(rest), source[found + len(rest) :])
        return None

    def doubts(self, text: bytes) -> set[int]:
        """The offsets of the words that the request names: a change is likeliest there."""
        return (
            {word.start() for word in _WORD.finditer(text) if word[0] in self._named}
            if self._named
            else set()
        )

    def revise(self, text: bytes) -> bytes:
        """What was renamed once is likely to be renamed again."""
        return _WORD.sub(lambda word: self._renamed.get(word[0], word[0]), text) if self._renamed else text

    def _learn_renaming(self, old: bytes, new: bytes, after_old: bytes, after_new: bytes) -> bool:
        """It is one if the copy goes on after the new word."""
        is_known = old in self._renamed or old in self._renamed.values()
        if is_known or old[:1].isdigit() or not (after_new and after_old.startswith(after_new[:_CONFIRMING])):
            return False
        self._renamed[old] = new
        return True


class _Copy(NamedTuple):
    """The output from token `start` on began as the text of `source` from `at` on."""

    source: TextIndex
    at: int
    start: int


class Copies:
    def __init__(self, tokenizer: Tokenizer, revision: Revision) -> None:
        self._detokenize, self._revision = tokenizer.detokenize, revision
        self._copy: _Copy | None = None
        self._lead: tuple[_Copy, int] | None = None  # what may prove a copy, and the bytes that it lacks

    def note(self, source: TextIndex, match: Match, output: Sequence[int]) -> None:
        """Even a short match counts, since one pass can carry it as far as the first change."""
        if match.length:
            self._lead = _Copy(source, match.at, len(output)), max(0, _COPYING_FROM - match.length)

    def rejoin(self, index: TextIndex, output: Sequence[int]) -> Match | None:
        """Where the source of the latest copy goes on. `index` ends with `output`."""
        if self._lead:
            (lead, lacking), self._lead = self._lead, None
            written = self._detokenize(output[lead.start :])
            if common_prefix(lead.source.excerpt(lead.at, lacking), written) == lacking:
                self._copy = lead
        if at := block_before(index):
            self._copy = _Copy(index, at, len(output))
        if not self._copy or len(output) - self._copy.start > _MEMORY:
            return None
        source, at, start = self._copy
        written = self._detokenize(output[start:])
        return None if FENCE in written else self._revision.rejoin(source, at, written)
