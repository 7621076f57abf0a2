"""A copy with changes: where it rejoins its source, and which words it renames."""

import re

from edgeserve.decode import fences
from edgeserve.decode.text_index import LONGEST_MATCH, Match, TextIndex
from edgeserve.decode.tokens import common_prefix

_LONGEST_CHANGE = 48  # bytes
_CONFIRMING = 4  # bytes after a new word
_WORD = re.compile(rb"\w+")
_LAST_WORD = re.compile(rb"\w*\Z")
_NAMED = re.compile(rb"""(?<=[`'"])\w+(?=[`'"(])|\b\w*[\d_]\w*""")  # quoted, or no word of prose
_MOST_NAMED = 8  # a message that names more is material, and no request


class Revision:
    def __init__(self, request: bytes = b"") -> None:
        named = set(_NAMED.findall(fences.outside(request)))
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
