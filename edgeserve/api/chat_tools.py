"""The tools of OpenAI's chat request."""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import model_validator

from edgeserve.api.body import Lenient
from edgeserve.api.tool_definition import ToolDefinition, gathered
from edgeserve.conversation import Tool
from edgeserve.errors import RequestError


class ChatTool(Lenient):
    type: str = "function"
    function: ToolDefinition

    @model_validator(mode="before")
    @classmethod
    def _is_a_function(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if data.get("type") not in (None, "function", "builtin_function"):
            raise ValueError("only tools of the type function can be served, so leave this one out")
        if not isinstance(data.get("function"), dict):
            return data
        return {"type": data.get("type"), "function": gathered(data)}

    def as_tool(self) -> Tool:
        tool = self.function.as_tool()
        # Kimi's built-in tools take arguments, yet come without a schema.
        is_open = self.type == "builtin_function" and tool.parameters is None
        return replace(tool, parameters={}) if is_open else tool


class _AllowedTools(Lenient):
    mode: Literal["auto", "required"] = "auto"
    tools: list[ChatTool]


class ToolChoice(Lenient):
    """One tool that must be called, or the few that may be."""

    type: Literal["function", "allowed_tools"] = "function"
    function: ToolDefinition | None = None
    allowed_tools: _AllowedTools | None = None

    @model_validator(mode="after")
    def _names_its_tools(self) -> Self:
        if getattr(self, self.type) is None:
            raise ValueError(f"the type {self.type} needs a field of that name")
        return self

    @property
    def mode(self) -> Literal["auto", "required"]:
        return self.allowed_tools.mode if self.allowed_tools else "required"

    @property
    def only_tool(self) -> str | None:
        return self.function.name if self.function else None

    def among(self, tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        if self.allowed_tools is None:
            return tools
        names = {tool.function.name for tool in self.allowed_tools.tools}
        if unknown := names.difference(tool.name for tool in tools):
            message = f"tool_choice names {min(unknown)[:80]!r}, which is not in tools. Declare it."
            raise RequestError(message, "tool_choice")
        return tuple(tool for tool in tools if tool.name in names)
