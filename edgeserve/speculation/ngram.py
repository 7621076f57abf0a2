"""Drafts by counting what followed like contexts, in the conversation and in the model's earlier output.

Each earlier occurrence of the last token votes for the token after it. A vote's weight is log-linear in how
well the contexts agree and how near it lies. The coefficients maximize the likelihood of recorded agent
turns. They see token ids alone, and the policy corrects the resulting rates for each model.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edgeserve.engine.interfaces import TokenIds, Tokenizer
from edgeserve.engine.kv_cache import common_prefix
from edgeserve.engine.request import GenerationRequest
from edgeserve.speculation.corpus import CONVERSATION, WINDOW, Corpus
from edgeserve.speculation.drafter import Draft, Drafter, DraftToken

_BACK = np.arange(WINDOW)
_BY_RUN = np.array([-2.8, *0.69 * np.log(_BACK[1:-1]), 2.9]) - 1.75  # by the unbroken run that agrees
_BY_AGREEMENT = (0.97 * 0.7**_BACK).astype(np.float32)  # for each token that agrees
# For each token that is among the latest, in any place. Its rarity is the logarithm of 1 / its frequency.
_BY_RARITY = np.array([-0.17, *[0.019] * WINDOW], np.float32)
_BY_RECURRENCE = 1.24  # if the one voted for is
_BY_DISTANCE = -0.11  # for its logarithm
_BY_CROWD = 0.56  # of the logarithm of the votes' number: the weight of a token that none of them names
# After a change, a copy usually goes on from about where it broke off.
_COPY = 4  # tokens
_BY_RESUMPTION = 1.7 - 0.21 * np.log1p(np.arange(16))  # by the tokens skipped
_LONGEST_CHANGE = 24
_ODDS_SCALE, _ODDS_POWER = 1.2, 1.15  # from a share of the votes to an acceptance rate
_PRIOR_WEIGHT = 40
_COPY_ODDS, _LONG_RUN, _LONGEST_COPY = 12, 8, 8
_CANDIDATES = 8
_LEAD_IN = 4  # tokens of the prompt that are remembered with an output
_LONGEST_WAIT = 2048  # tokens that may be indexed before the first is written


class _Copied(NamedTuple):
    """A token of the output that was expected to be a copy."""

    at: int
    token: int
    position: int  # in the corpus


class _Votes(NamedTuple):
    positions: TokenIds
    tokens: list[int]
    weights: list[float]
    runs: TokenIds  # how many tokens before each position agree without a break


class NgramDrafter(Drafter):
    name = "ngram"

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._corpus = Corpus()
        self._rarities = np.zeros(tokenizer.size + 2, np.float32)  # the last two are for padding
        self._lead_in: list[int] = []
        self._output: Sequence[int] = ()  # the latest, until it is remembered

    def remembered(self) -> list[int]:
        self._remember_output()
        return self._corpus.remembered.tokens

    def recall(self, tokens: list[int]) -> None:
        self._corpus.remember(tokens)

    def begin(self, request: GenerationRequest) -> None:
        self._request = request
        self._indexed: int | None = None  # output tokens, once the prompt is
        self._sources: list[_Copied] = []
        self._break: _Copied | None = None

    def on_rollback(self, length: int) -> None:
        self._indexed = self._indexed and min(self._indexed, length)
        self._sources, self._break = [], None

    def propose(self, draft: Draft) -> Sequence[DraftToken]:
        if not (self._follow(draft.output) and (votes := self._votes(draft))):
            return ()
        tally: dict[int, float] = defaultdict(float)
        for token, weight in zip(votes.tokens, votes.weights, strict=True):
            tally[token] += weight
        best = votes.weights.index(max(votes.weights))
        at, run = len(draft.output) + len(draft.proposed), int(votes.runs[best])
        if run >= _COPY:
            self._sources.append(_Copied(at, votes.tokens[best], int(votes.positions[best])))

        ranked = sorted(tally, key=tally.__getitem__, reverse=True)
        legal = draft.legal(ranked[:1]) or draft.legal(ranked[:_CANDIDATES])
        if not legal or (token := legal[0]) in self._request.end_tokens:
            return ()
        against = sum(votes.weights) - tally[token] + len(votes.weights) ** _BY_CROWD
        odds = _odds(tally[token] / against)
        kind = min(round(math.log2(odds)), 7), (run.bit_length() + 1) // 2 if token == ranked[0] else None
        first = DraftToken(token, "lookup", kind, odds / (1 + odds), _PRIOR_WEIGHT)
        is_copy = odds > _COPY_ODDS and run >= _LONG_RUN and token == votes.tokens[best]
        return [first, *self._copy(votes, best, at, draft.room - 1)] if is_copy else [first]

    def _votes(self, draft: Draft) -> _Votes | None:
        corpus, at = self._corpus, len(draft.output) + len(draft.proposed)
        # The oldest agrees with nothing, so that every run ends.
        tail = [-2] * WINDOW + corpus.conversation.tokens[-WINDOW:] + draft.tokens
        tail = [-2, *tail[1 - WINDOW :]]
        positions = corpus.occurrences(tail)
        found = len(positions)
        if self._break and at - self._break.at <= _LONGEST_CHANGE:
            positions = np.concatenate(
                [positions, corpus.run_from(self._break.position, len(_BY_RESUMPTION))]
            )
        if not len(positions):
            return None

        contexts, latest = corpus.contexts(positions), np.array(tail[::-1])
        agreement = contexts[:, 1:] == latest
        runs = agreement.argmin(axis=1)
        self._rarities[latest] = corpus.rarities(tail[::-1])
        rarities = self._rarities.take(contexts)
        self._rarities[latest] = 0
        ends = np.where(positions < CONVERSATION, corpus.remembered.end + 8, corpus.conversation.end + 8)
        scores = _BY_RUN[runs] + _BY_DISTANCE * np.log(ends - positions)
        scores += agreement @ _BY_AGREEMENT + rarities @ _BY_RARITY + _BY_RECURRENCE * np.sign(rarities[:, 0])
        scores[found:] += _BY_RESUMPTION[: len(scores) - found]
        return _Votes(positions, contexts[:, 0].tolist(), np.exp(scores).tolist(), runs)

    def _copy(self, votes: _Votes, best: int, at: int, room: int) -> Iterator[DraftToken]:
        """What follows the best vote while the others hardly part from it. That spares a count for each."""
        position = int(votes.positions[best])
        length = len(self._corpus.run_from(position, 1 + min(room, _LONGEST_COPY)))
        following = self._corpus.tokens.take(votes.positions[:, None] + np.arange(length), mode="clip")
        shares = np.array(votes.weights) @ np.logical_and.accumulate(following == following[best], axis=1)
        doubt = len(votes.weights) ** _BY_CROWD
        steps = zip(following[best, 1:].tolist(), pairwise(shares.tolist()), strict=True)
        for ahead, (token, (before, share)) in enumerate(steps, 1):
            if (
                odds := _odds(share / (before - share + doubt))
            ) < _COPY_ODDS or token in self._request.end_tokens:
                return
            self._sources.append(_Copied(at + ahead, token, position + ahead))
            yield DraftToken(
                token, "lookup", ("copy", min(round(math.log2(odds)), 7)), odds / (1 + odds), _PRIOR_WEIGHT
            )

    def _follow(self, output: Sequence[int]) -> bool:
        """Index what is new, unless that is much and would delay the first token."""
        prompt = self._request.prompt
        if self._indexed is None:
            known = self._corpus.conversation.tokens
            same = common_prefix(known, prompt)
            if not output and len(known) + len(prompt) - 2 * same > _LONGEST_WAIT:
                return False
            self._remember_output()
            self._corpus.replace(same, prompt[same:])
            self._lead_in, self._output, self._indexed = prompt[-_LEAD_IN:], output, 0
        if len(prompt) + len(output) != len(self._corpus.conversation.tokens) or self._indexed < len(output):
            self._corpus.replace(len(prompt) + self._indexed, output[self._indexed :])
            missed = (
                each for each in self._sources if each.at < len(output) and output[each.at] != each.token
            )
            self._indexed, self._break, self._sources = len(output), next(missed, self._break), []
        return True

    def _remember_output(self) -> None:
        if self._output:
            self._corpus.remember([*self._lead_in, *self._output])
        self._output = ()


def _odds(votes_for_to_against: float) -> float:
    return _ODDS_SCALE * math.pow(votes_for_to_against, _ODDS_POWER)
