"""Holds each call, or structured output, until the client may have it.

A short one is sent once it is valid. A long one streams, and if it is then taken back, only a rewrite
that begins with the text already sent can take its place.
"""

import json
import re
from collections import Counter, deque
from dataclasses import dataclass, replace

from edgeserve.errors import InvalidOutputError
from edgeserve.types import Arguments, Call, CallStart, Event, Reasoning, Text

_STREAMS_FROM = 128  # characters
#: Fewer equal calls in a row may be meant, as for rolls of a die.
LOOP_CALLS = 6
_STRING_OR_SPACE = re.compile(r'"((?:[^"\\]|\\.)*+)("?)|\s+', re.DOTALL)


@dataclass(frozen=True)
class Sent:
    """What a client holds of a turn. Structured output is a call without a name."""

    calls: tuple[Call, ...] = ()
    unfinished: Call | None = None
    has_text: bool = False


class Outbox:
    def __init__(self, earlier: Sent, streams: bool) -> None:
        """`earlier` is what the attempts before this one sent."""
        self.sent = earlier
        self.is_looping = False
        self._earlier, self._streams = earlier, streams
        self._events: list[Event] = []
        self.name: str | None = None  # of the open call
        self._text = ""
        self._held: deque[Arguments | Text] = deque()
        self._is_rewrite = earlier.unfinished is not None
        self._repeats: list[Call] = []  # of calls already sent, until it is clear that they are no loop

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def say(self, event: Reasoning | Text) -> None:
        """Protocols have no place for reasoning after an answer, nor for text in the middle of a call."""
        earlier = self._earlier
        if self._is_rewrite or (isinstance(event, Reasoning) and (earlier.has_text or earlier.calls)):
            return
        if isinstance(event, Text):
            if earlier.has_text and self.sent is earlier:
                event = replace(event, text="\n\n" + event.text)
            self.sent = replace(self.sent, has_text=True)
        self._events.append(event)

    def open(self, name: str) -> None:
        self.name, self._text = name, ""

    def add(self, fragment: Arguments | Text) -> None:
        self._held.append(fragment)
        self._text += fragment.text

    def stream(self, length: int) -> None:
        """Send up to `length` characters of the open call, if it is a long one."""
        if self._streams and length >= _STREAMS_FROM and not self._is_rewrite:
            same_tool = (call for call in self.sent.calls if call.name == self.name)
            if not any(call.arguments.startswith(self._text) for call in same_tool):
                self._send(length)

    def close(self) -> bool:
        """The open call is whole and valid. Returns whether it was structured output."""
        assert self.name is not None
        call = Call("", self.name, self._text)
        equal = [each for each in self.sent.calls if _canonical(each) == _canonical(call)]
        if equal and (self._is_rewrite or self.sent.unfinished is None):  # and none of it has streamed
            # A model that is asked to mend one call often writes its other calls again too.
            self._repeats += [] if equal[0] in self._earlier.calls else [equal[0]]
            if max(Counter(self._repeats).values(), default=0) + 1 >= LOOP_CALLS:
                self._repeats, self.is_looping = [], True
        else:
            if self._is_rewrite:
                self._continue_with(call)
            self._send(len(self._text))
            self.sent = replace(self.sent, calls=(*self.sent.calls, call), unfinished=None)
        self.discard()
        return not call.name

    def discard(self) -> None:
        self.name, self._is_rewrite = None, self.sent.unfinished is not None
        self._held.clear()

    def finish(self, is_cut: bool) -> None:
        """At the token limit, the first part of a call goes out as it is."""
        if self._is_rewrite and not is_cut:
            raise _cannot_take_back()
        if self.name is not None and not self._is_rewrite:
            self._send(len(self._text))
        self._send_repeats()

    def _send(self, length: int) -> None:
        assert self.name is not None
        if self.sent.unfinished is None:
            self._send_repeats()
            self._events += [CallStart(self.name)] if self.name else []
        unsent = sum(len(fragment.text) for fragment in self._held)
        while self._held and len(self._text) - unsent + len(self._held[0].text) <= length:
            unsent -= len(self._held[0].text)
            self._events.append(self._held.popleft())
        self.sent = replace(self.sent, unfinished=Call("", self.name, self._text[: len(self._text) - unsent]))

    def _send_repeats(self) -> None:
        for call in self._repeats:
            self._events += [CallStart(call.name), Arguments(call.arguments)]
        self._repeats = []

    def _continue_with(self, call: Call) -> None:
        begun = self.sent.unfinished
        assert begun
        for old, new in (begun, call), (_canonical(begun), _canonical(call)):
            if old.name == new.name and new.arguments.startswith(old.arguments):
                rest = new.arguments[len(old.arguments) :]
                self._text = begun.arguments + rest
                self._held = deque([Arguments(rest) if call.name else Text(rest)])
                return
        raise _cannot_take_back()


def _canonical(call: Call) -> Call:
    """Without the differences of spacing and escapes. The arguments may be cut."""

    def respell(found: re.Match[str]) -> str:
        try:
            return json.dumps(json.loads(f'"{found[1]}"'))[:-1] + found[2] if found[1] is not None else ""
        except ValueError:
            return found[0]

    return replace(call, arguments=_STRING_OR_SPACE.sub(respell, call.arguments))


def _cannot_take_back() -> InvalidOutputError:
    return InvalidOutputError(
        "The model's output broke its schema after part of it was streamed, and it did not write the same "
        "beginning again. Send the request again; without streaming, the server can always retry."
    )
