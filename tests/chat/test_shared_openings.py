"""A new conversation does not prefill again what it shares with an earlier one."""

import numpy as np
import pytest

from edgeserve.chat.planner import Planner
from edgeserve.chat.prompt_reuse import PredictionRecord
from edgeserve.engine import kv_cache
from edgeserve.engine.engine import Engine
from edgeserve.engine.kv_cache import KVCache, common_prefix
from edgeserve.engine.prompt_cache import DiskCache, PromptCache
from edgeserve.runtime import LlamaContext, Model
from edgeserve.runtime.settings import Settings
from edgeserve.types import Conversation, Message, Tool
from tests.scripted import ScriptedContext, babbling
from tests.toys import write_toy

TOOLS = (Tool("weather", "It is the weather of a city. " * 10, {"type": "object"}),)
SYSTEM = Message("system", "You get the weather for the user. " * 10)


def chat(name, turns):
    texts = (f"{name}{n} and the days of the city, " * 6 for n in range(turns))
    return [Message("assistant" if n % 2 else "user", text) for n, text in enumerate(texts)]


@pytest.mark.parametrize("family", ["deepseek-v4", "kimi-k3", "kimi-linear", "qwen3.5", "kimi-k2"])
def test_at_most_32_tokens_are_prefilled_again(family, tmp_path, monkeypatch):
    monkeypatch.setattr(kv_cache, "_LANDMARK_BYTES", 0)  # as for a large model
    model = Model(write_toy(family, tmp_path / "toy.gguf", small=True))
    planner, context, seen = (
        Planner(model.tokenizer, 4096),
        LlamaContext(model, 4096, Settings(threads=1)),
        [],
    )

    def restarted():
        context.clear()
        return Engine(context, cache=PromptCache(2**28, DiskCache(tmp_path / "prompts", "key", 2**28)))

    def ask(*messages, tools=TOOLS):
        """The tokens prefilled again, and the logits."""
        turn = planner.prepare(Conversation(messages, tools)).turn
        shared = max((common_prefix(turn.prompt, earlier) for earlier in seen), default=0)
        seen.append(turn.prompt)
        sequence = engine.start(turn)
        return shared - sequence.stats.cached, sequence.kv_cache.logits(1).copy()

    engine = restarted()
    for turns in range(1, 14, 2):
        ask(SYSTEM, *chat("a", turns))
    assert ask(SYSTEM, *chat("a", 12), *chat("b", 1))[0] <= 32  # the last question is edited
    assert ask(SYSTEM, *chat("c", 1))[0] <= 32
    assert ask(Message("system", "Be brief."), *chat("d", 1))[0] <= 32
    ask(*chat("e", 1), tools=())
    assert ask(SYSTEM, *chat("f", 1))[0] <= 32  # from RAM
    engine.persist(lambda: False, final=True)
    engine = restarted()
    again, logits = ask(SYSTEM, *chat("g", 1))  # from disk
    assert again <= 32
    context.clear()
    engine = Engine(context)
    np.testing.assert_allclose(logits, ask(SYSTEM, *chat("g", 1))[1], atol=2e-2)


def prefilled(cache, prompt, boundaries=()):
    """How many tokens were cached."""
    cache.replace(0, prompt)
    cache.prompt_length, cached = len(prompt), cache.trim(leaving=1)
    list(cache.prefill(1, boundaries))
    return cached


def test_checkpoints_are_bounded_and_follow_where_prompts_fork(plain, monkeypatch):
    monkeypatch.setattr(kv_cache, "_LANDMARK_BYTES", 0)
    cache = KVCache(ScriptedContext(plain.tokenizer, babbling(plain.tokenizer), rewind_limit=0))
    prompt = [n % 200 for n in range(3000)]
    prefilled(cache, prompt, range(50, 3000, 50))
    assert len(cache.prefix().stops) == 6 and cache.prefix().stops[:3] == (50, 100, 150)
    assert [prefilled(cache, prompt[:1020] + [other] * 100) == 1020 for other in (201, 202)] == [False, True]


@pytest.mark.parametrize(("seconds_a_token", "largest"), [(0.05, 4), (0.004, 16), (0.0001, 64)])
def test_an_idle_batch_is_short_on_any_machine(plain, seconds_a_token, largest):
    context = ScriptedContext(plain.tokenizer, None, cost=lambda size: size * seconds_a_token)
    Engine(context, clock=context.clock).idle_prefill([1] * 500, lambda: False)
    assert max(context.batches) == largest and len(context.held) == 500


def test_idle_prefill_stops_for_one_off_requests_and_resumes_for_a_conversation():
    record, verdicts = PredictionRecord(), []
    for prompt in ([1], [2], [3], [4], [5], [5, 0, 9], [5, 0, 9, 0, 9]):
        record.on_prompt(prompt)
        verdicts.append(record.is_worth_prefilling([*prompt, 0]))
    assert verdicts == [True, True, True, False, False, True, True]
