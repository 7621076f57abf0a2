"""What the model means where the grammar overrides it.

A grammar that overrules a model which knows what it wants gives a valid call that was never meant. So at
such a point the model finishes its calls without the grammar, and they are repaired or rejected. Only a
model with no clear intent is steered.
"""

import re
from statistics import mean

import numpy as np

from edgeserve.chat.lenient import IncompleteError, MalformedError, WrittenCall, read_json
from edgeserve.chat.outbox import LOOP_CALLS
from edgeserve.chat.repetition import ends_in_loop
from edgeserve.chat.transcript import Transcript, TurnRequest, Written
from edgeserve.engine.sampler import log_softmax
from edgeserve.engine.sequence import Sample, Sequence

# A model that knows the format writes at least so many tokens itself for each that the grammar chooses.
_OWN_TOKENS_A_STEER = 2
# The mean probability of its best token. Random weights stay far below this, and prose well above.
_LEAST_CONFIDENCE, _CONFIDENCE_TOKENS = 0.1, 8
_SLIP_CONFIDENCE = 0.7
# Probabilities of one token: that the model is sure of, might have written by itself, or would never write.
_CONFIDENT, _SECOND_CHOICE, _RULED_OUT = 0.9, 0.01, 0.001
# A weak model copies a piece of the schema where an argument belongs.
_SCHEMA_ECHO = re.compile(
    r'\s*(?:\{\s*")?(?:type"\s*:\s*"(?:string|number|integer|boolean|array|object)"|(?:enum|required)"\s*:\s*\['
    r'|properties"\s*:\s*\{)'
)


class Intent:
    def __init__(self, request: TurnRequest, sequence: Sequence, transcript: Transcript) -> None:
        self._request, self._sequence, self._transcript = request, sequence, transcript
        # Tokens that the grammar chose: against the model, and where that changed nothing.
        self.steered = self.harmless = 0

    @property
    def may_be_clear(self) -> bool:
        """Whether the model has shown that it knows the format."""
        after_reasoning = len(self._transcript.written) - self._transcript.reasoning_tokens
        own = after_reasoning - self.steered - self.harmless
        return self._request.recovers and (
            own >= _OWN_TOKENS_A_STEER * self.steered or self._request.is_retry
        )

    def is_harmless(self, wanted: int) -> bool:
        """Whether the grammar's token keeps the meaning of a call or of structured output."""
        request, validation = self._request, self._transcript.validation
        if validation is None:
            return False
        if request.is_retry and request.constraints.output_schema and validation.in_enum:
            return True  # the model has been told the options
        return self._sequence.tokenizer.pieces[wanted].isspace() and not validation.in_string

    def hesitates(self, sample: Sample, wanted: int) -> bool:
        """Whether the model is unsure enough for the grammar to choose."""
        validation = self._transcript.validation
        forbidden, legal = np.exp(log_softmax(sample.logits)[[wanted, sample.token]])
        # A required key only changes the order: if the model means its own key, it asks for it again later.
        if validation and validation.awaits_required_key and legal >= _SECOND_CHOICE:
            return True
        if not self.steered or self._request.is_retry:  # it is writing this call of its own accord
            return False
        has_one_wish = forbidden >= 0.5 or (validation and validation.in_string and not validation.in_enum)
        return not (forbidden >= _CONFIDENT or (has_one_wish and legal < _RULED_OUT))

    def is_markup_in_text(self, sample: Sample, wanted: int) -> bool:
        """Whether the model, in free text, wants call markup or the end of its turn."""
        request, constraints, tokenizer = self._request, self._request.constraints, self._sequence.tokenizer
        if constraints.is_forced or (constraints.tools and self._transcript.parser.call_start is not None):
            return False
        is_plain_tag = b">" in tokenizer.pieces[wanted] and wanted not in tokenizer.control_tokens
        opens_forbidden_call = is_plain_tag and constraints.declared and not constraints.tools
        is_markup = wanted in request.call_tokens | request.end_tokens or bool(opens_forbidden_call)
        return is_markup and _confidence(sample) >= _LEAST_CONFIDENCE

    def wants_a_call(self, wanted: int) -> bool:
        transcript = self._transcript
        text = transcript.since(transcript.parser.offset) + self._sequence.tokenizer.text(wanted)
        return transcript.parser.call_start is not None or transcript.reader.read(text, final=False).may_go_on

    def drop_grammar(self) -> None:
        request = self._request
        special = self._sequence.tokenizer.control_tokens.union(request.special_tokens.symbols)
        self._sequence.drop_grammar(suppressed=special - request.call_tokens - request.end_tokens)

    def finish_alone(self, sample: Sample | None, wanted: int | None = None) -> bool:
        """Decode without the grammar, from the token `wanted` on, and end the turn with the calls it gives.

        False if that shows no intent. The sequence must then be rolled back.
        """
        transcript, sequence = self._transcript, self._sequence
        if (start := self._start()) is None:
            return False
        begun, free = transcript.since(start), [] if wanted is None else [Written(wanted)]
        confidences = [_confidence(sample)] if sample else []
        self.drop_grammar()
        if wanted is not None:
            sequence.append(wanted)
        while (calls := self._read(begun + self._text_of(free))) is None:
            is_random = len(confidences) >= _CONFIDENCE_TOKENS and mean(confidences) < _LEAST_CONFIDENCE
            if is_random or _SCHEMA_ECHO.match(self._text_of(free[:16])) or ends_in_loop(sequence, len(free)):
                return False
            if sequence.is_finished:
                transcript.cut_with(free)
                return True
            for each in sequence.step():
                free.append(Written(each.token, source=each.drafter))
                confidences += [_confidence(each)] if len(confidences) < _CONFIDENCE_TOKENS else []
        # Broken JSON from a model that has needed steering is more likely noise than a slip.
        least = _SLIP_CONFIDENCE if calls and calls[0].fault and self.steered else _LEAST_CONFIDENCE
        if "\ufffd" in self._text_of(free)[:-1] or mean(confidences or [1]) < least:
            return False
        if calls or self._wants_to_end(begun):
            transcript.end_with(free, calls)
        return transcript.ended

    def _start(self) -> int | None:
        """Where in the parser's input the call, or the structured output, begins."""
        transcript, parser = self._transcript, self._transcript.parser
        if transcript.validation:  # the parser may be past a call that failed at its last token
            return (
                transcript.anchor.bookmark.call_start
                if transcript.outbox.name
                else transcript.validation.start
            )
        if parser.call_start is None and self._request.constraints.must_call:
            return parser.offset
        return parser.call_start

    def _text_of(self, free: list[Written]) -> str:
        tokens = (each.token for each in free if each.token not in self._request.end_tokens)
        return (self._transcript.unfinished + self._sequence.tokenizer.detokenize(tokens)).decode(
            errors="replace"
        )

    def _read(self, text: str) -> list[WrittenCall] | None:
        """None while more may come. Empty if `text` is no call, the prompt's example, or broken markup."""
        transcript, constraints, final = (
            self._transcript,
            self._request.constraints,
            self._sequence.has_end_token,
        )
        has_arguments = transcript.validation and transcript.validation.has_begun
        if transcript.outbox.name == "":
            try:
                is_mere_bracket = text.strip() in ("{", "[")
                return [] if final and is_mere_bracket else [WrittenCall("", read_json(text, final=final)[0])]
            except IncompleteError:
                return None
            except MalformedError as error:
                return [WrittenCall("", text, str(error))] if has_arguments else []
        reading = transcript.reader.read(text, final, after_call=bool(transcript.outbox.sent.calls))
        calls = reading.calls
        is_enough = calls and (not constraints.parallel or calls.count(calls[-1]) >= LOOP_CALLS)
        if reading.may_go_on and not is_enough:
            return None
        is_example = bool(calls) and calls[0].name == self._request.shape.calls.example_tool
        if is_example and constraints.must_call and not transcript.validation:
            return []
        is_markup_fault = len(calls) == 1 and calls[0].fault and calls[0].name in constraints.tools
        return [] if is_markup_fault and not has_arguments else calls

    def _wants_to_end(self, begun: str) -> bool:
        """Once it may end, a model that has not begun another call and wants none has finished."""
        transcript = self._transcript
        may_end = transcript.outbox.sent.calls or (
            self._sequence.has_end_token and not self._request.constraints.is_forced
        )
        rest = begun[transcript.reader.read(begun, final=True, after_call=True).end :]
        return bool(may_end) and not (transcript.validation or rest.strip("<\n "))


def _confidence(sample: Sample) -> float:
    return float(np.exp(log_softmax(sample.logits).max()))
