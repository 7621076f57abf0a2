"""The tokens of one turn, turned into events. An event waits until no check can take it back."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from edgeserve.chat.answer_text import AnswerText
from edgeserve.chat.check import Objection, ValueCheck
from edgeserve.chat.lenient import LenientReader, WrittenCall
from edgeserve.chat.outbox import Outbox
from edgeserve.chat.parser import Bookmark, Kind, Piece, TurnParser
from edgeserve.chat.planner import Job, Planner
from edgeserve.chat.repair import repair_answer, repair_call
from edgeserve.chat.sieve import Sieve
from edgeserve.conversation import Message
from edgeserve.events import Arguments, Event, FinishReason, Logprob, Reasoning, Recovery, Text, Token


class Written(NamedTuple):
    token: int
    logprob: Logprob | None = None
    source: str | None = None  # as in a `Token` event


@dataclass(frozen=True)
class Anchor:
    """The start of the latest call, or of the answer: a rewrite goes back to here."""

    tokens: int
    bookmark: Bookmark


class Transcript:
    def __init__(self, planner: Planner, job: Job) -> None:
        self._vocabulary, self._job = planner.vocabulary, job
        self.parser = TurnParser(job.shape, job.markers, job.plan)
        self.reader = LenientReader(job.shape, job.plan.keys_of)
        self.outbox = Outbox(job.sent, job.conversation.stream)
        self.check: ValueCheck | None = None  # of the open call, or of structured output
        self.written: list[Written] = []
        self.anchor = Anchor(0, self.parser.bookmark)
        self.repairs: list[Recovery] = []
        self.reasoning_tokens = 0
        self.ended = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # A stop string inside JSON would cut it, and the answer would pass for finished.
        self._answer = AnswerText(() if job.plan.answer else job.conversation.stop)
        self._sieve = self._new_sieve() if job.recovers and job.plan.declared else None
        self._input: list[str] = []  # the parser's, by token
        self._length = 0
        self._shown = 0  # tokens that have had their event
        self._reasoning: list[str] = []
        self._text: list[str] = []

    @property
    def at_boundary(self) -> bool:
        """Whether the last token ended a character, and not in the middle of markup."""
        return not (self.parser.within_marker or self.unfinished)

    @property
    def unfinished(self) -> bytes:
        """The first bytes of a character that a token split."""
        return self._decoder.getstate()[0]

    @property
    def quotes_a_call(self) -> bool:
        """Whether the grammar has just taken markup in a code block for the start of the calls."""
        begins = self.parser.opens_calls and not self._job.shape.text.close
        return bool(begins and self._sieve and self._sieve.quotes(self.since(self.parser.offset)))

    @property
    def finish_reason(self) -> FinishReason:
        has_calls = any(call.name for call in self.outbox.sent.calls)
        return "length" if not self.ended else "tool_calls" if has_calls else "stop"

    @property
    def stopped_at(self) -> str | None:
        return self._answer.stopped_at

    @property
    def message(self) -> Message:
        """The reasoning and the text so far."""
        return Message("assistant", "".join(self._text), "".join(self._reasoning))

    def add(self, token: int, logprob: Logprob | None = None, source: str | None = None) -> list[Event]:
        """The events that may now be sent. After an `Objection`, roll back."""
        self.written.append(Written(token, logprob, source))
        self.reasoning_tokens += self.parser.in_reasoning
        if token in self._job.task.end_tokens:
            self._end()
        else:
            self._read(self._text_of(token), logprob)
        if self.parser.bookmark is not self.anchor.bookmark:
            self.anchor = Anchor(len(self.written), self.parser.bookmark)
        return self.take()

    def finish(self) -> list[Event]:
        """All that is left. If the turn was cut, that may be the first part of some JSON."""
        if not self.ended:
            self.check = None
            self._route(self.parser.cut_short())
            self._sift(self._sieve.release() if self._sieve else ())
        self._flush_text()
        self.outbox.finish(is_cut=not self.ended)
        return self.take(is_last=True)

    def since(self, offset: int, end: int | None = None) -> str:
        """What the model wrote from `offset` in the parser's input."""
        return self._job.markers.restore("".join(self._input)[offset:end])

    def since_anchor(self, end: int) -> bytes:
        return self.since(sum(map(len, self._input[: self.anchor.tokens])), end).encode()

    def rollback(self) -> None:
        """Go back to the anchor."""
        del self.written[self.anchor.tokens :], self._input[self.anchor.tokens :]
        text = "".join(self._input)
        self._length, self.check, self.ended = len(text), None, False
        self._decoder.reset()
        self._answer = AnswerText(()) if self._job.plan.answer else self._answer
        self.outbox.discard()
        self._route(self.parser.restart(self.anchor.bookmark, text))

    def read_rest_as_text(self) -> None:
        """For a turn that goes on without the grammar. Its calls are then found in its text."""
        self._sieve = self._sieve or self._new_sieve()
        self._route(self.parser.rest_as_text())

    def end_in_reasoning(self, end: Written) -> bool:
        """End the turn if its reasoning ends with calls."""
        self._route(self.parser.flush())
        items = list(self._sieve.sift(final=True)) if self._sieve else []
        has_calls = any(isinstance(item, WrittenCall) for item in items)
        self.written += [end] * has_calls
        self._sift(items)
        self.ended = has_calls
        return has_calls

    def cut_with(self, written: list[Written]) -> None:
        """The token limit came before it was clear what the open call should be."""
        self.written += written
        self.check = None
        self.outbox.discard()

    def end_with(self, written: list[Written], calls: Iterable[WrittenCall]) -> None:
        """In place of the open call, `calls` end the turn. Structured output is a call without a name."""
        self.written += written
        self.check = None
        self.outbox.discard()
        self._sift(calls)
        self.ended = True

    def answer_with_reasoning(self) -> None:
        """Give the reasoning as the answer too, as text is given."""
        text, sieve = "".join(self._reasoning).strip(), self._new_sieve()
        items = [*sieve.add(Piece(Kind.TEXT, text, 0, 0)), *sieve.sift(final=True)]
        self.ended = False
        self._sift(item for item in items if isinstance(item, Piece))
        self.ended = True

    def _new_sieve(self) -> Sieve:
        return Sieve(self.reader, self._job.markers, self._job.plan, self._job.shape.calls.trigger)

    def _text_of(self, token: int) -> str:
        if symbol := self._job.markers.symbols.get(token):
            return self._decoder.decode(b"", final=True) + symbol
        return self._decoder.decode(self._vocabulary.pieces[token])

    def _read(self, text: str, logprob: Logprob | None = None) -> None:
        if logprob:
            self._answer.note_token(self._length, self._length + len(text), logprob)
        self._input.append(text)
        self._length += len(text)
        self._route(self.parser.feed(text))

    def _end(self) -> None:
        self._read(self._decoder.decode(b"", final=True))
        self._route(self.parser.finish())
        if self.check:
            self._close()
        self._sift(self._sieve.sift(final=True) if self._sieve else ())
        self.ended = True

    def _route(self, pieces: list[Piece]) -> None:
        plan = self._job.plan
        for piece in pieces:
            if self.ended:
                return
            match piece.kind:
                case Kind.TEXT if plan.answer:
                    self._add_to_answer(piece)
                case Kind.REASONING | Kind.TEXT:
                    self._sift(self._sieve.add(piece) if self._sieve else [piece])
                case Kind.REASONING_END if self._sieve:  # so its calls were only considered
                    self._sift(self._sieve.release())
                    self._sieve = self._new_sieve()
                case Kind.CALL:
                    self._sift(self._sieve.sift(final=True) if self._sieve else ())
                    self._flush_text()
                    self.outbox.open(piece.text)
                    schema = None if piece.text in plan.loose else plan.tools.get(piece.text)
                    self.check = ValueCheck(schema, f"the call to {piece.text!r}")
                case Kind.ARGUMENTS:
                    self._add_json(piece, [Arguments(piece.text)])
                case Kind.RAW_STRING if self.check and self._job.recovers:
                    if self.reader.swallows_member(piece.text, self.outbox.name or ""):
                        raise Objection(
                            f"{self.check.subject}: a string is not closed", (), piece.start, piece.end
                        )
                case Kind.CALL_END:
                    self._close()

    def _sift(self, items: Iterable[Piece | WrittenCall | None]) -> None:
        for item in items:
            if self.ended:
                return
            if item is None:
                self.repairs.append(Recovery("markup", "stray markup was dropped"))
            elif isinstance(item, WrittenCall):
                self._add_written(item)
            elif item.kind is Kind.REASONING:
                self._reasoning.append(item.text)
                self.outbox.say(Reasoning(item.text))
            else:
                self._say(self._answer.add(item))
                self.ended = self.stopped_at is not None

    def _say(self, texts: Iterable[Text]) -> None:
        for text in texts:
            self._text.append(text.text)
            self.outbox.say(text)

    def _flush_text(self) -> None:
        self._say(self._answer.flush())

    def _add_to_answer(self, piece: Piece) -> None:
        if self.check is None:
            self.check = ValueCheck(self._job.plan.answer, "the answer")
            self.outbox.open("")
        self._add_json(piece, self._answer.add(piece))
        # Once it is whole, all that the model could add is the end of its turn.
        if self.check.is_whole:
            self._close()

    def _add_json(self, piece: Piece, fragments: Iterable[Arguments | Text]) -> None:
        assert self.check
        self.check.add(piece)
        for fragment in fragments:
            self.outbox.add(fragment)
        self.outbox.stream(self.check.settled)

    def _add_written(self, written: WrittenCall) -> None:
        self._flush_text()
        if written.name or not self._job.plan.answer:
            call, repairs = repair_call(written, self._job.plan)
        else:
            call, repairs = repair_answer(written.arguments, written.fault, self._job.plan.answer)
        self.repairs += repairs or [
            Recovery("markup", f"the markup of {call.name or 'the answer'} was mended")
        ]
        self.outbox.open(call.name)
        self.outbox.add(Arguments(call.arguments) if call.name else Text(call.arguments))
        self._close()

    def _close(self) -> None:
        if self.check:
            self.check.close()
        self.check = None
        is_answer = self.outbox.close()
        if self.outbox.is_looping:
            self.repairs.append(Recovery("call_loop", "a call that was repeated over and over is given once"))
        self.ended = is_answer or self.outbox.is_looping or not self._job.plan.parallel

    def take(self, is_last: bool = False) -> list[Event]:
        events = list(_joined(self.outbox.take()))
        if self._job.conversation.shows_tokens and (events or is_last):
            spell = self._vocabulary.spell
            events += (Token(spell([each.token]), each.source) for each in self.written[self._shown :])
            self._shown = len(self.written)
        return events


def _joined(events: Iterable[Event]) -> Iterator[Event]:
    """With each run of text or of arguments as one event."""
    for kind, group in groupby(events, type):
        run: list[Any] = list(group)  # all of that kind
        if kind is Arguments:
            yield Arguments("".join(event.text for event in run))
        elif kind is Text:
            logprobs = (logprob for event in run for logprob in event.logprobs)
            yield Text("".join(event.text for event in run), tuple(logprobs))
        else:
            yield from run
