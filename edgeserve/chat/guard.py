"""Keeps a client's text plain, so that it cannot become a control token or steer a template.

A guard character goes into every marker that the text holds. Templates pass it along, and the
tokenizer starts afresh at it. It is a lone surrogate, which mended text cannot hold.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from edgeserve.conversation import Call, Conversation, Message, Tool
from edgeserve.json_values import map_strings, mend
from edgeserve.runtime import Vocabulary

_GUARD = "\udfff"


class Guard:
    def __init__(self, vocabulary: Vocabulary, trusted_texts: Iterable[str]) -> None:
        """Guard control tokens, and whichever other added tokens `trusted_texts` use as markers."""
        self._vocabulary = vocabulary
        trusted = "\n".join(trusted_texts)
        markers = sorted(
            text
            for text, token in vocabulary.markers.items()
            if len(text.strip()) > 1 and (token in vocabulary.control_tokens or text in trusted)
        )
        first_characters = (
            f"{re.escape(first)}(?={'|'.join(re.escape(marker[1:]) for marker in group)})"
            for first, group in groupby(markers, key=lambda marker: marker[0])
        )
        self._marker_start = re.compile("|".join(first_characters) or "(?!)")

    def conversation(self, conversation: Conversation) -> Conversation:
        return replace(
            conversation,
            messages=tuple(map(self._message, conversation.messages)),
            tools=tuple(map(self._tool, conversation.tools)),
            answer_schema=map_strings(conversation.answer_schema, self._text),
            template_arguments=map_strings(dict(conversation.template_arguments), self._text),
        )

    def encode(self, prompt: str) -> list[int]:
        return self._vocabulary.encode_parts([mend(part) for part in prompt.split(_GUARD)])

    def encode_raw(self, text: str, with_markers: bool) -> list[int]:
        """Text that no template handles. `with_markers` lets it spell marker tokens."""
        return self.encode(mend(text) if with_markers else self._text(text))

    def _text(self, text: str) -> str:
        return self._marker_start.sub(rf"\g<0>{_GUARD}", mend(text))

    def _message(self, message: Message) -> Message:
        calls = tuple(map(self._call, message.calls))
        content, reasoning = self._text(message.content), self._text(message.reasoning)
        tools = tuple(map(self._tool, message.tools))
        return replace(message, content=content, reasoning=reasoning, calls=calls, tools=tools)

    def _call(self, call: Call) -> Call:
        arguments = self._text(call.arguments)
        if (parsed := call.parsed()) is not None:
            guarded = map_strings(parsed, self._text)
            # Keep the client's spelling, unless it hides a marker in escapes or a guard broke its syntax.
            if replace(call, arguments=arguments).parsed() != guarded:
                arguments = json.dumps(guarded, ensure_ascii=False)
        return Call(call.id, self._text(call.name), arguments)

    def _tool(self, tool: Tool) -> Tool:
        name, description, parameters = map_strings(
            [tool.name, tool.description, tool.parameters], self._text
        )
        return replace(tool, name=name, description=description, parameters=parameters)
