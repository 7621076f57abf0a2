"""The tools of a Messages request."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from edgeserve.api.body import Lenient, check_tool_count
from edgeserve.api.tool_definition import ToolDefinition
from edgeserve.conversation import Tool


class Definition(ToolDefinition):
    @model_validator(mode="before")
    @classmethod
    def _is_the_clients_own(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("type") not in (None, "custom"):
            raise ValueError("Anthropic's built-in tools cannot be served, so leave this one out")
        return data


class ToolChoice(Lenient):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False

    @model_validator(mode="after")
    def _names_its_tool(self) -> Self:
        if self.type == "tool" and self.name is None:
            raise ValueError("the type tool needs the name of a tool")
        return self


class _ByName(Lenient):
    type: Literal["tool_reference"]
    name: str


class _Inline(Lenient):
    type: Literal["tool_definition"]
    definition: Definition

    @property
    def name(self) -> str:
        return self.definition.name


class ToolChange(Lenient):
    """A block that offers or withdraws a tool in mid-conversation."""

    type: Literal["tool_addition", "tool_removal"]
    tool: _ByName | _Inline = Field(discriminator="type")

    def declared(self) -> list[Tool]:
        is_added = self.type == "tool_addition"
        return [self.tool.definition.as_tool()] if is_added and isinstance(self.tool, _Inline) else []


def on_offer(declared: Sequence[Definition], changes: Iterable[ToolChange]) -> tuple[Tool, ...]:
    """The list as it stands at the end of the conversation."""
    inline: dict[str, Definition] = {}
    withdrawn: dict[str, bool] = {}
    for change in changes:
        withdrawn[change.tool.name] = change.type == "tool_removal"
        if isinstance(change.tool, _Inline):
            inline[change.tool.name] = change.tool.definition
    known = [*(tool for tool in declared if tool.name not in inline), *inline.values()]
    check_tool_count(known)
    offered = (tool for tool in known if not withdrawn.get(tool.name))
    return tuple(tool.as_tool() for tool in offered)
