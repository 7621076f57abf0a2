"""One attempt at the assistant's turn: decode under the grammar, and step in where that goes wrong.

A grammar that overrules a model which knows what it wants gives a valid call that was never meant. So at
such a point the model finishes its calls alone, and they are repaired or rejected. Only a model with no
clear intent is steered.
"""

import time
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeserve.chat.check import Objection
from edgeserve.chat.lenient import IncompleteError, MalformedError, WrittenCall, read_json
from edgeserve.chat.outbox import LOOP_CALLS, Sent
from edgeserve.chat.planner import Job, Planner
from edgeserve.chat.repair import Rejection
from edgeserve.chat.retry import Retries
from edgeserve.chat.transcript import Transcript, Written
from edgeserve.conversation import Message
from edgeserve.decode import DeadEndError, Override, Sample, Sequence, log_softmax
from edgeserve.dialects.shape import Block, spell
from edgeserve.events import Event, Finish, Logprob, Recovery, Usage

_LOWEST_LOGPROB = -9999.0  # JSON has no infinity
# A model that knows the format writes at least so many tokens itself for each that the grammar chooses.
_OWN_TOKENS_A_STEER = 2
# The probability of its best token. Random weights stay far below this, and prose well above.
_LEAST_CONFIDENCE = 0.1
_CONFIDENCE_TOKENS = 8
_SECOND_CHOICE = 0.01  # the least probability of a token that the model would write by itself
_LOOP_TOKENS, _LOOP_REPEATS = 512, 3
_LOOP_TOKENS_OF_DATA = 4096  # for repeats without words, which may be a table or test data


@dataclass(frozen=True)
class Rejected:
    """Ends an attempt in place of a `Finish`."""

    rejection: Rejection
    message: Message  # the reasoning and text before the call
    sent: Sent
    usage: Usage


class Turn:
    def __init__(self, planner: Planner, job: Job, sequence: Sequence) -> None:
        self._job, self._sequence, self._vocabulary = job, sequence, planner.vocabulary
        self._transcript = Transcript(planner, job)
        self._events: list[Event] = []
        self._anchor, self._anchor_position = self._transcript.anchor, sequence.position()
        self._retries = Retries(self._vocabulary.pieces)
        self._steered = self._nudged = 0  # tokens that the grammar chose: against the model, and harmlessly
        self._was_cut_off = False  # whether the reasoning was

    def run(self) -> Iterator[Event | Rejected]:
        transcript, started = self._transcript, time.perf_counter()
        try:
            while not (transcript.ended or self._sequence.is_finished):
                self._step()
                yield from self._take()
            self._rescue_empty_answer()
        except Rejection as rejection:
            yield from [*self._take(), *transcript.take()]
            yield Rejected(rejection, transcript.message, transcript.outbox.sent, self._usage(started))
        else:
            yield from [*self._take(), *transcript.finish()]
            yield Finish(transcript.finish_reason, self._usage(started), transcript.stopped_at)

    def _step(self) -> None:
        if self._must_close_reasoning():
            self._was_cut_off = True
            self._close_reasoning("budget")
            return
        try:
            for sample in self._sequence.step():
                if sample.override and self._follow_model(sample, sample.override):
                    return
                if not self._add(self._written(sample), sample) or self._is_over_budget():
                    return
        except DeadEndError:
            self._rewrite(self._retries.after_dead_end(self._transcript))

    def _add(self, written: Written, sample: Sample | None = None) -> bool:
        """Whether the forward pass that gave this token may go on."""
        transcript, sequence = self._transcript, self._sequence
        try:
            self._events += transcript.add(*written)
        except Objection as objection:
            before = sequence.position()
            if not (self._has_intent() and self._finish_alone([], [_confidence(sample)] if sample else [])):
                sequence.rollback(before)
                self._rewrite(self._retries.after_objection(objection, transcript))
            return False
        if transcript.anchor is not self._anchor:
            self._anchor, self._anchor_position = transcript.anchor, sequence.position()
            self._retries = Retries(self._vocabulary.pieces)
        if transcript.check:
            sequence.sampler.may_end()  # or `min_tokens` would force one call after another
        if transcript.quotes_a_call:
            self._drop_grammar()
            transcript.read_rest_as_text()
            return False
        return not transcript.ended

    def _append(self, written: Written) -> bool:
        self._sequence.append(written.token)
        return self._add(written)

    # Where the grammar overrides the model

    def _follow_model(self, sample: Sample, override: Override) -> bool:
        """False if the grammar's token stands, and the forward pass may go on."""
        job, transcript, sequence = self._job, self._transcript, self._sequence
        parser, wanted = (
            transcript.parser,
            self._written(replace(sample, token=override.wanted, drafter=None)),
        )
        if not job.recovers:
            return False
        if parser.in_reasoning:
            if override.wanted not in job.task.end_tokens or not transcript.at_boundary:
                return False
            sequence.rollback(override.before)
            self._end_in_reasoning(wanted)
            return True
        if job.is_retry and job.plan.must_call and not self._wants_a_call(override.wanted):
            transcript.end_with([], [])  # a call that is forced on it now would be a guess
            return True
        is_in_chosen_name = job.conversation.only_tool is not None and transcript.check is None
        if is_in_chosen_name or not self._has_intent():
            self._steered += 1
            return False
        if self._is_harmless(sample, override):
            self._nudged += 1
            return False

        sequence.rollback(override.before)
        if self._is_markup_in_text(override.wanted) and _confidence(sample) >= _LEAST_CONFIDENCE:
            self._drop_grammar()
            transcript.read_rest_as_text()
            self._append(wanted)
            return True
        steered = self._written(sample)  # before its logits are gone
        if not self._finish_alone([wanted], [_confidence(sample)]):
            sequence.rollback(override.before)
            self._steered += 1
            self._append(steered)
        return True

    def _has_intent(self) -> bool:
        own = len(self._transcript.written) - self._transcript.reasoning_tokens - self._steered - self._nudged
        knows_format = own >= _OWN_TOKENS_A_STEER * self._steered
        return self._job.recovers and (knows_format or self._job.is_retry)

    def _wants_a_call(self, wanted: int) -> bool:
        transcript = self._transcript
        text = transcript.since(transcript.parser.offset) + self._vocabulary.text(wanted)
        return transcript.parser.call_start is not None or transcript.reader.read(text, final=False).may_go_on

    def _is_harmless(self, sample: Sample, override: Override) -> bool:
        job, check = self._job, self._transcript.check
        if check is None:
            return False
        if job.is_retry and job.plan.answer and check.in_enum:
            return True
        # A required key only changes the order: if the model means its own key, it asks for it again later.
        if check.awaits_required_key and np.exp(log_softmax(sample.logits)[sample.token]) >= _SECOND_CHOICE:
            return True
        return self._vocabulary.pieces[override.wanted].isspace() and not check.in_string

    def _is_markup_in_text(self, wanted: int) -> bool:
        job, parser = self._job, self._transcript.parser
        if job.plan.is_forced or (job.plan.tools and parser.call_start is not None):
            return False
        ends_trigger = not job.plan.tools and job.plan.declared and b">" in self._vocabulary.pieces[wanted]
        return wanted in job.call_tokens | job.task.end_tokens or bool(
            ends_trigger and wanted not in self._vocabulary.control_tokens
        )

    def _drop_grammar(self) -> None:
        job, special = self._job, self._vocabulary.control_tokens.union(self._job.markers.symbols)
        self._sequence.drop_grammar(suppressed=special - job.call_tokens - job.task.end_tokens)

    def _finish_alone(self, free: list[Written], confidences: list[float]) -> bool:
        """Decode without the grammar, from `free` on, and end the turn with the calls that this gives.

        False if it shows no intent. The sequence must then be rolled back.
        """
        transcript, sequence = self._transcript, self._sequence
        is_answer = bool(self._job.plan.answer and transcript.check and transcript.parser.call_start is None)
        start = transcript.check.start if transcript.check and is_answer else transcript.parser.call_start
        if start is None and not self._job.plan.must_call:
            return False
        begun = transcript.since(transcript.parser.offset if start is None else start)
        self._drop_grammar()
        for written in free:
            sequence.append(written.token)
        while (calls := self._read_alone(begun, free, is_answer)) is None:
            is_random = len(confidences) >= _CONFIDENCE_TOKENS and np.mean(confidences) < _LEAST_CONFIDENCE
            if is_random or self._loops(len(free)):
                return False
            if sequence.is_finished:
                transcript.cut_with(free)
                return True
            for sample in sequence.step():
                free.append(self._written(sample))
                confidences += [_confidence(sample)] if len(confidences) < _CONFIDENCE_TOKENS else []
        is_noise = "\ufffd" in (transcript.unfinished + self._spell(free)).decode(errors="replace")[:-1]
        if is_noise or (confidences and np.mean(confidences) < _LEAST_CONFIDENCE):
            return False
        # Once it may end, a model that wants anything but a call has finished.
        may_end = transcript.outbox.sent.calls or (self._has_ended() and not self._job.plan.is_forced)
        if calls or (may_end and not self._has_begun_another(begun)):
            transcript.end_with(free, calls)
        return transcript.ended

    def _spell(self, written: list[Written]) -> bytes:
        return self._vocabulary.spell(
            each.token for each in written if each.token not in self._job.task.end_tokens
        )

    def _has_ended(self) -> bool:
        return not self._job.task.end_tokens.isdisjoint(self._sequence.output[-1:])

    def _has_begun_another(self, begun: str) -> bool:
        reading = self._transcript.reader.read(begun, final=True, after_call=True)
        return self._transcript.parser.in_call or bool(begun[reading.end :].strip("<\n "))

    def _read_alone(self, begun: str, free: list[Written], is_answer: bool) -> list[WrittenCall] | None:
        """None while more may come. Empty if the text is no call, or one whose mere markup is broken."""
        final = self._has_ended()
        text = begun + (self._transcript.unfinished + self._spell(free)).decode(errors="replace")
        has_arguments = self._transcript.check and self._transcript.check.has_begun
        if is_answer:
            try:
                return [WrittenCall("", read_json(text, final=final)[0])]
            except IncompleteError:
                return None
            except MalformedError as error:
                return [WrittenCall("", text, str(error))] if has_arguments else []
        reading = self._transcript.reader.read(
            text, final, after_call=bool(self._transcript.outbox.sent.calls)
        )
        calls = reading.calls
        is_enough = calls and (not self._job.plan.parallel or calls.count(calls[-1]) >= LOOP_CALLS)
        if reading.may_go_on and not is_enough:
            return None
        if len(calls) == 1 and calls[0].fault and calls[0].name in self._job.plan.tools and not has_arguments:
            return []
        return calls

    def _rewrite(self, kept: list[Written]) -> None:
        """Go back to the start of the call, and keep a model with no intent from its known faults."""
        self._sequence.rollback(self._anchor_position)
        self._sequence.matcher = self._retries.avoid(self._sequence.matcher)
        self._transcript.rollback()
        self._steered += 1
        for written in kept:
            self._sequence.append(written.token)
            self._events += self._transcript.add(*written)

    # Reasoning that does not end as it should

    def _is_over_budget(self) -> bool:
        transcript, budget = self._transcript, self._job.reasoning_budget
        is_over = budget is not None and transcript.reasoning_tokens >= budget
        return is_over and transcript.parser.in_reasoning and transcript.at_boundary

    def _must_close_reasoning(self) -> bool:
        transcript = self._transcript
        if self._is_over_budget():
            return True
        may_close = self._job.recovers and transcript.parser.in_reasoning and transcript.at_boundary
        if may_close and self._loops(transcript.reasoning_tokens):
            transcript.repairs.append(
                Recovery("reasoning_loop", "the reasoning repeated itself, and was closed")
            )
            return True
        return False

    def _loops(self, length: int) -> bool:
        """Whether the last `length` tokens end in a long exact repetition."""
        if length < _LOOP_TOKENS or self._sequence.sampler.settings.ignore_eos:
            return False
        tokens = self._sequence.output[-min(length, 2 * _LOOP_TOKENS_OF_DATA) :]
        if not (period := _period(tokens, _LOOP_TOKENS)):
            return False
        text = self._vocabulary.spell(tokens[-period:]).decode(errors="ignore")
        return not _is_data(text) or bool(_period(tokens, _LOOP_TOKENS_OF_DATA))

    def _end_in_reasoning(self, end: Written) -> None:
        transcript = self._transcript
        if transcript.end_in_reasoning(end):
            transcript.repairs.append(Recovery("open_reasoning", "a call was taken from unclosed reasoning"))
        else:
            transcript.repairs.append(Recovery("open_reasoning", "the reasoning was closed for the model"))
            self._close_reasoning("repair")

    def _close_reasoning(self, source: str) -> None:
        closer = self._vocabulary.encode_continuation(spell((self._job.shape.reasoning or Block()).close))
        for token in closer[: self._job.task.limit - len(self._sequence.output)]:
            self._append(Written(token, source=source))

    def _rescue_empty_answer(self) -> None:
        transcript, message = self._transcript, self._transcript.message
        is_empty = transcript.finish_reason == "stop" and not (
            message.content.strip() or transcript.stopped_at
        )
        may_rescue = self._job.recovers and not (self._was_cut_off or transcript.outbox.sent.calls)
        if is_empty and may_rescue and message.reasoning.strip():
            transcript.repairs.append(Recovery("empty_answer", "the reasoning was given as the answer too"))
            transcript.answer_with_reasoning()

    # Reporting

    def _take(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _written(self, sample: Sample) -> Written:
        """Log probabilities are the model's own, before the grammar and the sampling settings."""
        if (alternatives := self._job.conversation.top_logprobs) is None:
            return Written(sample.token, None, sample.drafter)
        pieces = self._vocabulary.pieces
        logprobs = np.maximum(log_softmax(sample.logits), _LOWEST_LOGPROB)
        best = np.argpartition(-logprobs, range(alternatives + 1))[:alternatives]
        top = tuple(Logprob(pieces[token], float(logprobs[token])) for token in best)
        logprob = Logprob(pieces[sample.token], float(logprobs[sample.token]), top)
        return Written(sample.token, logprob, sample.drafter)

    def _usage(self, started: float) -> Usage:
        transcript, tally = self._transcript, self._sequence.tally
        chosen = self._steered + self._nudged
        steered = [Recovery("grammar", f"the grammar chose {chosen} of the tokens")] if chosen else []
        return Usage(
            prompt_tokens=len(self._job.task.prompt),
            cached_tokens=tally.cached,
            output_tokens=len(transcript.written),
            reasoning_tokens=transcript.reasoning_tokens,
            prompt_seconds=tally.prompt_seconds,
            output_seconds=time.perf_counter() - started,
            passes=tally.passes,
            drafted=tally.drafted,
            kept=tally.kept,
            repairs=(*dict.fromkeys(transcript.repairs), *steered),
        )


def _confidence(sample: Sample) -> float:
    return float(np.exp(log_softmax(sample.logits).max()))


def _period(tokens: list[int], window: int) -> int:
    """The length of the stretch that `tokens` end by repeating, or 0. The repeats fill `window` tokens."""
    data = array("I", tokens)
    size, raw = data.itemsize, data.tobytes()
    earlier = raw.rfind(raw[-window * size :], 0, len(raw) - 1) if len(tokens) > window else -1
    period = len(tokens) - window - earlier // size
    span = _LOOP_REPEATS * period
    repeats = earlier >= 0 and span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]
    return period if repeats else 0


def _is_data(text: str) -> bool:
    """Rows of a table, items of a list, or one long word, and not sentences."""
    is_words = sum(map(str.isalpha, text)) * 3 > len(text) and not text.isalnum()
    return not is_words or bool({"|", "{", "[", '"', "\t"}.intersection(text) and len(text) < 100)
