"""Each drafter, and their chain, against a target that recites a text where passes cost the same."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edgeserve.engine.request import GenerationRequest, GrammarHints
from edgeserve.engine.sampler import Sampler, SamplingParams
from edgeserve.grammar import compile_schema
from edgeserve.runtime import LlamaTokenizer
from edgeserve.speculation.draft_model import ModelDrafter
from edgeserve.speculation.drafter import Draft
from edgeserve.speculation.grammar import GrammarDrafter
from edgeserve.speculation.lookup import LookupDrafter
from tests.scripted import ScriptedContext, engine_for, generate, reciting
from tests.toys import write_toy

CODE = "".join(
    f'def greet_{name}(person):\n    """Say hello."""\n    print("Hello, {name}\\n", person["{name}"])\n\n'
    for name in ("ada", "grace", "edsger", "barbara")
)
PROSE = "The internationalization committee met on 2031-03-09, and unanimously approved 1250 amendments. " * 2


def strings(*keys):
    properties = {key: {"type": "string"} for key in keys}
    return {"type": "object", "properties": properties, "required": list(keys), "additionalProperties": False}


def recite(tokenizer, drafters, prompt, text, schema=None, times=1):
    prompt, script = tokenizer.encode(prompt), tokenizer.encode(text)
    context = ScriptedContext(tokenizer, reciting(tokenizer, prompt, script))
    request = GenerationRequest(prompt, 2000, SamplingParams(temperature=0), tokenizer.end_tokens)
    if schema:
        hints = GrammarHints(tuple(schema["properties"]))
        request = replace(request, gbnf=compile_schema(schema).gbnf, hints=hints)
    engine = engine_for(context, drafters, context.clock)
    for _ in range(times):
        tokens, stats = generate(engine, request)
        assert tokens == [*script, tokenizer.eos]
    return stats, len(script)


def draft_model(tokenizer, target, text):
    """A small model that knows `text`, however the start of it was tokenized."""
    wanted = text.encode()

    def logits_after(tokens):
        read, logits = tokenizer.detokenize(tokens), np.zeros(tokenizer.size)
        rest = wanted[len(read) :].decode(errors="ignore") if wanted.startswith(read) else ""
        logits[[*tokenizer.encode(rest[:40]), tokenizer.eos][0]] = 30
        return logits

    return ModelDrafter(ScriptedContext(tokenizer, logits_after), target, clock=lambda: 0)


def test_the_grammar_drafts_keys_in_their_declared_order(tokenizer):
    text = '{"zebra": "a", "apple": "b", "zero": "c"}'
    stats, _ = recite(
        tokenizer, [GrammarDrafter(tokenizer)], "?", text, strings("zebra", "apple", "zero"), times=2
    )
    assert stats.accepted == stats.drafted and stats.passes <= 8


@pytest.mark.parametrize("spacing", [{"separators": (",", ":")}, {"indent": 2}])
def test_the_grammar_learns_a_models_spacing(tokenizer, spacing):
    text, schema = json.dumps({"zebra": "a", "apple": "b"}, **spacing), strings("zebra", "apple")
    first, _ = recite(tokenizer, [GrammarDrafter(tokenizer)], "?", text, schema)
    later, _ = recite(tokenizer, [GrammarDrafter(tokenizer)], "?", text, schema, times=4)
    assert first.accepted != first.drafted and later.accepted == later.drafted


def test_lookup_follows_a_copy_through_a_change(tokenizer):
    stats, length = recite(
        tokenizer, [LookupDrafter(tokenizer)], CODE + "Again:", CODE.replace("grace", "alan")
    )
    assert length / stats.passes > 8


@pytest.mark.parametrize("source", [CODE, json.dumps({"old": CODE})], ids=["plain", "an earlier call"])
def test_lookup_finds_text_that_is_copied_into_a_json_string(tokenizer, source):
    text = json.dumps({"new": CODE})
    stats, length = recite(tokenizer, [LookupDrafter(tokenizer)], source + "Again:", text, strings("new"))
    assert length / stats.passes > 12


def test_one_draft_chains_the_grammar_a_value_and_the_grammar_again(tokenizer):
    text = '{"country": "Norway", "largest_city": "Oslo"}'
    drafters = [GrammarDrafter(tokenizer), draft_model(tokenizer, tokenizer, "?" + text)]
    stats, length = recite(tokenizer, drafters, "?", text, strings("country", "largest_city"), times=3)
    assert stats.passes <= 2 and stats.accepted["grammar"] > length / 2 and stats.accepted["model"] >= 9


@pytest.fixture(scope="module")
def vocabularies(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    families = ("kimi-k2", "deepseek-v4", "qwen2.5", "deepseek-r1-distill")
    return {family: LlamaTokenizer.load(write_toy(family, folder / family)) for family in families}


@pytest.mark.parametrize(
    ("target", "draft"), [("kimi-k2", "deepseek-v4"), ("deepseek-v4", "kimi-k2"), ("kimi-k2", "qwen2.5")]
)
def test_a_model_with_another_vocabulary_drafts_through_text(vocabularies, target, draft):
    target, text = vocabularies[target], json.dumps({"minutes": PROSE})
    drafter = draft_model(vocabularies[draft], target, "Write:" + text)
    stats, length = recite(target, [drafter], "Write:", text, strings("minutes"))
    assert stats.accepted["model"] > (0.8 if draft != "qwen2.5" else 0.4) * length


def test_renamed_markers_are_mapped_by_their_place(vocabularies):
    target, draft = vocabularies["deepseek-r1-distill"], vocabularies["qwen2.5"]
    prompt, script = target.encode("<｜User｜>Hi<｜Assistant｜>"), target.encode(PROSE)
    drafter = ModelDrafter(ScriptedContext(draft, reciting(draft, prompt, script)), target, clock=lambda: 0)
    stats, length = recite(target, [drafter], "<｜User｜>Hi<｜Assistant｜>", PROSE)
    assert length / stats.passes > 15


def test_a_call_that_quotes_the_question_takes_one_pass(tokenizer):
    schema = strings("city", "days")
    schema["properties"]["days"] = {"type": "integer"}
    question, text = "Is it dry in New York for 14 days?", '{"city": "New York", "days": 14}'
    stats, _ = recite(tokenizer, [GrammarDrafter(tokenizer)], question, text, schema, times=3)
    assert stats.passes == 1 and stats.accepted["lookup"] >= len("New York14")


def test_lookup_renames_a_word_that_it_has_seen_renamed(tokenizer):
    code = "def describe_all(person):\n    log(person.id)\n    if person: save(person)\n    return person\n"
    renamed, copied = (
        recite(tokenizer, [LookupDrafter(tokenizer)], code, text)[0]
        for text in (code.replace("person", "somebody"), code)
    )
    assert renamed.passes - copied.passes < 2 * len("somebody")  # of five, only the first is spelled out


def test_lookup_copies_as_well_when_a_request_is_sent_again(tokenizer):
    first, again = (recite(tokenizer, [LookupDrafter(tokenizer)], CODE, CODE, times=n)[0] for n in (1, 2))
    assert again.passes <= first.passes


def lookup(tokenizer, prompt, written):
    drafter, sampling = LookupDrafter(tokenizer), SamplingParams(temperature=0)
    drafter.begin(GenerationRequest(tokenizer.encode(prompt), 2000, sampling, tokenizer.end_tokens))
    draft = Draft(tokenizer.encode(written), None, Sampler(sampling, tokenizer.size), 32)
    return drafter.propose(draft)


def test_lookup_trusts_a_recurring_phrase_less_than_as_much_code(tokenizer):
    phrase, code = (
        lookup(tokenizer, f"1.{text} and so on and on", f"2.{text}")[0].prior
        for text in (" the tilt of the axis", " tilt = axis[0](sun)")
    )
    assert phrase < 0.5 < code


def test_lookup_rejoins_a_recurring_phrase_less_readily_than_code(tokenizer):
    def prior_after_a_change(copied, change):
        drafter, sampling = LookupDrafter(tokenizer), SamplingParams(temperature=0)
        prompt, output = f"1.{copied}old and so on and on", tokenizer.encode(f"2.{copied}{change}")
        drafter.begin(GenerationRequest(tokenizer.encode(prompt), 2000, sampling, tokenizer.end_tokens))
        for length in range(len(output) + 1):
            proposed = drafter.propose(Draft(output[:length], None, Sampler(sampling, tokenizer.size), 32))
        assert tokenizer.detokenize(drafted.token for drafted in proposed).startswith(b" and so")
        return proposed[0].prior

    phrase, code = " for this you might need an ", " for x in range(need[0]): y "
    assert prior_after_a_change(phrase, "other") < 0.5 < prior_after_a_change(code, "other")


@pytest.mark.parametrize(
    ("written", "guessed"),
    [
        ("Here:\n```python\n", "total = sum(prices)\n```"),
        ("Here:\n```python\ntotal = sum(prices)\n``", "`"),
        ("Here:\n```python\ntotal = sum(prices)\n```", ""),
    ],
)
def test_a_new_code_block_is_guessed_to_be_the_last_one_and_no_more(tokenizer, written, guessed):
    prompt = "```\nprint(1)\n```\nNow this:\n```py\ntotal = sum(prices)\n```\nTidy it up.\n"
    assert (
        tokenizer.detokenize(drafted.token for drafted in lookup(tokenizer, prompt, written)).decode()
        == guessed
    )
