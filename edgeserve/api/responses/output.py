"""The items of an answer. Each grows by deltas, between the events that open and close it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgeserve.api.delivery import Json
from edgeserve.api.logprobs import logprob_entry
from edgeserve.api.responses.raw_text import RawText
from edgeserve.api.responses.tools import Custom, Member
from edgeserve.api.stamps import new_id
from edgeserve.events import Logprob


@dataclass(frozen=True)
class Kind:
    """The names for one kind of item that holds a part of text."""

    id_prefix: str
    item: Json  # without the part
    holder: str
    part: str
    part_events: str
    text_events: str


_MESSAGE = {"type": "message", "role": "assistant", "content": []}
_THOUGHT = {"type": "reasoning", "summary": []}
MESSAGE = Kind("msg", _MESSAGE, "content", "output_text", "content_part", "output_text")
REASONING = Kind("rs", _THOUGHT, "content", "reasoning_text", "content_part", "reasoning_text")
SUMMARY = Kind("rs", _THOUGHT, "summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text")


class TextItem:
    def __init__(self, kind: Kind) -> None:
        self.kind, self.id = kind, new_id(kind.id_prefix)
        self._texts: list[str] = []
        self._logprobs: list[Json] = []

    def item(self, status: str) -> Json:
        parts = [] if status == "in_progress" else [self._part()]
        return {"id": self.id, **self.kind.item, "status": status, self.kind.holder: parts}

    def opening(self) -> Iterable[Json]:
        return [self._event(f"{self.kind.part_events}.added", part=self._part())]

    def add(self, text: str, logprobs: Sequence[Logprob] = ()) -> Iterable[Json]:
        entries = list(map(logprob_entry, logprobs))
        self._texts.append(text)
        self._logprobs += entries
        more = self._if_message(logprobs=entries)
        return [self._event(f"{self.kind.text_events}.delta", delta=text, **more)]

    def closing(self) -> Iterable[Json]:
        part, more = self._part(), self._if_message(logprobs=self._logprobs)
        return [
            self._event(f"{self.kind.text_events}.done", text=part["text"], **more),
            self._event(f"{self.kind.part_events}.done", part=part),
        ]

    def _part(self) -> Json:
        more = self._if_message(annotations=[], logprobs=list(self._logprobs))
        return {"type": self.kind.part, "text": "".join(self._texts), **more}

    def _if_message(self, **fields: object) -> Json:
        return fields if self.kind is MESSAGE else {}

    def _event(self, name: str, **fields: object) -> Json:
        return {"type": f"response.{name}", "item_id": self.id, f"{self.kind.holder}_index": 0, **fields}


class CallItem:
    def __init__(self, member: Member) -> None:
        self._raw = RawText() if isinstance(member.tool, Custom) else None
        self._type, self._key = ("custom_tool_call", "input") if self._raw else ("function_call", "arguments")
        self.id = new_id("ctc" if self._raw else "fc")
        namespace = {"namespace": member.namespace} if member.namespace else {}
        self._names = {"call_id": new_id("call"), **namespace, "name": member.tool.name}
        self._texts: list[str] = []

    def item(self, status: str) -> Json:
        return {"id": self.id, "type": self._type, "status": status, **self._names, **self._written()}

    def opening(self) -> Iterable[Json]:
        return []

    def add(self, arguments: str) -> Iterable[Json]:
        self._texts.append(text := self._raw.add(arguments) if self._raw else arguments)
        return [self._event("delta", delta=text)] if text else []

    def closing(self) -> Iterable[Json]:
        return [self._event("done", name=self._names["name"], **self._written())]

    def _written(self) -> Json:
        return {self._key: "".join(self._texts)}

    def _event(self, stage: str, **fields: object) -> Json:
        return {"type": f"response.{self._type}_{self._key}.{stage}", "item_id": self.id, **fields}
