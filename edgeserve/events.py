"""An answer as it unfolds. Streamed and whole responses are both built from these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from edgeserve.conversation import Call, Message

FinishReason: TypeAlias = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Logprob:
    piece: bytes
    logprob: float
    top: tuple["Logprob", ...] = ()


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    logprobs: tuple[Logprob, ...] = ()


@dataclass(frozen=True)
class CallStart:
    name: str


@dataclass(frozen=True)
class Arguments:
    """More of the latest call's arguments, which add up to JSON."""

    text: str


@dataclass(frozen=True)
class Token:
    """One token as it was written, markup included. Only a conversation that `shows_tokens` gets these."""

    piece: bytes
    source: (
        str | None
    )  # a drafter's name, "budget" or "repair" where we closed the reasoning, or None for the model


@dataclass(frozen=True)
class Recovery:
    """A repair or a retry. Its message may quote the model, and its kind never does."""

    kind: str
    message: str


@dataclass(frozen=True)
class IgnoredKeyword:
    """A flaw in a schema, which was set aside."""

    tool: str | None  # None for structured output
    pointer: str
    keyword: str
    reason: str


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    prompt_seconds: float
    output_seconds: float
    passes: int
    drafted: Mapping[str, int]  # by drafter
    kept: Mapping[str, int]
    cache_miss: str | None = None  # where the prompt parts from an earlier one, without quoting it
    repairs: tuple[Recovery, ...] = ()
    retries: tuple[Recovery, ...] = ()
    ignored: tuple[IgnoredKeyword, ...] = ()


@dataclass(frozen=True)
class Finish:
    """Always the last event."""

    reason: FinishReason
    usage: Usage
    stop: str | None = None  # the stop string that ended the answer


Event: TypeAlias = Reasoning | Text | CallStart | Arguments | Token | Finish


def add_up(events: Iterable[Event]) -> Message:
    """The whole message. Its calls are numbered, since ids are each protocol's own."""
    reasoning: list[str] = []
    content: list[str] = []
    calls: list[tuple[str, list[str]]] = []
    for event in events:
        match event:
            case Reasoning(text):
                reasoning.append(text)
            case Text(text):
                content.append(text)
            case CallStart(name):
                calls.append((name, []))
            case Arguments(text):
                calls[-1][1].append(text)
    numbered = (Call(str(number), name, "".join(parts)) for number, (name, parts) in enumerate(calls))
    return Message("assistant", "".join(content), "".join(reasoning), tuple(numbered))
