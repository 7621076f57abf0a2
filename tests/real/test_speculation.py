"""Real weights: SmolLM2-360M as the target. The models are downloaded on first use."""

import numpy as np
import pytest

from edgeserve.chat import Planner
from edgeserve.decode import Decoder, GrammarDrafter, LookupDrafter, ModelDrafter, noise
from edgeserve.decode.draft import Guess
from edgeserve.hub import resolve
from edgeserve.runtime import Context, Model
from tests.scripted import generate, samples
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


class AlwaysWrong:
    name = "wrong"

    def begin(self, task):
        self.tokens = np.arange(48_800, 49_000)  # among the rarest

    def cost(self, draft):
        return 0.0

    def guess(self, draft):
        legal = self.tokens[draft.matcher.allows(self.tokens)]
        return [
            Guess(int(token), self.name, len(draft.output), 0.9) for token in legal[: len(draft.guesses) < 3]
        ]


@pytest.fixture(scope="module")
def decoders():
    target, small = Model(resolve("smollm2:360m")), Model(resolve("smollm2:135m"))
    ticks = iter(range(10**9))  # every pass seems to cost the same, so drafts are long

    def decoder(*drafters):
        return Decoder(Context(target, 1024), drafters, clock=lambda: next(ticks))

    good = (
        GrammarDrafter(target.vocabulary),
        LookupDrafter(target.vocabulary),
        ModelDrafter(Context(small, 1024), target.vocabulary, clock=lambda: 0),
    )
    return {"none": decoder(), "good": decoder(*good), "wrong": decoder(AlwaysWrong())}


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("job", REQUESTS)
def test_drafts_change_nothing_before_a_near_tie(decoders, job, temperature):
    request = conversation(**REQUESTS[job], temperature=temperature, top_p=1, seed=7, max_tokens=36)
    task = Planner(decoders["none"].context.vocabulary, 1024).prepare(request).task
    plain = [(step.token, step.logits.copy()) for step in samples(decoders["none"].start(task))]

    for draft in ("good", "wrong"):
        tokens, tally = generate(decoders[draft], task)
        assert tally.kept.total() > 5 if draft == "good" else tally.drafted.total() > 2 * tally.kept.total()
        for position, (token, (expected, logits)) in enumerate(zip(tokens, plain, strict=False)):
            if token != expected:
                rivals = np.array([expected, token])
                scores = logits[rivals] + temperature * noise.gumbel(7, position, rivals)
                assert 0 <= scores[0] - scores[1] < NEAR_TIE
                break
        else:
            assert len(tokens) == len(plain)
