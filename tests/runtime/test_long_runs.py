"""No text overflows the tokenizer's stack, and the cuts that see to it leave ordinary text as it was."""

import base64
import json
import random
from functools import cache
from pathlib import Path

import pytest

from edgeserve.chat.planner import Planner
from edgeserve.runtime import IsolatedTokenizer, LlamaTokenizer
from edgeserve.runtime.tokenizer import tokenize
from tests.toys import write_toy
from tests.turns import conversation, tool
from tests.vocabularies import write_vocabulary

FATAL_LENGTH = 40_000  # DeepSeek's regex overflows a stack of 8 MB at about 26,750
#: Each is repeated to make a run that some regex takes in one match.
UNITS = [
    *(" ", "\n", "\t", "\r\n", " \n", "\u3000", "\xa0 ", "\x85", "\x0b\x0c", "\n/"),
    *("a", "A", "aB", "é", "e\u0301", "\u0301", "中", "あ", "한", "ก", "a b", "a\u200d"),
    *("7", "٣", "²", "!", "=-", "_", "'", "🦉", "\0", "\x1c", "!\x1c", "\u200b", "。\u3000", "\ue000"),
]


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    return cache(lambda family: write_toy(family, folder / f"{family}.gguf"))


def request_with_a_run(rng):
    """A run that is whole in one field, or forms only once messages are joined."""
    unit = rng.choice(UNITS)
    run = unit * (FATAL_LENGTH // len(unit))
    size = rng.choice([500, 2000, FATAL_LENGTH])
    pieces = [run[at : at + size] for at in range(0, len(run), size)]
    hello = {"role": "user", "content": "Hello"}
    calls = [{"id": "c", "function": {"name": "t", "arguments": json.dumps({"a": run})}}]
    result = {"role": "tool", "tool_call_id": "c", "content": run}
    return rng.choice(
        [
            {"messages": [{"role": "user", "content": piece} for piece in pieces]},
            {"messages": [*({"role": "system", "content": piece} for piece in pieces), hello]},
            {"messages": [hello, *({"role": "assistant", "content": piece} for piece in pieces), hello]},
            {"messages": [hello, {"role": "assistant", "tool_calls": calls}, result]},
            {"messages": [hello], "tools": [tool("t", {"a": {"enum": [[[]]] * 9000}}, description=run)]},
        ]
    )


@pytest.mark.parametrize("family", ["deepseek-v4", "kimi-k2"])
def test_a_rendered_prompt_with_a_long_run_is_tokenized_without_loss(file_of, family, monkeypatch):
    tokenizer = IsolatedTokenizer(file_of(family))  # so that a crash fails this test alone
    prompter, rng = Planner(tokenizer, 2**20).prompter, random.Random(family)
    texts, encode = [], tokenizer.encode_parts
    monkeypatch.setattr(
        tokenizer, "encode_parts", lambda parts: texts.append("".join(parts)) or encode(parts)
    )
    spaces = {"messages": [{"role": "user", "content": " " * 2000}] * 14}
    for request in [spaces, *(request_with_a_run(rng) for _ in range(10))]:
        texts.clear()
        tokens = prompter.prompt(conversation(**request)).tokens
        assert tokenizer.detokenize(tokens).decode().endswith(texts[0])  # after any BOS


@pytest.mark.parametrize("pre", ["deepseek-v3", "deepseek-llm", "gpt-4o", "exaone-moe", "bloom"])
def test_each_kind_of_regex_survives_each_kind_of_run(tmp_path, pre):
    tokenizer = IsolatedTokenizer(write_vocabulary(tmp_path / "v.gguf", pre=pre))
    for unit in ["a b", "\n/", "!\x1c", "。\u3000", *random.Random(pre).sample(UNITS, 4)]:
        text = "!" + unit * (FATAL_LENGTH // len(unit))
        assert tokenizer.detokenize(tokenizer.encode(text)).decode() == text


@pytest.mark.parametrize("family", ["deepseek-v4", "kimi-k2"])
def test_ordinary_text_keeps_its_tokens(file_of, family):
    tokenizer, rng = LlamaTokenizer.load(file_of(family)), random.Random(0)
    source = Path(random.__file__).read_text("utf-8")
    data = [{"id": rng.random(), "file_name": word} for word in source.split()[:500] if word.isalpha()]
    for text in [
        source,
        json.dumps(source),
        json.dumps(data, separators=(",", ":")),
        json.dumps([rng.randrange(10**6) for _ in range(2000)], separators=(",", ":")),
        base64.b64encode(rng.randbytes(9000)).decode(),
        rng.randbytes(9000).hex(),
        "今天天气很好\uff0c我们去公园散步。" * 500,
        "word after word " * 1000,
    ]:
        assert tokenizer.encode(text) == tokenize(tokenizer.handle, text)
