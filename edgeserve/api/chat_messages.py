"""The messages of OpenAI's chat request. History is served however messy it is."""

from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from edgeserve.api.body import Lenient
from edgeserve.api.chat_tools import ChatTool
from edgeserve.api.content import as_text, content_text, result_text
from edgeserve.api.tool_definition import MISPLACED_TOOLS
from edgeserve.conversation import Call, Message


class _FunctionCall(Lenient):
    name: str = ""
    arguments: Any = Field(default="{}", validation_alias=AliasChoices("arguments", "input"))


class _ToolCall(Lenient):
    id: str | int = ""
    function: _FunctionCall = Field(validation_alias=AliasChoices("function", "custom"))


class ChatMessage(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: Any = None
    tool_calls: list[_ToolCall] = Field(default=[])
    function_call: _FunctionCall | None = None  # with the role `function`, OpenAI's older form
    tool_call_id: str | int | None = None
    tools: list[ChatTool] = Field(default=[])  # Kimi's clients add tools in a system message

    @model_validator(mode="after")
    def _result_names_its_call(self) -> Self:
        if self.role == "tool" and self.tool_call_id is None:
            raise ValueError("a tool message needs the tool_call_id of the call that it answers")
        return self

    @model_validator(mode="after")
    def _may_declare_its_tools(self) -> Self:
        if self.tools and self.role not in ("system", "developer"):
            raise ValueError(MISPLACED_TOOLS)
        return self

    def as_message(self) -> Message:
        if self.role in ("tool", "function"):
            return Message("tool", result_text(self.content), call_id=str(self.tool_call_id))
        content = content_text(self.content) or self.refusal
        if self.role == "user":
            return Message("user", content)
        if self.role != "assistant":
            return Message("system", content, tools=tuple(tool.as_tool() for tool in self.tools))
        made = [(call.id, call.function) for call in self.tool_calls]
        made += [("", self.function_call)] if self.function_call else []
        calls = tuple(Call(str(call_id), call.name, as_text(call.arguments)) for call_id, call in made)
        reasoning = self.reasoning_content or (self.reasoning if isinstance(self.reasoning, str) else "")
        return Message("assistant", content, reasoning, calls)
