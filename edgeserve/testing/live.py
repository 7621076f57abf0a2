"""Answers from a real model, which is loaded as `edgeserve serve` loads it."""

from collections.abc import Sequence
from dataclasses import replace

import typer

from edgeserve.chat import Defaults, Reply, Worker
from edgeserve.cli.fitting import draft_of
from edgeserve.cli.flag_groups import with_flag_groups
from edgeserve.cli.load_flags import LoadFlags
from edgeserve.cli.loading import obtain, planner_for
from edgeserve.cli.model_process import start, supervise
from edgeserve.cli.serve_flags import SamplingFlags
from edgeserve.conversation import Conversation
from edgeserve.errors import EdgeserveError, ModelError
from edgeserve.events import Event, Finish
from edgeserve.hub import find
from edgeserve.runtime import Vocabulary
from edgeserve.testing.answers import Card


class Live:
    def __init__(self, model: str, arguments: Sequence[str]) -> None:
        flags, sampling = _parse(arguments)
        flags = _without_downloads(model, flags)
        path = obtain(model, flags)
        supervisor, ready = supervise(start(model, flags), model, flags, path)
        try:
            planner = planner_for(model, Vocabulary.load(path), ready.capacity, flags)
        except BaseException:
            supervisor.unload()
            raise
        self._worker = Worker(planner, supervisor, Defaults(sampling.given()))
        self.card = Card(planner, ready.name, ready.capacity)
        self.close = self._worker.join

    async def submit(self, conversation: Conversation) -> Reply:
        return _Untimed(await self._worker.submit(replace(conversation, cache_prompt=False)))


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


def _parse(arguments: Sequence[str]) -> tuple[LoadFlags, SamplingFlags]:
    """Unless told otherwise, a test's answers repeat, and its prompts are not left on disk."""
    # Draft lengths follow the clock, and the size of a batch moves its logits.
    speculate = "on" if "--draft" in arguments and "none" not in arguments else "off"
    arguments = ["--cache-disk", "0", "--speculate", speculate, *arguments]
    parsed = []

    def keep(flags: LoadFlags, sampling: SamplingFlags) -> None:
        parsed.append((flags, sampling))

    app = typer.Typer(add_completion=False)
    app.command(add_help_option=False)(with_flag_groups(keep))
    try:
        typer.main.get_command(app).main(arguments, standalone_mode=False, default_map={"seed": 0})
    except Exception as error:  # typer does not export the class of its usage errors
        cause = getattr(error, "format_message", error.__str__)()
        raise EdgeserveError(f"{cause} (A model takes the loading and sampling flags of `serve`.)") from None
    return parsed[0]


def _without_downloads(model: str, flags: LoadFlags) -> LoadFlags:
    draft = draft_of(model, flags)
    for name in model, flags.draft and draft:
        if name and not find(name):
            raise ModelError(f"{name} is not here, and tests never download. Run `edgeserve pull {name}`.")
    return flags if draft and find(draft) else replace(flags, draft="none")
