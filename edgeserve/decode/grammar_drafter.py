"""Guesses from the grammar: walk it a byte at a time, then tokenize the text."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from edgeserve.decode.draft import Draft, Drafter, Guess
from edgeserve.decode.guide import Guide, Move, Place
from edgeserve.decode.protocols import Matcher
from edgeserve.decode.task import Task
from edgeserve.runtime import Vocabulary

_LONGEST_WALK = 160


class GrammarDrafter(Drafter):
    name = "grammar"

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._guide = Guide(vocabulary)

    def begin(self, task: Task) -> None:
        self._guide.begin(task)
        self._end_tokens = task.end_tokens
        self._followed, self._place = 0, Place()
        self._last_walk: dict[Place, Move] = {}  # a draft that is right so far walks the same way again

    def on_rollback(self, length: int) -> None:
        if length < self._followed:
            self._followed, self._place, self._last_walk = 0, Place(), {}

    def guess(self, draft: Draft) -> Sequence[Guess]:
        if draft.matcher is None:
            return ()
        spell = self._vocabulary.spell
        if self._followed < len(draft.output):
            self._place = self._guide.follow(self._place, spell(draft.output[self._followed :]))
            self._followed = len(draft.output)
        place = self._guide.after(self._place, spell(draft.tokens))
        if place not in self._last_walk:
            if not self._guide.may_lead_on(place, draft.matcher):
                return ()
            self._last_walk = dict(self._walk(place, draft.matcher.clone()))
        moves = [move for start, move in self._last_walk.items() if start.offset >= place.offset]
        return list(self._tokenize(moves))

    def _walk(self, place: Place, matcher: Matcher) -> Iterator[tuple[Place, Move]]:
        for _ in range(_LONGEST_WALK):
            move = self._guide.choose(place, matcher)
            if move is None or move.token in self._end_tokens:
                return
            yield place, move
            matcher.accept(move.token)
            place = self._guide.after(place, self._vocabulary.pieces[move.token])

    def _tokenize(self, moves: Sequence[Move]) -> Iterator[Guess]:
        """A grammar fixes bytes and not tokens, so even a forced run is only a guess."""
        pieces = self._vocabulary.pieces
        text = self._vocabulary.spell([move.token for move in moves])
        starts = np.cumsum([0, *(len(pieces[move.token]) for move in moves)]).tolist()
        choices = {start: move for start, move in zip(starts, moves, strict=False) if move.kind is not None}
        offset = 0
        for token in self._vocabulary.encode_continuation(text.decode(errors="ignore")):
            if not text.startswith(pieces[token], offset):
                return
            end = offset + len(pieces[token])
            made = {choices[at].kind: choices[at] for at in range(offset, end) if at in choices}
            # The model's own last token may run on into text that we do not know.
            edge = pieces[token][-2:] if end == len(text) else None
            odds = math.prod(move.odds for move in made.values()) * (0.8 if edge else 0.97)
            source = "lookup" if any(move.is_quoted for move in made.values()) else self.name
            yield Guess(token, source, (edge, *made), odds)
            offset = end
