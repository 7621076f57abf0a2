import pytest
from openai import OpenAI

from tests.scripted import reciting

ROUTE = "/v1/completions"


@pytest.fixture
def complete(client):
    with OpenAI(base_url=f"{client.base_url}/v1", api_key="none", max_retries=0) as openai:
        yield lambda **request: openai.completions.create(
            model="any", **{"max_tokens": 12, "seed": 1, **request}
        )


def test_a_prompt_is_continued_as_it_is_with_markers_both_ways(model, complete):
    prompt, script = "<|im_start|>user\nHi", "!<|im_start|><tool_call>{ é🦉\n"
    tokens = model.tokenizer.encode(prompt)
    model.logits_after = reciting(model.tokenizer, tokens, model.tokenizer.encode(script))
    for spelled in (prompt, tokens, [prompt], [tokens]):
        answer = complete(prompt=spelled, max_tokens=100, echo=True)
        assert [(choice.text, choice.finish_reason) for choice in answer.choices] == [
            (prompt + script, "stop")
        ]
        assert answer.usage.prompt_tokens == len(tokens)
    assert complete(prompt=prompt, max_tokens=100, stop="{").choices[0].text == script.partition("{")[0]


@pytest.mark.parametrize("echo", [False, True])
def test_a_stream_of_many_choices_adds_up_to_the_whole(complete, echo):
    request = {"prompt": ["a", "bc"], "n": 2, "echo": echo}
    whole = complete(**request)
    *chunks, last = complete(**request, stream=True, stream_options={"include_usage": True})
    parts = [choice for chunk in chunks for choice in chunk.choices]
    texts = ["".join(part.text for part in parts if part.index == index) for index in range(4)]
    assert texts == [choice.text for choice in whole.choices] and len(set(texts)) == 4
    assert [part.finish_reason for part in parts if part.finish_reason] == ["length"] * 4
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (3, 48)
    assert not echo or [text[0] for text in texts] == list("aabb")


def test_a_grammar_holds_a_model_that_knows_nothing(complete):
    (choice,) = complete(prompt="Well?", extra_body={"grammar": 'root ::= "yes" | "no"'}).choices
    assert (choice.text, choice.finish_reason) in [("yes", "stop"), ("no", "stop")]


def test_log_probabilities(model, complete):
    model.logits_after = reciting(model.tokenizer, [ord("a")], model.tokenizer.encode("é is🦉!"))
    logprobs = complete(prompt="a", logprobs=2).choices[0].logprobs
    assert logprobs.tokens == ["é", " is", r"\xf0\x9f", r"\xa6", r"\x89", "!"]
    assert (logprobs.text_offset[:3], logprobs.text_offset[-1]) == ([0, 1, 4], 5)
    assert sorted(logprobs.top_logprobs[0].values()) == pytest.approx([-60, 0])


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"prompt": None}, "prompt"),
        ({"prompt": ""}, "empty"),
        ({"prompt": []}, "empty"),
        ({"prompt": [1, "a"]}, "list of token ids"),
        ({"prompt": [True]}, "list of token ids"),
        ({"prompt": [1, -1]}, "token -1"),
        ({"prompt": [[1], [2**40]], "echo": True}, f"token {2**40}"),
        ({"prompt": "x" * 4096}, "maximum context length is 4096"),
        ({"prompt": ["a", "x" * 4096]}, "maximum context length is 4096"),
        ({"prompt": ["a", ""]}, "empty"),
        ({"prompt": ["a"] * 65, "n": 2}, "128 choices"),
        ({"grammar": "root ::= root"}, "grammar is unusable"),
        ({"suffix": "end"}, "suffix"),
        ({"best_of": 3}, "best_of"),
        ({"echo": True, "logprobs": 0}, "drop echo or logprobs"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_what_cannot_be_done_is_refused(client, request_, words, stream):
    response = client.post(ROUTE, json={"prompt": "a", "max_tokens": 1, "stream": stream, **request_})
    assert response.status_code == 400 and words in response.json()["error"]["message"]


def test_tokens_there_and_back(client, tokenizer):
    def tokenize(**request):
        return client.post("/tokenize", json=request).json()["tokens"]

    text = "<|im_end|> the é🦉\0" + "x" * 5000
    for parse_special in (True, False):
        tokens = tokenize(content=text, parse_special=parse_special)
        assert (tokens[0] == tokenizer.eos) == parse_special
        assert client.post("/detokenize", json={"tokens": tokens}).json() == {"content": text}
    pieces = [token["piece"] for token in tokenize(content="é🦉", with_pieces=True)]
    assert pieces == ["é", [0xF0, 0x9F], [0xA6], [0x89]]
    assert tokenize(content="") == []


def test_one_bos_is_added_where_the_model_wants_it(client, complete, tokenizer, monkeypatch):
    monkeypatch.setattr(tokenizer, "wants_bos", True)
    for text in ("a", "<|im_start|>a"):
        answer = client.post("/tokenize", json={"content": text, "add_special": True})
        assert answer.json()["tokens"] == [tokenizer.bos, ord("a")]
        assert complete(prompt=text).usage.prompt_tokens == 2
    assert complete(prompt=[ord("a")]).usage.prompt_tokens == 1


@pytest.mark.parametrize("tokens", [[-1], [10**6], ["1"], None])
def test_detokenize_refuses_what_is_no_token(client, tokens):
    response = client.post("/detokenize", json={"tokens": tokens})
    assert response.status_code == 400 and response.json()["error"]["param"].startswith("tokens")
