"""Each drafter, and their chain, against a target that recites a text where passes cost the same."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edgeserve.decode import (
    Decoder,
    GrammarDrafter,
    LookupDrafter,
    ModelDrafter,
    Outline,
    Sampling,
    Task,
)
from edgeserve.decode.draft import Draft
from edgeserve.decode.sampling import Sampler
from edgeserve.grammar import compile_schema
from edgeserve.runtime import Vocabulary
from tests.scripted import ScriptedContext, generate, reciting
from tests.toys import write_toy

CODE = "".join(
    f'def greet_{name}(person):\n    """Say hello."""\n    print("Hello, {name}\\n", person["{name}"])\n\n'
    for name in ("ada", "grace", "edsger", "barbara")
)
PROSE = "The internationalization committee met on 2031-03-09, and unanimously approved 1250 amendments. " * 2


def strings(*keys):
    properties = {key: {"type": "string"} for key in keys}
    return {"type": "object", "properties": properties, "required": list(keys), "additionalProperties": False}


def recite(vocabulary, drafters, prompt, text, schema=None, times=1):
    prompt, script = vocabulary.encode(prompt), vocabulary.encode(text)
    context = ScriptedContext(vocabulary, reciting(vocabulary, prompt, script))
    task = Task(prompt, 2000, Sampling(temperature=0), vocabulary.end_tokens)
    if schema:
        matcher = vocabulary.matcher(compile_schema(schema).gbnf)
        task = replace(task, matcher=matcher, outline=Outline(schema["properties"]))
    decoder = Decoder(context, drafters, context.clock)
    for _ in range(times):
        tokens, tally = generate(decoder, task)
        assert tokens == [*script, vocabulary.eos]
    return tally, len(script)


def draft_model(vocabulary, target, text):
    """A small model that knows `text`, however the start of it was tokenized."""
    wanted = text.encode()

    def logits_after(tokens):
        read, logits = vocabulary.spell(tokens), np.zeros(vocabulary.size)
        rest = wanted[len(read) :].decode(errors="ignore") if wanted.startswith(read) else ""
        logits[[*vocabulary.encode(rest[:40]), vocabulary.eos][0]] = 30
        return logits

    return ModelDrafter(ScriptedContext(vocabulary, logits_after), target, clock=lambda: 0)


def test_the_grammar_drafts_keys_in_their_declared_order(vocabulary):
    text = '{"zebra": "a", "apple": "b", "zero": "c"}'
    tally, _ = recite(
        vocabulary, [GrammarDrafter(vocabulary)], "?", text, strings("zebra", "apple", "zero"), times=2
    )
    assert tally.kept == tally.drafted and tally.passes <= 8


@pytest.mark.parametrize("spacing", [{"separators": (",", ":")}, {"indent": 2}])
def test_the_grammar_learns_a_models_spacing(vocabulary, spacing):
    text, schema = json.dumps({"zebra": "a", "apple": "b"}, **spacing), strings("zebra", "apple")
    first, _ = recite(vocabulary, [GrammarDrafter(vocabulary)], "?", text, schema)
    later, _ = recite(vocabulary, [GrammarDrafter(vocabulary)], "?", text, schema, times=4)
    assert first.kept != first.drafted and later.kept == later.drafted


def test_lookup_follows_a_copy_through_a_change(vocabulary):
    tally, length = recite(
        vocabulary, [LookupDrafter(vocabulary)], CODE + "Again:", CODE.replace("grace", "alan")
    )
    assert length / tally.passes > 8


@pytest.mark.parametrize("source", [CODE, json.dumps({"old": CODE})], ids=["plain", "an earlier call"])
def test_lookup_finds_text_that_is_copied_into_a_json_string(vocabulary, source):
    text = json.dumps({"new": CODE})
    tally, length = recite(vocabulary, [LookupDrafter(vocabulary)], source + "Again:", text, strings("new"))
    assert length / tally.passes > 12


def test_one_draft_chains_the_grammar_a_value_and_the_grammar_again(vocabulary):
    text = '{"country": "Norway", "largest_city": "Oslo"}'
    drafters = [GrammarDrafter(vocabulary), draft_model(vocabulary, vocabulary, "?" + text)]
    tally, length = recite(vocabulary, drafters, "?", text, strings("country", "largest_city"), times=3)
    assert tally.passes <= 2 and tally.kept["grammar"] > length / 2 and tally.kept["model"] >= 9


@pytest.fixture(scope="module")
def vocabularies(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    families = ("kimi-k2", "deepseek-v4", "qwen2.5", "deepseek-r1-distill")
    return {family: Vocabulary.load(write_toy(family, folder / family)) for family in families}


@pytest.mark.parametrize(
    ("target", "draft"), [("kimi-k2", "deepseek-v4"), ("deepseek-v4", "kimi-k2"), ("kimi-k2", "qwen2.5")]
)
def test_a_model_with_another_vocabulary_drafts_through_text(vocabularies, target, draft):
    target, text = vocabularies[target], json.dumps({"minutes": PROSE})
    drafter = draft_model(vocabularies[draft], target, "Write:" + text)
    tally, length = recite(target, [drafter], "Write:", text, strings("minutes"))
    assert tally.kept["model"] > (0.8 if draft != "qwen2.5" else 0.4) * length


def test_renamed_markers_are_mapped_by_their_place(vocabularies):
    target, draft = vocabularies["deepseek-r1-distill"], vocabularies["qwen2.5"]
    prompt, script = target.encode("<｜User｜>Hi<｜Assistant｜>"), target.encode(PROSE)
    drafter = ModelDrafter(ScriptedContext(draft, reciting(draft, prompt, script)), target, clock=lambda: 0)
    tally, length = recite(target, [drafter], "<｜User｜>Hi<｜Assistant｜>", PROSE)
    assert length / tally.passes > 15


def test_a_call_that_quotes_the_question_takes_one_pass(vocabulary):
    schema = strings("city", "days")
    schema["properties"]["days"] = {"type": "integer"}
    question, text = "Is it dry in New York for 14 days?", '{"city": "New York", "days": 14}'
    tally, _ = recite(vocabulary, [GrammarDrafter(vocabulary)], question, text, schema, times=3)
    assert tally.passes == 1 and tally.kept["lookup"] >= len("New York14")


def test_lookup_renames_a_word_that_it_has_seen_renamed(vocabulary):
    code = "def describe_all(person):\n    log(person.id)\n    if person: save(person)\n    return person\n"
    renamed, copied = (
        recite(vocabulary, [LookupDrafter(vocabulary)], code, text)[0]
        for text in (code.replace("person", "somebody"), code)
    )
    assert renamed.passes - copied.passes < 2 * len("somebody")  # of five, only the first is spelled out


def test_lookup_copies_as_well_when_a_request_is_sent_again(vocabulary):
    first, again = (recite(vocabulary, [LookupDrafter(vocabulary)], CODE, CODE, times=n)[0] for n in (1, 2))
    assert again.passes <= first.passes


def lookup(vocabulary, prompt, written):
    drafter, sampling = LookupDrafter(vocabulary), Sampling(temperature=0)
    drafter.begin(Task(vocabulary.encode(prompt), 2000, sampling, vocabulary.end_tokens))
    draft = Draft(vocabulary.encode(written), None, Sampler(sampling, vocabulary.size), 32)
    return drafter.guess(draft)


def test_lookup_trusts_a_recurring_phrase_less_than_as_much_code(vocabulary):
    phrase, code = (
        lookup(vocabulary, f"1.{text} and so on and on", f"2.{text}")[0].prior
        for text in (" the tilt of the axis", " tilt = axis[0](sun)")
    )
    assert phrase < 0.5 < code


def test_lookup_rejoins_a_recurring_phrase_less_readily_than_code(vocabulary):
    def prior_after_a_change(copied, change):
        drafter, sampling = LookupDrafter(vocabulary), Sampling(temperature=0)
        prompt, output = f"1.{copied}old and so on and on", vocabulary.encode(f"2.{copied}{change}")
        drafter.begin(Task(vocabulary.encode(prompt), 2000, sampling, vocabulary.end_tokens))
        for length in range(len(output) + 1):
            guesses = drafter.guess(Draft(output[:length], None, Sampler(sampling, vocabulary.size), 32))
        assert vocabulary.spell(guess.token for guess in guesses).startswith(b" and so")
        return guesses[0].prior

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
def test_a_new_code_block_is_guessed_to_be_the_last_one_and_no_more(vocabulary, written, guessed):
    prompt = "```\nprint(1)\n```\nNow this:\n```py\ntotal = sum(prices)\n```\nTidy it up.\n"
    assert vocabulary.spell(guess.token for guess in lookup(vocabulary, prompt, written)).decode() == guessed
