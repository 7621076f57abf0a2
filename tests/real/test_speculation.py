"""Real weights: SmolLM2-360M as the target. The models are downloaded on first use."""

import numpy as np
import pytest

from edgeserve.chat.planner import Planner
from edgeserve.engine.sampler import gumbel
from edgeserve.hub import resolve
from edgeserve.runtime import LlamaContext, Model
from edgeserve.speculation.defaults import default_drafters
from edgeserve.speculation.draft_model import ModelDrafter
from edgeserve.speculation.drafter import Drafter, DraftToken
from tests.scripted import engine_for, generate, samples
from tests.turns import WEATHER, conversation

#: Batch size changes the order of sums, and quantized activations magnify that to about this much.
NEAR_TIE = 0.5
REQUESTS = {
    "call": {
        "messages": [{"role": "user", "content": "Weather in Oslo for 2 days?"}],
        "tools": [WEATHER],
        "tool_choice": "required",
    },
    "prose": {"messages": [{"role": "user", "content": "Why is the sky blue?"}]},
}


class AlwaysWrong(Drafter):
    name = "wrong"

    def begin(self, request):
        self.tokens = np.arange(48_800, 49_000)  # among the rarest

    def propose(self, draft):
        legal = self.tokens[draft.matcher.allows(self.tokens)]
        return [
            DraftToken(int(token), self.name, len(draft.output), 0.9)
            for token in legal[: len(draft.proposed) < 3]
        ]


@pytest.fixture(scope="module")
def engines():
    target, small = Model(resolve("smollm2:360m")), Model(resolve("smollm2:135m"))
    ticks = iter(range(10**9))  # every pass seems to cost the same, so drafts are long

    def engine(*drafters):
        return engine_for(LlamaContext(target, 1024), drafters, clock=lambda: next(ticks))

    good = (
        *default_drafters(target.tokenizer),
        ModelDrafter(LlamaContext(small, 1024), target.tokenizer, clock=lambda: 0),
    )
    return {"none": engine(), "good": engine(*good), "wrong": engine(AlwaysWrong())}


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("job", REQUESTS)
def test_drafts_change_nothing_before_a_near_tie(engines, job, temperature):
    request = conversation(**REQUESTS[job], temperature=temperature, top_p=1, seed=7, max_tokens=36)
    request = Planner(engines["none"].context.tokenizer, 1024).prepare(request).turn
    plain = [(step.token, step.logits.copy()) for step in samples(engines["none"].start(request))]

    for draft in ("good", "wrong"):
        tokens, stats = generate(engines[draft], request)
        assert (
            stats.accepted.total() > 5
            if draft == "good"
            else stats.drafted.total() > 2 * stats.accepted.total()
        )
        for position, (token, (expected, logits)) in enumerate(zip(tokens, plain, strict=False)):
            if token != expected:
                rivals = np.array([expected, token])
                scores = logits[rivals] + temperature * gumbel(7, position, rivals)
                assert 0 <= scores[0] - scores[1] < NEAR_TIE
                break
        else:
            assert len(tokens) == len(plain)
