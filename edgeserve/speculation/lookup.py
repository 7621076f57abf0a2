"""Follows a copy into a JSON string. Escapes change its tokens, so this matches bytes."""

import json
import re
from collections.abc import Iterator, Sequence

from edgeserve.engine.interfaces import Tokenizer
from edgeserve.engine.request import GenerationRequest
from edgeserve.speculation.drafter import Draft, Drafter, DraftToken

_SEARCHED = 2**16  # tokens at the end of the prompt
_TAIL = 64  # tokens
_LENGTHS = (4, 8, 16, 32, 64)  # of a match, in bytes
_BEST_RATE = 0.985
_HALF_RATE_AT = 12  # bytes matched
_ESCAPES = {
    character.encode(): json.dumps(character)[1:-1].encode() for character in ("\\", '"', "\n", "\t", "\r")
}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_SPECIAL = re.compile(b"|".join(map(re.escape, _ESCAPES)))
_ESCAPE = re.compile(b"|".join(map(re.escape, _UNESCAPES)) + rb"|\\\Z")


class LookupDrafter(Drafter):
    name = "lookup"

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # A string is where a backslash may come and a newline may not.
        self.probes = [tokenizer.encode_continuation(text)[0] for text in "\\\n"]

    def begin(self, request: GenerationRequest) -> None:
        self._request = request
        self._text = bytearray()  # spelled out when a string begins
        self._spelled = 0  # output tokens

    def on_rollback(self, length: int) -> None:
        if length < self._spelled:
            self._text, self._spelled = bytearray(), 0

    def propose(self, draft: Draft) -> Sequence[DraftToken]:
        written = self._tokenizer.detokenize([*draft.output[-_TAIL:], *draft.tokens])
        begun = b"\\" * ((len(written) - len(written.rstrip(b"\\"))) % 2)  # a token may end within an escape
        if not (begun or draft.legal(self.probes) == self.probes[:1]):
            return ()
        if not self._text:
            self._text += self._tokenizer.detokenize(self._request.prompt[-_SEARCHED:])
        self._text += self._tokenizer.detokenize(draft.output[self._spelled :])
        self._spelled = len(draft.output)

        tail = _ESCAPE.sub(lambda found: _UNESCAPES.get(found[0], b""), written)
        matched, at = self._longest_match(tail)
        following = _SPECIAL.sub(lambda found: _ESCAPES[found[0]], self._text[at : at + 12 + 2 * matched])
        if not (matched and following.startswith(begun)):
            return ()
        is_escaped = not written.endswith(tail[-matched:] + begun)  # or the source may itself be JSON
        return list(self._tokenize(following[len(begun) :], matched, is_escaped))

    def _longest_match(self, tail: bytes) -> tuple[int, int]:
        """Its length and its end. A longer one lies no later, so all the searches scan the text once."""
        matched, end = 0, len(self._text) - 1
        for length in _LENGTHS:
            if length > len(tail) or (start := self._text.rfind(tail[-length:], 0, end)) < 0:
                break
            matched, end = length, start + length
        return matched, end

    def _tokenize(self, text: bytes, matched: int, is_escaped: bool) -> Iterator[DraftToken]:
        # The last token is left out: the excerpt may end in the middle of it.
        for token in self._tokenizer.encode_continuation(text.decode(errors="ignore"))[:-1]:
            if token in self._request.end_tokens:
                return
            piece, length = self._tokenizer.pieces[token], min(matched, 2 * _LENGTHS[-1])
            prior = _BEST_RATE * length**2 / (length**2 + _HALF_RATE_AT**2)
            yield DraftToken(token, self.name, (length.bit_length(), is_escaped, b"\\" in piece), prior)
            matched, is_escaped = matched + len(piece), is_escaped or b"\\" in piece
