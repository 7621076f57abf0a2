"""`edgeserve bench`."""

from dataclasses import replace
from typing import Annotated

from edgeserve.cli.options import Flags, ModelArgument
from edgeserve.config import Config
from edgeserve.printable import table
from edgeserve.types import Conversation, Finish, Usage
from edgeserve.workloads import jobs

_CONTEXT = 4096


def bench(model: ModelArgument, config: Annotated[Config, Flags("fit")]) -> None:
    """Measure what speculation gains on this machine."""
    from statistics import median

    from edgeserve.loader import load

    engine, loaded = load(model, replace(config, ctx=config.ctx or _CONTEXT, cache_ram=0, cache_disk=0))

    def usage_of(conversation: Conversation, speculate: bool) -> Usage:
        prepared = engine.planner.prepare(conversation)
        *_, finish = engine.run(replace(prepared, turn=replace(prepared.turn, speculate=speculate)))
        assert isinstance(finish, Finish)
        return finish.usage

    print(f"Model   {loaded.name}\nDraft   {loaded.draft}\nDevice  {loaded.device}\n", flush=True)
    rows = [("Tokens a second", "plain", "drafted", "gain", "tokens a pass")]
    for title, conversations in jobs().items():
        runs = [(usage_of(each, speculate=False), usage_of(each, speculate=True)) for each in conversations]
        plain, drafted = (median(map(_speed, usages)) for usages in zip(*runs, strict=True))
        gain = median(_speed(fast) / _speed(slow) for slow, fast in runs)
        a_pass = sum(fast.output_tokens for _, fast in runs) / sum(fast.passes for _, fast in runs)
        rows.append((title, f"{plain:.1f}", f"{drafted:.1f}", f"{gain:.2f}", f"{a_pass:.1f}"))
    print(table(rows, numeric=True))


def _speed(usage: Usage) -> float:
    return usage.output_tokens / usage.output_seconds
