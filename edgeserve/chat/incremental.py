"""Renders a long conversation in time for what is new in it, though a template can only render a whole one.

An earlier conversation and the present one are both rendered without the middle that they share. If that
gives the earlier text less one piece, and the two differ only after that piece, it is put back. A template
that numbers its turns, say, fails this test and renders the whole.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from edgeserve.engine.kv_cache import common_prefix
from edgeserve.types import Conversation, Message

_REMEMBERED = 4
_FEWEST_LEFT_OUT = 32  # messages
_OVERLAP = 4  # messages that are rendered again at least


class IncrementalRenderer:
    """Any thread may use it."""

    def __init__(self, render: Callable[[Conversation], str]) -> None:
        self._render = render
        self._recent: deque[tuple[Conversation, str]] = deque(maxlen=_REMEMBERED)

    def __call__(self, conversation: Conversation) -> str:
        if len(conversation.messages) <= _FEWEST_LEFT_OUT:
            return self._render(conversation)
        text = self._continued(conversation) or self._render(conversation)
        self._recent.appendleft((conversation, text))
        return text

    def _continued(self, conversation: Conversation) -> str | None:
        for earlier, text in list(self._recent):
            if _settings(earlier) != _settings(conversation):
                continue
            start, end = _middle(earlier.messages, conversation.messages)
            if end - start < max(_FEWEST_LEFT_OUT, len(conversation.messages) // 2):
                continue
            old, new = (
                self._render(replace(conversation, messages=each.messages[:start] + each.messages[end:]))
                for each in (earlier, conversation)
            )
            gap, change = common_prefix(old, text), common_prefix(old, new)
            if text.endswith(old[min(gap, change) :]):
                return text[: len(text) - len(old) + change] + new[change:]
            break
        return None


def _settings(conversation: Conversation) -> Conversation:
    return replace(conversation, messages=(), sampling={}, max_tokens=None, choice_index=0)


def _middle(old: Sequence[Message], new: Sequence[Message]) -> tuple[int, int]:
    """Whole rounds that both have, whose text the later messages do not change."""
    shared = common_prefix(old, new)
    end = shared - _OVERLAP
    # Templates drop the reasoning before the user's last message, or before the last answer.
    later = [*old[shared:], *new[shared:]]
    if any(message.role in ("user", "system") for message in later):
        end = min(end, _last(new, shared, lambda message: message.role == "user"))
    if any(map(_is_answer, later)):
        end = min(end, _last(new, shared, _is_answer))
    if any(message.calls for message in later):  # or the test could not tell whether calls are numbered
        end = min(end, _last(new, shared, lambda message: bool(message.calls)))
    end = _last(new, end + 1, lambda message: message.role == "assistant")
    replies = (at for at in range(1, end) if (new[at - 1].role, new[at].role) == ("user", "assistant"))
    return next(replies, end), end


def _is_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.calls


def _last(messages: Sequence[Message], before: int, is_wanted: Callable[[Message], bool]) -> int:
    return next((at for at in reversed(range(before)) if is_wanted(messages[at])), 0)
