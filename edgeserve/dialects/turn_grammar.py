"""One grammar for a whole turn, from its shape and its plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgeserve.dialects.markers import Markers
from edgeserve.dialects.plan import Plan, Start
from edgeserve.dialects.shape import Block, Gap, Parameters, Part, Shape, Slot, first_literal, parts
from edgeserve.grammar import (
    ANY_CHAR,
    SPACE,
    CompiledSchema,
    compile_arguments,
    one_of,
    text_through,
    text_without,
    to_gbnf,
)
from edgeserve.grammar.regular.charset import ALL, as_written, chars
from edgeserve.grammar.tree import (
    EMPTY,
    Chars,
    Choice,
    Literal,
    Node,
    Repeat,
    Rule,
    Token,
    choice,
    concat,
    optional,
)

_GAP = Rule("gap", choice(SPACE, "\n\n"))
#: A gap between the parts of a turn. A model denied prose there would fill any indentation with spaces.
_BREAK = Rule("break", optional(choice(" ", "\n", "\n\n")))
_INDEX = Rule("index", Repeat(Chars(((ord("0"), ord("9")),)), 1, 5))
_ANY_TEXT = Rule("text", Repeat(ANY_CHAR))
_PYTHON_SPELLINGS = {"true": "True", "false": "False", "null": "None"}


def turn_gbnf(shape: Shape, markers: Markers, plan: Plan) -> str:
    return to_gbnf(_Turn(shape, markers, plan).whole())


def arguments_schema(schema: Any, shape: Shape, markers: Markers) -> CompiledSchema:
    """A tool's schema, compiled for the way in which `shape` writes arguments."""
    if shape.calls.parameters is None:
        return compile_arguments(schema)
    tags = _MemberTags(shape.calls.parameters, markers)
    compiled = compile_arguments(schema, tags)
    for rule in tags.words:
        rule.body = _or_python(rule.body)
    return compiled


class _Turn:
    def __init__(self, shape: Shape, markers: Markers, plan: Plan) -> None:
        self._shape, self._markers, self._plan = shape, markers, plan

    def whole(self) -> Node:
        shape, start = self._shape, self._plan.start
        reasoning: Node = EMPTY
        if shape.reasoning and start is Start.IN_REASONING:
            reasoning = self._reasoning(shape.reasoning)
        elif shape.reasoning and start is Start.BEFORE_REASONING:
            reasoning = optional(concat(self._markup(shape.reasoning.open), self._reasoning(shape.reasoning)))
        opening = EMPTY if start is Start.IN_TEXT else self._markup(shape.text.open)
        return concat(reasoning, opening, self._answer(), self._markup(shape.close + shape.end))

    def _reasoning(self, block: Block) -> Node:
        """Anything at all up to the closer, the other markers included."""
        closer = first_literal(block.close)
        if not self._markers.tokens_in(closer):
            return self._text_then(parts(block.close), _BREAK)
        tokens = self._markers.tokens
        runs = self._markers.split(closer)
        first, *rest = (step for run in runs for step in ([run] if run in tokens else run))
        anything = self._any_but(first)
        if rest:  # the closer's first token may also begin another tag
            swerve = self._any_but(first, rest[-1])
            for step in reversed(rest[:-1]):
                swerve = choice(self._any_but(first, step), concat(step, swerve))
            anything = choice(anything, concat(Token(tokens[first]), swerve))
        return Rule(
            "reasoning", concat(Repeat(anything), _sequence(self._markers, parts(block.close), _BREAK))
        )

    def _any_but(self, *barred: str) -> Node:
        """One character or marker token, other than those `barred` and the end of the turn."""
        tokens = self._markers.tokens
        others = (Token(tokens[text]) for text in tokens if text not in (*barred, self._shape.end))
        characters = "".join(text for text in barred if text not in tokens)
        return choice(as_written(ALL & ~chars(characters)), *others)

    def _answer(self) -> Node:
        plan, text_close = self._plan, self._shape.text.close
        calls = (*parts(self._shape.calls.open), *self._before_name())
        rest = self._rest_of_calls() if plan.tools else EMPTY
        opener = concat(_sequence(self._markers, calls[:1], _BREAK), _sequence(self._markers, calls[1:]))
        bare_calls = concat(self._markup(text_close), opener, rest)
        if plan.must_call:
            return bare_calls
        if plan.answer:
            answer = concat(plan.answer.root, self._markup(text_close))
            return choice(answer, bare_calls) if plan.tools else answer
        if text_close:
            more = optional(concat(_sequence(self._markers, calls), rest)) if plan.tools else EMPTY
            return concat(self._text_then(parts(text_close)), more)

        trigger = self._shape.calls.trigger
        reserved = plan.reserves_calls and not self._markers.tokens_in(trigger)
        text = text_without(trigger) if reserved else _ANY_TEXT
        if not plan.tools:
            return text
        if self._shape.calls.may_be_empty:
            none = self._text_then(parts(self._shape.calls.open + self._shape.calls.close))
            return choice(text, concat(self._text_then(calls), rest), none)
        return choice(text, concat(self._text_then(calls), rest))

    def _before_name(self) -> tuple[Part, ...]:
        return _split(self._shape.calls.head, "name")[0]

    def _rest_of_calls(self) -> Node:
        """From the first call's name to the end of the last call's markup."""
        calls = self._shape.calls
        after_name = _split(calls.head, "name")[1]
        middle = Rule("after-name", _sequence(self._markers, after_name))
        anything = arguments_schema({}, self._shape, self._markers)
        schemas = {**self._plan.tools, **dict.fromkeys(self._plan.loose, anything)}
        named = one_of({name: concat(middle, schema.root) for name, schema in schemas.items()})
        call = Rule("call", concat(named, self._markup(calls.tail)))
        another = concat(self._markup(calls.separator), _sequence(self._markers, self._before_name()), call)
        more = Repeat(another) if self._plan.parallel else EMPTY
        dangling = optional(self._markup(calls.separator)) if calls.may_dangle else EMPTY
        return Rule("calls", concat(call, more, dangling, self._markup(calls.close)))

    def _text_then(self, markup: tuple[Part, ...], gap: Node = _GAP) -> Node:
        """Free text that ends at the first literal of `markup`, and then the rest of `markup`."""
        at, literal = next((at, part) for at, part in enumerate(markup) if isinstance(part, str))
        if self._markers.tokens_in(literal):  # no character rule matches a token that the grammar names
            return concat(_ANY_TEXT, _sequence(self._markers, markup[at:], gap))
        return concat(text_through(literal), _sequence(self._markers, markup[at + 1 :], gap))

    def _markup(self, markup: str) -> Node:
        return _sequence(self._markers, parts(markup))


@dataclass(frozen=True)
class _MemberTags:
    """A format's tagged members, as the schema compiler's `Tags`."""

    parameters: Parameters
    markers: Markers
    #: Booleans and nulls that Python may spell too. The compiler fills in their rules last.
    words: list[Rule] = field(default_factory=list, compare=False)

    @property
    def before_key(self) -> Node:
        return _sequence(self.markers, _split(self.parameters.head, "key")[0])

    @property
    def key_end(self) -> str:
        return self.parameters.head.partition("$key")[2][0]

    @property
    def string_end(self) -> str:
        closer = first_literal(self.parameters.tail)
        return "" if self.markers.tokens_in(closer) else closer

    def spell(self, key: str) -> str:
        return self.parameters.escape(key)

    def after_key(self, values: Mapping[str, Node]) -> Node:
        after_key, types = self.parameters.head.partition("$key")[2], self.parameters.types
        tail = _sequence(self.markers, parts(self.parameters.tail))
        if not types:
            words = {kind: Rule(kind, values[kind]) for kind in ("boolean", "null") if kind in values}
            self.words.extend(words.values())
            either = {**values, **words}.values()
            return concat(_sequence(self.markers, parts(after_key)), choice(*either), tail)
        before_type, after_type = (_sequence(self.markers, half) for half in _split(after_key, "type"))
        typed = {
            spelling: concat(
                after_type, choice(*(values[kind] for kind in values if types[kind] == spelling))
            )
            for spelling in dict.fromkeys(types[kind] for kind in values)
        }
        return concat(before_type, one_of(typed), tail)


def _or_python(value: Node) -> Node:
    match value:
        case Literal(text) if text in _PYTHON_SPELLINGS:
            return choice(text, _PYTHON_SPELLINGS[text])
        case Choice(options):
            return choice(*map(_or_python, options))
        case Rule(body=body):
            return _or_python(body)
    return value


def _split(markup: str, slot: str) -> tuple[tuple[Part, ...], tuple[Part, ...]]:
    before, _, after = markup.partition(f"${slot}")
    return parts(before), parts(after)


def _sequence(markers: Markers, markup: tuple[Part, ...], gap: Node = _GAP) -> Node:
    def nodes(part: Part) -> list[Node | str]:
        match part:
            case Gap():
                return [gap]
            case Slot():
                return [_INDEX]  # the only slot that is not filled from a schema
        return [Token(markers.tokens[run]) if run in markers.tokens else run for run in markers.split(part)]

    return concat(*(node for part in markup for node in nodes(part)))
