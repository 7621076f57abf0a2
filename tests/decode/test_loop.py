import numpy as np
import pytest

from edgeserve.decode import Decoder, GrammarDrafter, ModelDrafter, Sampling, Task
from edgeserve.errors import ModelError
from tests.scripted import Clock, ScriptedContext, babbling, generate, samples

GRAMMAR = r'root ::= "{\"name\": \"" [a-z]{3,9} "\", \"arguments\": [" [0-9]{1,3} (", " [0-9]{1,3}){5} "]}"'
PROMPT = list(range(100))


def task_for(vocabulary, gbnf=None, prompt=PROMPT, limit=80, **sampling):
    matcher = vocabulary.matcher(gbnf) if gbnf else None
    return Task(prompt, limit, Sampling(**sampling), vocabulary.end_tokens, matcher)


def drafting_decoder(vocabulary, draft, rewind_limit=None):
    clock, target = Clock(), babbling(vocabulary)
    context = ScriptedContext(vocabulary, target, rewind_limit=rewind_limit, clock=clock)
    if draft in ("none", "grammar"):
        return Decoder(context, [GrammarDrafter(vocabulary)] if draft == "grammar" else [], clock)
    logits_after = target if draft == "good" else lambda tokens: -10 * target(tokens)
    small = ScriptedContext(vocabulary, logits_after, clock=clock, cost=lambda size: 0.0)
    return Decoder(context, [ModelDrafter(small, vocabulary, clock)], clock)


@pytest.mark.parametrize("rewind_limit", [None, 0, 4])
@pytest.mark.parametrize("gbnf", [None, GRAMMAR], ids=["free", "grammar"])
@pytest.mark.parametrize(
    "sampling",
    [{"temperature": 0}, {"temperature": 1}, {"top_p": 0.9, "frequency_penalty": 1, "repeat_penalty": 1.2}],
    ids=str,
)
def test_drafts_never_change_the_tokens(vocabulary, sampling, gbnf, rewind_limit):
    for seed in range(2):
        task = task_for(vocabulary, gbnf, seed=seed, logit_bias={vocabulary.eos: -20}, **sampling)
        plain, _ = generate(drafting_decoder(vocabulary, "none"), task)
        runs = {
            draft: generate(drafting_decoder(vocabulary, draft, rewind_limit), task)
            for draft in ("good", "wrong", "grammar")
        }
        assert all(tokens == plain for tokens, _ in runs.values())
        good, wrong = runs["good"][1], runs["wrong"][1]
        assert good.kept == good.drafted and good.passes < len(plain) / 3
        assert wrong.kept["model"] < wrong.drafted["model"] > 10
        assert bool(runs["grammar"][1].kept) == bool(gbnf)


def test_seeds_differ(vocabulary):
    decoder = drafting_decoder(vocabulary, "none")
    assert len({tuple(generate(decoder, task_for(vocabulary, seed=seed))[0]) for seed in range(5)}) == 5


@pytest.mark.parametrize("limit", [1, 2, 7, 40])
def test_drafts_stay_within_the_limit_and_the_context(vocabulary, limit):
    decoder = drafting_decoder(vocabulary, "good")
    decoder.context.capacity = len(PROMPT) + limit
    assert len(generate(decoder, task_for(vocabulary, limit=limit, temperature=0))[0]) == limit


@pytest.mark.parametrize(("rewind_limit", "least_cached"), [(None, 95), (0, 87), (4, 87)])
def test_the_previous_prefix_is_reused(vocabulary, rewind_limit, least_cached):
    decoder = drafting_decoder(vocabulary, "good", rewind_limit)
    generate(decoder, task_for(vocabulary))
    task = task_for(vocabulary, prompt=[*PROMPT[:95], 5, 5, 5])
    tokens, tally = generate(decoder, task)
    assert least_cached <= tally.cached <= 95
    assert tokens == generate(drafting_decoder(vocabulary, "none"), task)[0]


@pytest.mark.parametrize("rewind_limit", [None, 0, 4])
def test_any_history_of_requests_answers_like_a_fresh_start(vocabulary, rewind_limit):
    random, decoder, prompt = (
        np.random.default_rng(0),
        drafting_decoder(vocabulary, "wrong", rewind_limit),
        PROMPT,
    )
    for seed in range(25):
        task = task_for(vocabulary, prompt=prompt, limit=20, seed=seed)
        wanted = int(random.integers(1, 20))  # the reader leaves in the middle of a pass
        tokens = [step.token for _, step in zip(range(wanted), samples(decoder.start(task)), strict=False)]
        assert tokens == generate(drafting_decoder(vocabulary, "none"), task)[0][:wanted]
        history = [*prompt, *tokens]
        prompt = [
            *history[: random.integers(len(history) // 2, len(history) + 1)],
            *range(random.integers(150)),
        ]


def test_a_failed_pass_does_not_spoil_the_next_request(vocabulary):
    decoder, task = drafting_decoder(vocabulary, "none"), task_for(vocabulary)
    working = decoder.context.logits_after

    def failing(tokens):
        raise ModelError("out of memory")

    decoder.context.logits_after = failing
    with pytest.raises(ModelError):
        generate(decoder, task)
    decoder.context.logits_after = working
    assert generate(decoder, task)[0] == generate(drafting_decoder(vocabulary, "none"), task)[0]


@pytest.mark.parametrize(("unread", "batches"), [(150, [61, 64, 25]), (128, [64, 64]), (63, [63])])
def test_batches_end_on_round_positions_unless_that_takes_one_more(vocabulary, unread, batches):
    decoder, prompt = drafting_decoder(vocabulary, "none"), (PROMPT * 2)[: 3 + unread + 1]
    decoder.read_ahead(prompt[:3], lambda: False)
    decoder.start(task_for(vocabulary, prompt=prompt))
    assert decoder.context.batches == [3, *batches]


def test_cancelling_stops_within_a_batch_and_keeps_what_was_read(vocabulary):
    decoder, prompt = drafting_decoder(vocabulary, "none"), PROMPT * 5
    task = Task(
        prompt, 10, Sampling(), vocabulary.end_tokens, cancelled=lambda: len(decoder.context.batches) >= 2
    )
    assert generate(decoder, task)[0] == []
    assert generate(decoder, task_for(vocabulary, prompt=prompt))[1].cached == 2 * decoder.context.batch_size
