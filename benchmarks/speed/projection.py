"""Tokens a pass on real weights if every pass cost the same, as it nearly does on a GPU."""

from collections import Counter
from itertools import count
from pathlib import Path

from benchmarks.speed.workloads import bfcl_cases
from edgeserve.chat.planner import Planner
from edgeserve.chat.responder import LocalChat
from edgeserve.runtime import LlamaContext, Model
from edgeserve.speculation.defaults import default_drafters
from edgeserve.speculation.draft_model import ModelDrafter
from edgeserve.types import Conversation, Finish, Message, Tool
from tests.scripted import engine_for

_CONTEXT = 2048


def flat_curve(model: Path, draft: Path, cases: int, temperatures: list[float]) -> dict[float, Counter[str]]:
    """Totals of tokens, passes, and tokens drafted and kept, on native calls at each temperature."""
    target, small = LlamaContext(Model(model), _CONTEXT), LlamaContext(Model(draft), _CONTEXT)
    tokenizer, ticks = target.tokenizer, count()
    drafters = (
        *default_drafters(tokenizer),
        ModelDrafter(small, tokenizer, lambda: 0),
    )
    planner = Planner(tokenizer, _CONTEXT)
    engine = LocalChat(planner, engine_for(target, drafters, clock=lambda: next(ticks) / 1000))
    totals = {temperature: Counter[str]() for temperature in temperatures}
    for seed, (question, function) in enumerate(bfcl_cases(cases)):
        for temperature, total in totals.items():
            sampling = {"temperature": temperature, "top_p": 1.0, "seed": seed}
            conversation = Conversation(
                (Message("user", question),), (Tool(**function),), sampling=sampling, max_tokens=128
            )
            *_, finish = engine.run(planner.prepare(conversation))
            assert isinstance(finish, Finish)
            usage = finish.usage
            total.update(tokens=usage.output_tokens, passes=usage.passes)
            total.update({f"{name} drafted": n for name, n in usage.drafted.items()})
            total.update({f"{name} kept": n for name, n in usage.accepted.items()})
    return totals
