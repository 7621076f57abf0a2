"""Steers a model with no clear intent past a validation failure, by forbidding what it wrote."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from edgeserve.chat.transcript import Transcript, Written
from edgeserve.chat.validation import ValidationFailure
from edgeserve.engine.interfaces import Matcher, TokenIds
from edgeserve.errors import EdgeserveError, InvalidOutputError, RequestError
from edgeserve.json_values import Path

_SPACING = re.compile(rb'(?<=[{\[,:"\]}])\s+')
_MAX_TRIES = 64
_MIN_TRIES = 6  # however long the value
_EXACT_TRIES = 3  # at one place, before we look earlier in its value
_MAX_DISCARDED = 2048  # tokens
_MAX_DEAD_ENDS = 512
_BARE_ENDING = re.compile(rb"(\w)(?:\.0+)?\s*([\]}]*)\Z")
_RESPELLINGS = (b" ", b"\n", b".0")
_DELIMITERS = (b",", b"]", b"}", b"<", b"[")  # JSON's, a closing tag's and an end token's
_GOLDEN = 0.618  # its multiples spread evenly over a span


class Avoiding:
    """A matcher whose output starts with none of the `failures`.

    They are squeezed bytes, since banning token paths would leave a model free to make the same
    mistake in other tokens or with other spacing.
    """

    def __init__(
        self, matcher: Matcher, pieces: Sequence[bytes], failures: Iterable[bytes], last: bytes = b""
    ) -> None:
        self._matcher = matcher
        self._pieces = pieces
        self._ahead = tuple(failures)  # what is left of each failure that is still possible
        self._last = last  # of the squeezed output

    def allows(self, tokens: TokenIds) -> NDArray[np.bool_]:
        allowed = self._matcher.allows(tokens)
        if self._ahead:
            for index in np.flatnonzero(allowed):
                allowed[index] = not squeeze(self._pieces[tokens[index]], self._last).startswith(self._ahead)
        return allowed

    def accept(self, token: int) -> None:
        self._matcher.accept(token)
        piece = squeeze(self._pieces[token], self._last)
        self._ahead = tuple(rest[len(piece) :] for rest in self._ahead if rest.startswith(piece))
        self._last = piece[-1:] or self._last

    def clone(self) -> Avoiding:
        return Avoiding(self._matcher.clone(), self._pieces, self._ahead, self._last)


def squeeze(text: bytes, after: bytes = b"") -> bytes:
    """`text` without the whitespace that follows JSON's punctuation."""
    return _SPACING.sub(b"", after + text)[len(after) :]


class Steering:
    """For one call. Its methods return the tokens to keep, of those since the transcript's anchor."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = pieces
        self._failures: list[bytes] = []  # beginnings that are ruled out
        self._tries: Counter[Path] = Counter()
        self._dead_ends = self._discarded = 0
        self._cause = ""
        #: What to return to if ruling out half a value, on a hunch, leaves nothing.
        self._before_hunch: tuple[list[bytes], list[Written]] | None = None

    def avoid(self, matcher: Matcher | None) -> Matcher | None:
        return matcher and Avoiding(matcher, self._pieces, self._failures)

    def after_failure(self, failure: ValidationFailure, transcript: Transcript) -> list[Written]:
        written = transcript.written[transcript.anchor.tokens :]
        self._cause = str(failure)
        self._tries[failure.path] += 1
        total = self._tries.total()
        if total >= _MAX_TRIES or (total >= _MIN_TRIES and self._discarded > _MAX_DISCARDED):
            raise self._give_up()
        failed = transcript.since_anchor(failure.end)
        endings: Sequence[bytes] = (b"",)
        if bare := _BARE_ENDING.search(failed, max(0, len(failed) - 256)):
            # Forbidding `1` would forbid `10`, and forbidding `1}` would leave `1.0}` and `1 }`.
            failed, endings = failed[: bare.end(1)], (*([bare[2]] if bare[2] else _DELIMITERS), *_RESPELLINGS)
        kept = self._forbid(failed, written, endings)
        if kept is None:
            raise self._give_up()
        self._discarded += len(written) - len(kept)

        # A model forbidden only its exact value changes the end of it, and the fault may lie earlier.
        tries = self._tries[failure.path]
        if tries > _EXACT_TRIES:
            sound = list(self._failures)
            inside = failure.start + 1 + int((failure.end - failure.start - 1) * (tries * _GOLDEN % 1))
            if (fewer := self._forbid(transcript.since_anchor(inside), written)) is not None:
                self._before_hunch = sound, kept
                return fewer
            self._failures = sound
        return kept

    def after_dead_end(self, transcript: Transcript) -> list[Written]:
        self._dead_ends += 1
        if self._dead_ends > _MAX_DEAD_ENDS or not (self._tries or transcript.validation):
            raise self._give_up()
        written = transcript.written[transcript.anchor.tokens :]
        if (
            kept := self._forbid(b"".join(self._pieces[each.token] for each in written), written)
        ) is not None:
            return kept
        if self._before_hunch is None:
            raise self._give_up()
        (self._failures, kept), self._before_hunch = self._before_hunch, None
        return kept

    def _forbid(
        self, text: bytes, written: list[Written], endings: Sequence[bytes] = (b"",)
    ) -> list[Written] | None:
        """The tokens before the one that completes the failure, or None if it has no text."""
        failures = [squeeze(text) + ending for ending in endings]
        self._failures += failures
        shortest = min(map(len, failures))
        keep, length, last = 0, 0, b""
        for each in written[:-1]:
            piece = squeeze(self._pieces[each.token], last)
            length, last = length + len(piece), piece[-1:] or last
            if length >= shortest:
                break
            keep += 1
        return written[:keep] if shortest else None

    def _give_up(self) -> EdgeserveError:
        if not self._tries:
            return RequestError(
                "The grammar asks for text that this model has no tokens for. Change it.", "grammar"
            )
        return InvalidOutputError(
            f"The model wrote nothing valid (tries: {self._tries.total()}). The last fault was in "
            f"{self._cause}. Describe the rule in the prompt, loosen the schema, or use a stronger model."
        )
