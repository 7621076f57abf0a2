"""What a client asks for, in the one form that every protocol is turned into."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from edgeserve.json_values import is_too_deep

#: How hard to reason, as OpenAI's requests put it.
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Strictness(StrEnum):
    """How much of a call the grammar holds. A tool marked strict keeps its schema at every level."""

    PARAMETER = "parameter"  # markup, names and arguments
    FUNCTION = "function"  # markup and names
    OFF = "off"  # nothing, unless a call is forced


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str

    def parsed(self) -> dict[str, Any] | None:
        """The arguments, unless they are not a JSON object: history may hold a call that was cut."""
        try:
            value = json.loads(self.arguments.strip() or "{}")
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) and not is_too_deep(value) else None


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""  # of the call that a tool message answers
    is_retry: bool = False  # whether this tool message is the server's own, about a call that it rejected
    #: Those of the conversation's tools that this system message declared.
    tools: tuple["Tool", ...] = ()


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None = None
    parameters: Any = None  # a JSON Schema, if the client gave one
    strict: bool = False
    #: A stricter schema that calls are held to, while the model is shown `parameters`.
    narrowed: Any = None


@dataclass(frozen=True)
class Thinking:
    """How to reason. None leaves it to the model's family."""

    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None  # in tokens


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    only_tool: str | None = None
    parallel_calls: bool = True
    strictness: Strictness | None = None  # None is the server's
    answer_schema: Any = None  # a JSON Schema for the answer's text
    answer_grammar: str | None = None  # or the client's own GBNF
    thinking: Thinking = Thinking()
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    #: Fields of `decode.Sampling`, over the family's defaults.
    sampling: Mapping[str, Any] = field(default_factory=dict)
    choice_index: int = 0  # among a request's answers. It is added to the seed, so that they differ
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    #: False prefills from the start, so that the logits cannot depend on what ran before.
    cache_prompt: bool = True
    top_logprobs: int | None = None  # None for no log probabilities at all
    stream: bool = False  # whether a long call is sent while it is written
    shows_tokens: bool = False  # whether there are `Token` events
    #: Text or tokens to continue as they are, in place of messages and the template.
    raw_prompt: str | tuple[int, ...] | None = None
