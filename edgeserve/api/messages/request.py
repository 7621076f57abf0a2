"""Anthropic's Messages request, as real clients send it."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from edgeserve.api.content import refuse_new_media
from edgeserve.api.messages.history import Turn, history
from edgeserve.api.messages.tools import Definition, ToolChoice, on_offer
from edgeserve.api.sampling_fields import ChatFields
from edgeserve.conversation import Conversation, Thinking


class MessagesRequest(ChatFields):
    messages: list[Turn] = Field(min_length=1)
    system: str | list[dict[str, Any]] = ""
    tools: list[Definition] = Field(default=[])
    tool_choice: ToolChoice = ToolChoice()

    def conversation(self) -> Conversation:
        choice, turns = self.tool_choice, self.messages
        refuse_new_media([(turn.role, turn.content) for turn in turns], "messages")
        tools = on_offer(self.tools, (change for turn in turns for change in turn.tool_changes))
        effort = next(filter(None, (turn.output_config.effort for turn in reversed(turns))), None)
        asked = self.conversation_of(history(self.system, turns), tools, effort)
        return replace(
            asked,
            tool_choice="required" if choice.type in ("any", "tool") else choice.type,
            only_tool=choice.name if choice.type == "tool" else None,
            parallel_calls=asked.parallel_calls and not choice.disable_parallel_tool_use,
            # Off unless asked for: code that did not ask takes the first block for the answer.
            thinking=asked.thinking if asked.thinking.enabled else Thinking(enabled=False),
        )
