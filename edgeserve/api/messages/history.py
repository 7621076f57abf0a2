"""The system prompt and the turns of a Messages request. History is served however messy it is."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from pydantic import Field, model_validator

from edgeserve.api.body import Lenient
from edgeserve.api.content import as_text, content_text, result_text
from edgeserve.api.messages.tools import ToolChange
from edgeserve.api.structured_output import OutputConfig
from edgeserve.api.tool_definition import MISPLACED_TOOLS
from edgeserve.conversation import Call, Message, Tool

#: Claude Code opens its system prompt with this line. It changes, and no cached prompt would match past it.
_BILLING_LINE = re.compile(r"^x-anthropic-billing-header:.*\n?", re.MULTILINE)


class Turn(Lenient):
    role: Literal["user", "assistant", "system"]
    content: str | list[dict[str, Any]] = ""
    tool_changes: list[ToolChange] = Field(default=[])
    output_config: OutputConfig = OutputConfig()
    clear_at: Literal["never", "next_user_message"] = "never"

    @model_validator(mode="before")
    @classmethod
    def _set_tool_changes_apart(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        content = data.get("content")
        changes, others = (
            _split(content, "tool_addition", "tool_removal") if isinstance(content, list) else ([], content)
        )
        if data.get("tools") or (changes and data.get("role") != "system"):
            raise ValueError(MISPLACED_TOOLS)
        return {**data, "content": others, "tool_changes": changes}

    def blocks(self) -> list[dict[str, Any]]:
        return [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content


def history(system: Any, turns: Sequence[Turn]) -> Iterator[Message]:
    yield from _system(system)
    latest = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0)
    shown = (
        turn if at >= latest or turn.clear_at == "never" else turn.model_copy(update={"content": []})
        for at, turn in enumerate(turns)
    )
    for role, group in groupby(shown, key=lambda turn: turn.role):  # turns of one speaker are one turn
        run = list(group)
        blocks = [block for turn in run for block in turn.blocks()]
        match role:
            case "system":
                changes = (change for turn in run for change in turn.tool_changes)
                yield from _system(blocks, tuple(tool for change in changes for tool in change.declared()))
            case "user":
                yield from _user(blocks)
            case "assistant":
                yield _assistant(blocks)


def _system(content: Any, tools: tuple[Tool, ...] = ()) -> Iterator[Message]:
    if (text := _BILLING_LINE.sub("", content_text(content))) or tools:
        yield Message("system", text, tools=tools)


def _user(blocks: list[dict[str, Any]]) -> Iterator[Message]:
    results, others = _split(blocks, "tool_result")
    for result in results:
        text = "" if result.get("content") is None else result_text(result["content"])
        marked = f"Error: {text}" if result.get("is_error") else text
        yield Message("tool", marked, call_id=_field(result, "tool_use_id"))
    if (text := content_text(others)) or not results:
        yield Message("user", text)


def _assistant(blocks: list[dict[str, Any]]) -> Message:
    thoughts, blocks = _split(blocks, "thinking")
    uses, blocks = _split(blocks, "tool_use")
    reasoning = "\n".join(filter(None, (_field(thought, "thinking") for thought in thoughts)))
    calls = tuple(Call(_field(use, "id"), _field(use, "name"), _field(use, "input") or "{}") for use in uses)
    return Message("assistant", content_text(blocks), reasoning, calls)


def _split(blocks: list[Any], *kinds: str) -> tuple[list[Any], list[Any]]:
    """Those of the given kinds, and the others."""
    chosen: list[Any] = []
    others: list[Any] = []
    for block in blocks:
        (chosen if isinstance(block, dict) and block.get("type") in kinds else others).append(block)
    return chosen, others


def _field(block: dict[str, Any], name: str) -> str:
    return as_text(block.get(name) or "")
