"""The request fields that several protocols spell alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, Field, field_validator, model_validator

from edgeserve.api.body import Lenient, RequestBody
from edgeserve.api.reasoning_fields import ReasoningFields
from edgeserve.api.structured_output import StructuredOutputFields
from edgeserve.conversation import Conversation, Effort, Message, Strictness, Tool
from edgeserve.errors import RequestError

_Stop = Annotated[str, Field(max_length=1024)]
_Stops = Annotated[list[_Stop], Field(max_length=64)]
_VERBOSITY = {"low": "Keep your answers short.", "high": "Give full, detailed answers."}


class _Sampling(RequestBody):
    """Under the names of `decode.Sampling`."""

    temperature: float | None = Field(default=None, ge=0, le=100)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=0, lt=2**31)
    min_p: float | None = Field(default=None, ge=0, le=1)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    repeat_penalty: float | None = Field(
        default=None, ge=0.01, le=100, validation_alias=AliasChoices("repeat_penalty", "repetition_penalty")
    )
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None
    seed: int | None = None
    min_tokens: int | None = Field(default=None, ge=0)
    ignore_eos: bool | None = None

    @field_validator("seed", "max_tokens", mode="before", check_fields=False)
    @classmethod
    def _minus_one_is_unset(cls, value: Any) -> Any:  # as in llama-server
        return None if value == -1 else value

    @field_validator("top_k", mode="before")
    @classmethod
    def _minus_one_is_off(cls, value: Any) -> Any:  # as in vLLM
        return 0 if value == -1 else value


class GenerationFields(_Sampling, StructuredOutputFields):
    """Those of every route that runs the model."""

    max_tokens: int | None = Field(
        default=None,
        ge=1,
        validation_alias=AliasChoices(
            "max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict", "max_new_tokens"
        ),
    )
    stop: _Stop | _Stops = Field(default=[])
    stop_sequences: _Stops = Field(default=[])
    stream: bool = False
    cache_prompt: bool = True

    @model_validator(mode="after")
    def _has_room_for_min_tokens(self) -> Self:
        if self.min_tokens and self.max_tokens and self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens is more than max_tokens, so lower it")
        return self

    def generation(self) -> Conversation:
        """What these fields ask for, still without a prompt."""
        schema, grammar = self.constraint()
        return Conversation(
            messages=(),
            stream=self.stream,
            answer_schema=schema,
            answer_grammar=grammar,
            sampling=self.model_dump(include=set(_Sampling.model_fields), exclude_none=True),
            stop=(*([self.stop] if isinstance(self.stop, str) else self.stop), *self.stop_sequences),
            max_tokens=self.max_tokens,
            cache_prompt=self.cache_prompt,
        )


class ChatFields(GenerationFields, ReasoningFields):
    """Those of every route that takes messages."""

    parallel_tool_calls: bool = True
    tool_strict_level: Strictness | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool | Literal["content", "reasoning_content"] = False

    def conversation_of(
        self, messages: Iterable[Message], tools: Sequence[Tool], effort: Effort | None = None
    ) -> Conversation:
        """`tools` are all that are on offer. `effort` is one that the history itself has set."""
        said = tuple(_declaring(messages, tools)) or (Message("user"),)
        if (self.continue_final_message or not self.add_generation_prompt) and said[-1].role != "assistant":
            param = "continue_final_message" if self.continue_final_message else "add_generation_prompt"
            raise RequestError(f"Only an assistant's message can be continued. Leave {param} out.", param)
        if instruction := _VERBOSITY.get(self.verbosity or self.text.verbosity or ""):
            said = (Message("system", instruction), *said)
        return replace(
            self.generation(),
            messages=said,
            tools=tuple(tools),
            parallel_calls=self.parallel_tool_calls,
            strictness=self.tool_strict_level,
            thinking=self.as_thinking(effort or self.output_config.effort),
            template_arguments=self.template_arguments(),
        )


def _declaring(messages: Iterable[Message], offered: Sequence[Tool]) -> Iterator[Message]:
    """`messages`, of which each declares only tools that are on offer, and that no earlier one did."""
    undeclared = {tool.name: tool for tool in offered}
    for message in messages:
        if not message.tools:
            yield message
            continue
        tools = tuple(undeclared.pop(tool.name) for tool in message.tools if tool.name in undeclared)
        if tools or message.content:
            yield replace(message, tools=tools)


class _StreamOptions(Lenient):
    include_usage: bool = False


class CompletionFields(GenerationFields):
    """Those of OpenAI's completions, of a chat or of text."""

    n: int = Field(default=1, ge=1, le=128, validation_alias=AliasChoices("n", "n_cmpl"))
    best_of: int | None = None
    stream_options: _StreamOptions = _StreamOptions()

    @model_validator(mode="after")
    def _needs_no_ranking(self) -> Self:
        if self.best_of not in (None, 1, self.n):
            raise ValueError("best_of is not supported, so ask for that many choices with n")
        return self
