"""Runs a job on the model, and between jobs works on the prompt cache."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from edgeserve.chat.attempts import respond
from edgeserve.chat.foresight import next_prompt
from edgeserve.chat.misses import MissFinder
from edgeserve.chat.planner import Job, Planner
from edgeserve.chat.turn import Rejected, Turn
from edgeserve.conversation import Conversation
from edgeserve.decode import Decoder
from edgeserve.errors import RequestError
from edgeserve.events import Event, Finish

_log = logging.getLogger(__name__)


class Engine:
    """Owns the model: use it from one thread."""

    def __init__(self, planner: Planner, decoder: Decoder) -> None:
        self.planner = planner
        self._decoder = decoder
        self._misses = MissFinder()
        self._last_turn: tuple[Conversation, list[Event]] | None = None

    def run(self, job: Job, cancelled: Callable[[], bool] = lambda: False) -> Iterator[Event]:
        def generate(job: Job) -> Iterator[Event | Rejected]:
            return Turn(self.planner, job, self._decoder.start(replace(job.task, cancelled=cancelled))).run()

        self._last_turn = None
        is_cached_chat = job.conversation.raw_prompt is None and job.conversation.cache_prompt
        if miss := self._misses.explain(job.conversation, job.task.prompt) if is_cached_chat else None:
            _log.info("cache miss: %s", miss)
        turn: list[Event] = []
        for event in respond(self.planner, job, generate):
            if isinstance(event, Finish):
                event = replace(event, usage=replace(event.usage, cache_miss=miss))
                self._last_turn = (job.conversation, turn) if is_cached_chat and not cancelled() else None
            turn.append(event)
            yield event

    def read_ahead(self, cancelled: Callable[[], bool]) -> None:
        """Read the last turn as the client will send it back, which is seldom as it was written."""
        last, self._last_turn = self._last_turn, None
        if last and last[0].messages[-1].role != "assistant":
            with suppress(RequestError):  # the template may refuse what we foresee
                prompt = next_prompt(self.planner.prompter, *last)
                if 0 < len(prompt) < self._decoder.context.capacity and not cancelled():
                    self._decoder.read_ahead(prompt, cancelled)

    def persist(self, cancelled: Callable[[], bool], final: bool = False) -> None:
        self._decoder.persist(cancelled, final)
