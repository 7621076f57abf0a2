"""Prompt lookup: a model that has begun to copy from the conversation usually goes on."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgeserve.engine.interfaces import Tokenizer
from edgeserve.engine.request import GenerationRequest
from edgeserve.speculation.copies import Copies, Revision, from_last, up_to_one
from edgeserve.speculation.drafter import Draft, Drafter, DraftToken
from edgeserve.speculation.quotations import latest_message
from edgeserve.speculation.text_index import LONGEST_MATCH, Match, TextIndex

_ESCAPES = ((b"\\", b"\\\\"), (b'"', b'\\"'), (b"\n", b"\\n"), (b"\t", b"\\t"), (b"\r", b"\\r"))
# Text whose first special character is an escape or a closing quote is itself within a JSON string.
_ALREADY_JSON = re.compile(rb'[^"\\\n]*(\\["\\nt]|"[,}\]])')
# Words recur in prose without being copied, so a match that is only a phrase counts for half.
_PHRASE = re.compile(rb"[A-Za-z ,.'-]{1,63}")
_BEST_RATE = 0.985
_RATE_IN_DOUBT = 0.6  # for a word that the request may be about
# In bytes matched:
_HALF_RATE_AT = 12
_REJOINED_BONUS = 24  # for a match just after a change to a copy


class _Grounds(NamedTuple):
    """Why an excerpt may come next."""

    matched: int  # bytes
    in_string: bool
    is_phrase: bool
    after_a_change: bool

    def length_after(self, offset: int) -> int:
        """What the match counts for once `offset` more bytes have proved right."""
        return min(self.matched + offset, LONGEST_MATCH) // (2 if self.is_phrase else 1)


class LookupDrafter(Drafter):
    name = "lookup"

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._plain = TextIndex(tokenizer.pieces.__getitem__)
        # An edit tool copies a file into a JSON string, where its quotes and newlines are escaped.
        self._escaped = TextIndex(lambda token: _escape(tokenizer.pieces[token]))
        self._probes = np.array([tokenizer.encode_continuation(text)[0] for text in "\\\n"])

    def begin(self, request: GenerationRequest) -> None:
        self._request, self._indexed = request, 0
        self._revision = Revision(latest_message(self._tokenizer, request.prompt))
        self._copies = Copies(self._tokenizer, self._revision)
        for index in self._plain, self._escaped:
            index.replace(0, request.prompt)

    def on_rollback(self, length: int) -> None:
        if length < self._indexed:
            self._indexed, self._copies = length, Copies(self._tokenizer, self._revision)
            for index in self._plain, self._escaped:
                index.replace(len(self._request.prompt) + length, [])

    def propose(self, draft: Draft) -> Sequence[DraftToken]:
        if self._indexed < len(draft.output):
            for index in self._plain, self._escaped:
                index.replace(len(self._request.prompt) + self._indexed, draft.output[self._indexed :])
            self._indexed = len(draft.output)
        tail = from_last((self._plain.tail() + self._tokenizer.detokenize(draft.tokens))[-LONGEST_MATCH:])
        in_string = draft.matcher is not None and draft.matcher.allows(self._probes).tolist() == [True, False]
        index, match = self._find_in_string(tail) if in_string else (self._plain, self._plain.find(tail))
        rejoined = None if draft.proposed else self._copies.rejoin(index, draft.output)
        if rejoined and rejoined.length + _REJOINED_BONUS > match.length:
            match, matched = rejoined, rejoined.length + _REJOINED_BONUS
        else:
            matched = match.length
            if not draft.proposed:
                self._copies.note(index, match, draft.output)
        if not match.following:
            return ()
        is_phrase = not in_string and bool(_PHRASE.fullmatch(tail[-matched:]))
        following = up_to_one(tail, self._revision.revise(match.following))
        return list(self._tokenize(following, _Grounds(matched, in_string, is_phrase, not match.length)))

    def _tokenize(self, text: bytes, grounds: _Grounds) -> Iterator[DraftToken]:
        doubts, offset = self._revision.doubts(text), 0
        # The last token is left out: the excerpt may end in the middle of it.
        for token in self._tokenizer.encode_continuation(text.decode(errors="ignore"))[:-1]:
            if token in self._request.end_tokens:
                return
            piece, length = self._tokenizer.pieces[token], grounds.length_after(offset)
            rate = _prior(length)
            if rate > _RATE_IN_DOUBT and not doubts.isdisjoint(range(offset, offset + len(piece))):
                yield DraftToken(token, self.name, "in doubt", _RATE_IN_DOUBT)
            else:
                # Going on with a word is likelier than going on after it, and punctuation is a case apart.
                strength = "replaced" if grounds.after_a_change and not offset else length.bit_length()
                kind = grounds.in_string, strength, piece[:1].isalnum(), piece[:1] == b" "
                yield DraftToken(token, self.name, kind, rate)
            offset += len(piece)

    def _find_in_string(self, tail: bytes) -> tuple[TextIndex, Match]:
        plain, escaped = self._plain.find(tail), self._escaped.find(tail)
        is_plain = plain.length == escaped.length and _ALREADY_JSON.match(plain.following)
        return (self._plain, plain) if is_plain or plain.length > escaped.length else (self._escaped, escaped)


def _prior(matched: int) -> float:
    return _BEST_RATE * (1 - 1 / (1 + (matched / _HALF_RATE_AT) ** 2))


def _escape(text: bytes) -> bytes:
    for plain, escaped in _ESCAPES:
        text = text.replace(plain, escaped)
    return text
