"""Whether and how hard to reason, in the spelling of any protocol or server."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, field_validator

from edgeserve.api.body import Lenient, RequestBody
from edgeserve.conversation import Effort, Thinking

_SWITCHES = ("thinking", "enable_thinking")  # in chat_template_kwargs
#: To llama-server and vLLM, -1 is no limit.
_Budget = Annotated[
    Annotated[int, Field(ge=0)] | None, BeforeValidator(lambda tokens: None if tokens == -1 else tokens)
]


class _Thinking(Lenient):
    """Anthropic's, DeepSeek's and Moonshot's."""

    type: Literal["enabled", "disabled", "adaptive", "between_tools"] | None = None
    enabled: bool | None = None
    effort: Effort | None = None
    budget_tokens: _Budget = None
    keep: str | None = None


class _Reasoning(Lenient):
    """OpenAI's and OpenRouter's."""

    enabled: bool | None = None
    effort: Effort | None = None
    max_tokens: _Budget = None
    exclude: bool | None = None
    context: str | None = None
    summary: Literal["none", "auto", "concise", "detailed"] | None = Field(
        default=None, validation_alias=AliasChoices("summary", "generate_summary")
    )


class ReasoningFields(RequestBody):
    thinking: _Thinking = _Thinking()
    reasoning: _Reasoning = _Reasoning()
    think: _Reasoning = _Reasoning()  # Ollama
    enable_thinking: bool | None = None  # Qwen
    reasoning_effort: Effort | None = None
    reasoning_budget_tokens: _Budget = Field(
        default=None,
        validation_alias=AliasChoices(
            "reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget", "thinking_budget"
        ),
    )
    include_reasoning: bool = True
    chat_template_kwargs: dict[str, Any] = Field(default={})

    @field_validator("thinking", "reasoning", "think", mode="before")
    @classmethod
    def _may_be_a_switch_or_an_effort(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {"enabled": value}
        return {"effort": value} if isinstance(value, str) else value

    @field_validator("chat_template_kwargs")
    @classmethod
    def _switches_are_booleans(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        for name in _SWITCHES:
            if not isinstance(kwargs.get(name), bool | None):
                raise ValueError(f"{name} must be true or false")
        return kwargs

    @property
    def hides_reasoning(self) -> bool:
        return bool(self.reasoning.exclude) or not self.include_reasoning

    def as_thinking(self, output_effort: Effort | None) -> Thinking:
        """Any switch that says "off" wins. `output_effort` is Anthropic's, which turns nothing on."""
        kwargs = self.chat_template_kwargs
        efforts = (
            *(self.thinking.effort, kwargs.get("thinking_effort")),  # Moonshot lets its own win
            *(self.reasoning_effort, self.reasoning.effort, self.think.effort),
            kwargs.get("reasoning_effort"),
        )
        effort = next((effort for effort in efforts if isinstance(effort, str)), None)
        switches = (
            None if effort is None else True,
            None if self.thinking.type is None else self.thinking.type != "disabled",
            *(self.thinking.enabled, self.reasoning.enabled, self.think.enabled, self.enable_thinking),
            *map(kwargs.get, _SWITCHES),
        )
        effort = effort or output_effort
        if effort == "none" or False in switches:
            return Thinking(enabled=False)
        budgets = self.reasoning_budget_tokens, self.thinking.budget_tokens, self.reasoning.max_tokens
        budget = next((budget for budget in budgets if budget is not None), None)
        return Thinking(any(switches) or None, effort, budget)

    def template_arguments(self) -> dict[str, Any]:
        keeps_all = self.thinking.keep == "all" or self.reasoning.context == "all_turns"
        return ({"preserve_thinking": True} if keeps_all else {}) | self.chat_template_kwargs
