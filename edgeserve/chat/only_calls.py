"""Getting words from a model that, while it sees tools, was trained only to call them or decline."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from edgeserve.conversation import Conversation, Strictness
from edgeserve.events import Finish, Text, Token
from edgeserve.grammar import text_without, to_gbnf
from edgeserve.grammar.tree import Chars, concat

_E = TypeVar("_E")
# Not whitespace, nor < [ ` or {.
_FIRST_OF_WORDS = Chars(
    ((0x21, 0x3B), (0x3D, 0x5A), (0x5C, 0x5F), (0x61, 0x7A), (0x7C, 0xD7FF), (0xE000, 0x10FFFF))
)


def must_use_words(conversation: Conversation, strictness: Strictness) -> bool:
    """After a result, such a model would make the same call again, for ever."""
    *earlier, last = conversation.messages
    if conversation.tool_choice == "none":  # the tools are hidden, but it would copy the calls that it sees
        return last.role != "assistant" and any(message.calls for message in earlier)
    after_result = last.role == "tool" and not last.is_retry
    return conversation.tool_choice == "auto" and after_result and strictness is not Strictness.OFF


def words_gbnf(trigger: str) -> str:
    """Denied only its call tag, the model would misspell it or write the JSON bare."""
    return to_gbnf(concat(_FIRST_OF_WORDS, text_without(trigger)))


def unless_declined(
    events: Iterator[_E], refusals: Sequence[str], instead: Callable[[], Iterator[_E]]
) -> Iterator[_E]:
    """`events`, unless all that they hold is nothing, or one of the model's ways to say "no call"."""
    held: list[_E] = []
    text = ""
    for event in events:
        held.append(event)
        if isinstance(event, Finish) and event.reason == "stop" and text.strip() in ("", *refusals):
            yield from instead()
            return
        if isinstance(event, Token):
            continue
        if not isinstance(event, Text):
            break
        text += event.text
        if not any(refusal.startswith(text.strip()) for refusal in refusals):
            break
    yield from held
    yield from events
