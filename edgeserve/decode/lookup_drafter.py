"""Guesses from the conversation itself: a model that has begun to copy usually goes on."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgeserve.decode import fences
from edgeserve.decode.draft import Draft, Drafter, Guess
from edgeserve.decode.quotations import latest_message
from edgeserve.decode.revision import Revision
from edgeserve.decode.task import Task
from edgeserve.decode.text_index import LONGEST_MATCH, Match, TextIndex
from edgeserve.runtime import Vocabulary

_ESCAPES = ((b"\\", b"\\\\"), (b'"', b'\\"'), (b"\n", b"\\n"), (b"\t", b"\\t"), (b"\r", b"\\r"))
# Text whose first special character is an escape or a closing quote is itself within a JSON string.
_ALREADY_JSON = re.compile(rb'[^"\\\n]*(\\["\\nt]|"[,}\]])')
_BEST_ODDS = 0.985
_ODDS_IN_DOUBT = 0.6  # for a word that the request may be about
# In bytes matched:
_EVEN_ODDS_AT = 12
_COPYING_FROM = 16
_REJOINED_BONUS = 24  # for a match just after a change to a copy
_COPY_MEMORY = 64  # tokens


class _Copy(NamedTuple):
    """The output from token `start` on began as the text of `source` from `at` on."""

    source: TextIndex
    at: int
    start: int


class LookupDrafter(Drafter):
    name = "lookup"

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._plain = TextIndex(vocabulary.pieces.__getitem__)
        # An edit tool copies a file into a JSON string, where its quotes and newlines are escaped.
        self._escaped = TextIndex(lambda token: _escape(vocabulary.pieces[token]))
        self._probes = np.array([vocabulary.encode_continuation(text)[0] for text in "\\\n"])

    def begin(self, task: Task) -> None:
        self._task, self._indexed = task, 0
        self._copy: _Copy | None = None
        self._revision = Revision(latest_message(self._vocabulary, task.prompt))
        for index in self._plain, self._escaped:
            index.replace(0, task.prompt)

    def guess(self, draft: Draft) -> Sequence[Guess]:
        if self._indexed < len(draft.output):
            for index in self._plain, self._escaped:
                index.replace(len(self._task.prompt) + self._indexed, draft.output[self._indexed :])
            self._indexed = len(draft.output)
        tail = fences.from_last((self._plain.tail() + self._vocabulary.spell(draft.tokens))[-LONGEST_MATCH:])
        in_string = draft.matcher is not None and draft.matcher.allows(self._probes).tolist() == [True, False]
        index, match = self._find_in_string(tail) if in_string else (self._plain, self._plain.find(tail))
        if not draft.guesses and (at := fences.block_before(index)):
            self._copy = _Copy(index, at, len(draft.output))
        rejoined = None if draft.guesses else self._rejoin(draft.output)
        if rejoined and rejoined.length + _REJOINED_BONUS > match.length:
            match, matched = rejoined, min(rejoined.length + _REJOINED_BONUS, LONGEST_MATCH)
        elif (matched := match.length) >= _COPYING_FROM and not draft.guesses:
            self._copy = _Copy(index, match.at, len(draft.output))

        following = fences.up_to_one(tail, self._revision.revise(match.following))
        return list(self._tokenize(following, matched, in_string, after_a_change=not match.length))

    def _tokenize(self, text: bytes, matched: int, in_string: bool, after_a_change: bool) -> Iterator[Guess]:
        doubts, offset = self._revision.doubts(text), 0
        # The last token is left out: the excerpt may end in the middle of it.
        for token in self._vocabulary.encode_continuation(text.decode(errors="ignore"))[:-1]:
            if token in self._task.end_tokens:
                return
            piece, length = self._vocabulary.pieces[token], min(matched + offset, LONGEST_MATCH)
            odds = _prior(length)
            if odds > _ODDS_IN_DOUBT and not doubts.isdisjoint(range(offset, offset + len(piece))):
                yield Guess(token, self.name, "in doubt", _ODDS_IN_DOUBT)
            else:
                # Going on with a word is likelier than going on after it, and punctuation is a case apart.
                strength = "replaced" if after_a_change and not offset else length.bit_length()
                yield Guess(
                    token, self.name, (in_string, strength, piece[:1].isalnum(), piece[:1] == b" "), odds
                )
            offset += len(piece)

    def _find_in_string(self, tail: bytes) -> tuple[TextIndex, Match]:
        plain, escaped = self._plain.find(tail), self._escaped.find(tail)
        is_plain = plain.length == escaped.length and _ALREADY_JSON.match(plain.following)
        return (self._plain, plain) if is_plain or plain.length > escaped.length else (self._escaped, escaped)

    def _rejoin(self, output: Sequence[int]) -> Match | None:
        if not self._copy or len(output) - self._copy.start > _COPY_MEMORY:
            return None
        source, at, start = self._copy
        written = self._vocabulary.spell(output[start:])
        return None if fences.FENCE in written else self._revision.rejoin(source, at, written)


def _prior(matched: int) -> float:
    return _BEST_ODDS * (1 - 1 / (1 + (matched / _EVEN_ODDS_AT) ** 2))


def _escape(text: bytes) -> bytes:
    for plain, escaped in _ESCAPES:
        text = text.replace(plain, escaped)
    return text
