"""What the model means where the grammar overrides it.

A grammar that overrules a model which knows what it wants gives a valid call that was never meant. So at
such a point the model finishes its calls without the grammar, and they are repaired or rejected. Only a
model with no clear intent is steered.
"""

import re
from collections.abc import Iterable, Iterator
from statistics import mean

import numpy as np

from edgeserve.chat.lenient import IncompleteError, MalformedError, WrittenCall, read_json
from edgeserve.chat.outbox import LOOP_CALLS
from edgeserve.chat.repair import Rejection, repair_call
from edgeserve.chat.repetition import ends_in_loop
from edgeserve.chat.transcript import Transcript, TurnRequest, Written
from edgeserve.engine.sampler import log_softmax
from edgeserve.engine.sequence import Sample, Sequence
from edgeserve.grammar import CompiledSchema

# A model that knows the format writes at least so many tokens itself for each that the grammar chooses.
_OWN_TOKENS_A_STEER = 2
# The mean probability of its best token. Random weights stay far below this, and prose well above.
_LEAST_CONFIDENCE, _CONFIDENCE_TOKENS = 0.1, 8
_SLIP_CONFIDENCE = 0.6
_RIVALS = 8
_TOKENS_A_FURTHER_STEP = 128
# Probabilities of one token: that the model is sure of, might have written by itself, or would never write.
_CONFIDENT, _SECOND_CHOICE, _RULED_OUT = 0.92, 0.01, 0.001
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
        self._stumbles = 0  # those of the former that were within a call
        self._calls_read = 0

    @property
    def may_be_clear(self) -> bool:
        return self._request.recovers and (self._knows_format or self._request.is_retry)

    @property
    def _knows_format(self) -> bool:
        after_reasoning = len(self._transcript.written) - self._transcript.reasoning_tokens
        return after_reasoning - self.steered - self.harmless >= _OWN_TOKENS_A_STEER * self.steered

    def is_harmless(self, sample: Sample, wanted: int) -> bool:
        """Whether the grammar's token keeps the meaning of a call or of structured output."""
        request, validation = self._request, self._transcript.validation
        if validation is None:
            return False
        if request.is_retry and request.constraints.output_schema and validation.in_enum:
            return True  # the model has been told the options
        # A required key only changes the order: if the model means its own key, it asks for it again later.
        if validation.awaits_required_key and self._probabilities(sample, wanted)[1] >= _SECOND_CHOICE:
            return True
        return self._sequence.tokenizer.pieces[wanted].isspace() and not validation.in_string

    def hesitates(self, sample: Sample, wanted: int) -> bool:
        """Whether the model is unsure enough for the grammar to choose. Never in a call of its own."""
        if not self.steered or self._request.is_retry:
            return False
        validation, (forbidden, legal) = self._transcript.validation, self._probabilities(sample, wanted)
        in_number = validation and validation.in_free_value and not validation.in_string
        if forbidden >= (0.5 if in_number else _CONFIDENT):
            return False
        would_cut = validation and validation.in_free_value and self._stumbles < 2
        return not (self.may_be_clear and (would_cut or (forbidden >= 0.5 and legal < _RULED_OUT)))

    def note_steered(self) -> None:
        self.steered += 1
        self._stumbles += (
            self._transcript.parser.call_start is not None or self._transcript.validation is not None
        )

    def _probabilities(self, sample: Sample, wanted: int) -> tuple[float, float]:
        """The probabilities of the forbidden text, however it is split into tokens, and of the grammar's."""
        pieces, probabilities = self._sequence.tokenizer.pieces, np.exp(log_softmax(sample.logits))
        rivals = set(np.argpartition(-probabilities, _RIVALS)[:_RIVALS].tolist()) - {sample.token}
        forbidden = sum(probabilities[token] for token in rivals if pieces[wanted].startswith(pieces[token]))
        return float(forbidden), float(probabilities[sample.token])

    def is_markup_in_text(self, sample: Sample, wanted: int) -> bool:
        """Whether the model, in free text, wants call markup or to end its turn, or only mentions a tag."""
        request, constraints, tokenizer = self._request, self._request.constraints, self._sequence.tokenizer
        if constraints.is_forced:
            return False
        if constraints.tools and (start := self._transcript.parser.call_start) is not None:
            text = self._transcript.since(start).lstrip() + tokenizer.text(wanted)
            is_mention = re.match(rf"{re.escape(request.shape.calls.trigger)}( \w|[.,;])", text)
            return (
                bool(is_mention)
                and not self._transcript.outbox.sent.calls
                and _confidence(sample) >= _LEAST_CONFIDENCE
            )
        is_plain_tag = b">" in tokenizer.pieces[wanted] and wanted not in tokenizer.control_tokens
        opens_forbidden_call = is_plain_tag and constraints.declared and not constraints.tools
        is_markup = wanted in request.call_tokens | request.end_tokens or bool(opens_forbidden_call)
        return is_markup and _confidence(sample) >= _LEAST_CONFIDENCE

    def wants_a_call(self, wanted: int) -> bool:
        transcript = self._transcript
        text = transcript.since(transcript.parser.offset) + self._sequence.tokenizer.text(wanted)
        return transcript.parser.call_start is not None or transcript.reader.read(text, final=False).may_go_on

    def drop_grammar(self, allowed: Iterable[int]) -> None:
        """`allowed` are the special tokens that the model may write, besides the end of its turn."""
        special = self._sequence.tokenizer.control_tokens.union(self._request.special_tokens.symbols)
        self._sequence.drop_grammar(suppressed=special.difference(allowed, self._request.end_tokens))

    def finish_alone(self, sample: Sample | None, wanted: int | None = None) -> bool:
        """Decode without the grammar, from the token `wanted` on, and end the turn with the calls it gives.

        False if that shows no intent. The sequence must then be rolled back.
        """
        transcript, sequence = self._transcript, self._sequence
        if (start := self._start()) is None:
            return False
        begun, free = transcript.since(start), [] if wanted is None else [Written(wanted)]
        least = _LEAST_CONFIDENCE if self._knows_format else _SLIP_CONFIDENCE
        confidences = [_confidence(sample)] if sample else []
        self.drop_grammar(self._request.special_tokens.symbols)  # a string may quote `</think>`
        self._calls_read = 0
        if wanted is not None:
            sequence.append(wanted)
        while (calls := self._read(begun + self._text_of(free))) is None:
            is_random = len(confidences) >= _CONFIDENCE_TOKENS and mean(confidences) < least
            if is_random or _SCHEMA_ECHO.match(self._text_of(free[:16])) or ends_in_loop(sequence, len(free)):
                return False
            if sequence.is_finished:
                transcript.cut_with(free)
                return True
            for each in self._decode_some(len(free)):
                free.append(Written(each.token, source=each.drafter))
                confidences += [_confidence(each)] if len(confidences) < _CONFIDENCE_TOKENS else []
        # Broken JSON from a model that has needed steering is more likely noise than a slip.
        least = _SLIP_CONFIDENCE if calls and calls[0].fault and self.steered else least
        is_noise = "\ufffd" in self._text_of(free)[:-1] or (
            calls and calls[0].fault and not self.may_be_clear
        )
        if is_noise or mean(confidences or [1]) < least or (calls and self._copies_prompt(calls[0])):
            return False
        if calls or self._wants_to_end(begun):
            transcript.end_with(free, calls)
        return transcript.ended

    def _copies_prompt(self, call: WrittenCall) -> bool:
        """Whether a model that has to write something repeats the example's values, or the schema."""
        constraints, arguments = self._request.constraints, call.arguments
        if not (constraints.is_forced and isinstance(arguments, dict)):
            return False
        if call.name or not (schema := constraints.output_schema):
            return tuple(arguments.values()) == self._request.shape.calls.example_values
        return any(_is_copy_of(schema, key, value) for key, value in arguments.items())

    def _decode_some(self, so_far: int) -> Iterator[Sample]:
        """More steps as the text grows, since all of it is then read again."""
        for _ in range(1 + so_far // _TOKENS_A_FURTHER_STEP):
            if not self._sequence.is_finished:
                yield from self._sequence.step()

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
        if reading.may_go_on and not (is_enough or self._is_final(calls)):
            return None
        is_example = bool(calls) and calls[0].name == self._request.shape.calls.example_tool
        if is_example and constraints.must_call and not transcript.validation:
            return []
        is_markup_fault = len(calls) == 1 and calls[0].fault and calls[0].name in constraints.tools
        return [] if is_markup_fault and not has_arguments else calls

    def _is_final(self, calls: list[WrittenCall]) -> bool:
        """Whether more tokens cannot be had, or would be thrown away because the last call is rejected."""
        is_new, self._calls_read = len(calls) > self._calls_read, len(calls)
        try:
            if is_new:
                repair_call(calls[-1], self._request.constraints)
        except Rejection:
            return True
        return bool(calls) and self._sequence.is_finished

    def _wants_to_end(self, begun: str) -> bool:
        """Once it may end, a model that has not begun another call and wants none has finished."""
        transcript = self._transcript
        may_end = transcript.outbox.sent.calls or (
            self._sequence.has_end_token and not self._request.constraints.is_forced
        )
        rest = begun[transcript.reader.read(begun, final=True, after_call=True).end :]
        return bool(may_end) and not (transcript.validation or rest.strip("<\n "))


def _is_copy_of(schema: CompiledSchema, key: str, value: object) -> bool:
    """Whether a member of an answer is the schema's `required`, or a property's own `type`."""
    if key == "required" and key not in schema.keys and isinstance(value, list):
        return sorted(value, key=str) == sorted(schema.required_keys(())) != []
    types = schema.types_at((key,)) or ()
    return (
        isinstance(value, dict)
        and "object" not in types
        and str(value.get("type")).replace("integer", "number") in types
    )


def _confidence(sample: Sample) -> float:
    return float(np.exp(log_softmax(sample.logits).max()))
