"""Two aids to reusing the KV cache: predicting the next prompt, and saying why a prompt missed."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from edgeserve.chat.prompt import Prompter
from edgeserve.engine.kv_cache import SLACK, common_prefix
from edgeserve.types import Call, Conversation, Event, Message, add_up

_SPELLINGS = ((",", ":"), (", ", ": "))  # JavaScript's and Python's
_REMEMBERED = 8


def next_prompt(prompter: Prompter, conversation: Conversation, events: Iterable[Event]) -> list[int]:
    """As far as it is the same whatever the user, or each tool, will say."""
    reply = _as_it_will_return(add_up(events), conversation)
    # A call that was forced once is seldom forced again.
    choice = "auto" if conversation.tool_choice == "required" else conversation.tool_choice

    def prompt(text: str) -> list[int]:
        answers = [Message("tool", text, call_id=call.id) for call in reply.calls] or [Message("user", text)]
        messages = (*conversation.messages, reply, *answers)
        foreseen = replace(conversation, messages=messages, tool_choice=choice, only_tool=None)
        return prompter.prompt(foreseen).tokens

    one, other = prompt("a"), prompt("7")
    return one[: common_prefix(one, other)]


def _as_it_will_return(reply: Message, conversation: Conversation) -> Message:
    """Clients drop reasoning and respell arguments. Expect what this one did before."""
    earlier = [message for message in conversation.messages if message.role == "assistant"]
    if not any(message.reasoning for message in earlier):
        reply = replace(reply, reasoning="")
    calls = [call for message in earlier for call in message.calls if call.parsed()]
    for separators in _SPELLINGS:
        if calls and calls[-1] == _respelled(calls[-1], separators):
            return replace(reply, calls=tuple(_respelled(call, separators) for call in reply.calls))
    return reply


def _respelled(call: Call, separators: tuple[str, str]) -> Call:
    if (parsed := call.parsed()) is None:
        return call
    return replace(call, arguments=json.dumps(parsed, ensure_ascii=False, separators=separators))


class MissFinder:
    def __init__(self) -> None:
        self._recent: deque[tuple[Conversation, list[int]]] = deque(maxlen=_REMEMBERED)

    def explain(self, conversation: Conversation, prompt: list[int]) -> str | None:
        """None if `prompt` goes on from an earlier one. It quotes none of the client's text."""
        shared = [(common_prefix(tokens, prompt), age) for age, (_, tokens) in enumerate(self._recent)]
        explanation = None
        if shared:
            length, age = max(shared)
            earlier, tokens = self._recent[age]
            if min(len(tokens), len(prompt)) - length > SLACK:
                place = _first_difference(earlier, conversation)
                explanation = f"the prompt first differs from an earlier one at token {length}, in {place}"
        self._recent.append((conversation, prompt))
        return explanation


def _first_difference(earlier: Conversation, later: Conversation) -> str:
    pairs = enumerate(zip(earlier.messages, later.messages, strict=False))
    index = next((index for index, (old, new) in pairs if old != new), None)
    hidden_from_one = (earlier.tool_choice == "none") != (later.tool_choice == "none")
    tools_differ = earlier.tools != later.tools or hidden_from_one
    # Tools stand beside the system message, before all others.
    if index == 0 and later.messages[0].role == "system":
        return "message 0 (system)" + (" or the tool list" if tools_differ else "")
    if tools_differ:
        return "the tool list"
    if index is not None:
        return f"message {index} ({later.messages[index].role})"
    return "text that the template writes (it may drop old reasoning, or state a setting)"
