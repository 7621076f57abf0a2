"""Answers from a real model, which is loaded as `edgeserve serve` loads it."""

from collections.abc import Sequence
from dataclasses import replace

from edgeserve.config import Config, from_arguments, from_environment
from edgeserve.errors import ConfigError, ModelError
from edgeserve.fit.fitting import draft_of
from edgeserve.hub import find
from edgeserve.loader import start
from edgeserve.scheduler.reply import Reply
from edgeserve.testing.answers import Card
from edgeserve.types import Conversation, Event, Finish


class Live:
    def __init__(self, model: str, arguments: Sequence[str]) -> None:
        running = start(model, _without_downloads(model, _parse(arguments)))
        self._service, self.close = running.queue, running.close
        self.card = Card(running.queue.planner, running.info.name, running.info.n_ctx)

    async def submit(self, conversation: Conversation) -> Reply:
        return _Untimed(await self._service.submit(replace(conversation, cache_prompt=False)))


class _Untimed(Reply):
    """Another reply, without the durations that would make each run's response differ."""

    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self._reply, self.prompt_tokens = reply, reply.prompt_tokens

    async def next(self) -> Event:
        if isinstance(event := await self._reply.next(), Finish):
            return replace(event, usage=replace(event.usage, prompt_seconds=0, output_seconds=0))
        return event

    def close(self) -> None:
        self._reply.close()


def _parse(arguments: Sequence[str]) -> Config:
    """Unless told otherwise, a test's answers repeat, and its prompts are not left on disk."""
    try:
        given = from_arguments(arguments)
        # Draft lengths follow the clock, and the size of a batch moves its logits.
        fixed = {"cache_disk": 0, "speculate": given.get("draft", "none") != "none"}
        return Config.of({"seed": 0} | from_environment() | fixed | given)
    except ConfigError as error:
        raise ConfigError(f"{error} (A model takes the loading and sampling flags of `serve`.)") from None


def _without_downloads(model: str, config: Config) -> Config:
    draft = draft_of(model, config)
    for name in model, config.draft and draft:
        if name and not find(name):
            raise ModelError(f"{name} is not here, and tests never download. Run `edgeserve pull {name}`.")
    return config if draft and find(draft) else replace(config, draft="none")
