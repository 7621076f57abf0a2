"""OpenAI's chat completion request, as real clients send it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from pydantic import Field

from edgeserve.api.body import check_tool_count
from edgeserve.api.chat_messages import ChatMessage
from edgeserve.api.chat_tools import ChatTool, ToolChoice
from edgeserve.api.content import refuse_new_media
from edgeserve.api.sampling_fields import ChatFields, CompletionFields
from edgeserve.conversation import Conversation


class ChatRequest(ChatFields, CompletionFields):
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ChatTool] = Field(default=[])
    tool_choice: Literal["auto", "none", "required"] | ToolChoice = "auto"
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)

    @property
    def wants_logprobs(self) -> bool:
        return self.logprobs or self.top_logprobs > 0

    def choices(self) -> Iterator[Conversation]:
        asked = self.conversation()
        return (replace(asked, choice_index=index) for index in range(self.n))

    def conversation(self) -> Conversation:
        refuse_new_media([(message.role, message.content) for message in self.messages], "messages")
        choice, messages = self.tool_choice, [message.as_message() for message in self.messages]
        added = (tool for message in messages for tool in message.tools)
        tools = (*(tool.as_tool() for tool in self.tools), *added)
        check_tool_count(tools)
        return replace(
            self.conversation_of(messages, tools if isinstance(choice, str) else choice.among(tools)),
            tool_choice=choice if isinstance(choice, str) else choice.mode,
            only_tool=None if isinstance(choice, str) else choice.only_tool,
            top_logprobs=self.top_logprobs if self.wants_logprobs else None,
        )
