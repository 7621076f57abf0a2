"""The test tools give the same bytes on every run, whatever ran before."""

import json

import httpx
import pytest
from typer.testing import CliRunner

from edgeserve.cli import app
from edgeserve.hub import resolve
from edgeserve.testing import Server, call
from tests.verify.samples import write_lines

TOOLS = {
    "chat/completions": {"type": "function", "function": {"name": "weather"}},
    "responses": {"type": "function", "name": "weather"},
    "messages": {"name": "weather", "input_schema": {"type": "object"}},
}


def asking(text):
    """Sampled, and with log probabilities, which show the least difference in the logits."""
    messages = [{"role": "user", "content": f"Answer in one short sentence. {text}"}]
    return {"messages": messages, "max_tokens": 6, "temperature": 1, "logprobs": True, "top_logprobs": 3}


@pytest.mark.parametrize("route", TOOLS)
def test_ids_and_times_repeat(edgeserve, request, route, stream):
    def run():
        server = Server(edgeserve._session, request.node)
        server.script(call("weather"), call("weather"))
        said = {"input" if route == "responses" else "messages": [{"role": "user", "content": "Hi"}]}
        body = {**said, "model": "any", "max_tokens": 99, "tools": [TOOLS[route]], "stream": stream}
        return [httpx.post(f"{server.base_url}/{route}", json=body).raise_for_status().text for _ in range(2)]

    first = run()
    assert first == run()
    assert first[0] != first[1]


def test_the_plugins_model_repeats(edgeserve, request):
    def last_answer(*texts):
        server = Server(edgeserve._session, request.node)
        server.model(resolve("smollm2:135m"), "--ctx", "512", "--threads", "1")
        url = f"{server.base_url}/chat/completions"
        return [httpx.post(url, json=asking(text), timeout=200).raise_for_status().text for text in texts][-1]

    assert last_answer("Why is the sky blue?", "Why is ice cold?") == last_answer("Hi", "Why is ice cold?")


def test_verify_repeats(tmp_path):
    texts = "Why is ice cold?", "Why is the sky blue?", "Why is ice cold?"
    cases = write_lines(tmp_path / "cases.jsonl", *map(asking, texts))
    flags = ["--model", "smollm2:135m", "--ctx", "512", "--threads", "1", "--out", str(tmp_path / "run")]
    assert CliRunner().invoke(app, ["verify", str(cases), *flags], catch_exceptions=False).exit_code == 0
    rows = (tmp_path / "run" / "results.jsonl").read_bytes().splitlines()
    first, _, again = (json.loads(row)["response"] | {"timings": None} for row in rows)
    assert first == again
