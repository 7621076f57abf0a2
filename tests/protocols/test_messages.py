"""Anthropic's Messages over HTTP, through Anthropic's own package wherever it can say what is meant."""

import json
import threading
from decimal import Decimal

import anthropic
import pytest

from edgeserve.server import streaming
from tests.actor import acting, turn

ROUTE = "/v1/messages"
HELLO = {"model": "any", "max_tokens": 500, "messages": [{"role": "user", "content": "Hello"}]}
BEGUN = {"role": "assistant", "content": "abc"}
THINKING = {"thinking": {"type": "adaptive"}}
NUMBER = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
TOOLS = {"tools": [{"name": "plot", "input_schema": NUMBER}]}
FULL_TURN = turn("Two of them.", ("plot", {"x": 1}), ("plot", {"x": 2.5}), reasoning="Hm")
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def actor(tokenizer):
    with acting(tokenizer, lambda prompt: actor.lines, n_ctx=2048) as actor:
        actor.lines = FULL_TURN
        actor.sdk = anthropic.Anthropic(base_url=actor.url, api_key="none", max_retries=0)
        yield actor


def ask(actor, stream, **fields):
    if not stream:
        return anthropic.types.Message.model_validate(actor.sdk.messages.create(**HELLO | fields).to_dict())
    with actor.sdk.messages.stream(**HELLO | fields) as events:
        return events.get_final_message()


def events_of(lines):
    """Each event's data, once its name is seen to be its type."""
    lines = filter(None, lines)
    for name, data in zip(lines, lines, strict=True):
        event = json.loads(data.removeprefix("data: "))
        assert name == f"event: {event['type']}"
        yield event


def streamed(actor, **fields):
    response = actor.client.post(ROUTE, json={**HELLO, **fields, "stream": True})
    return list(events_of(response.text.splitlines()))


@both_ways
def test_thinking_text_and_calls(actor, stream):
    message = ask(actor, stream, **THINKING, **TOOLS)
    thought, text, *uses = message.content
    assert (thought.thinking, text.text, message.stop_reason) == ("Hm", "Two of them.", "tool_use")
    assert [(use.name, use.input) for use in uses] == [("plot", {"x": 1}), ("plot", {"x": 2.5})]
    assert thought.signature and uses[0].id != uses[1].id


def test_the_order_of_events(actor):
    events = streamed(actor, **THINKING, **TOOLS)
    steps = list(dict.fromkeys((event["type"], event.get("index")) for event in events))
    blocks = [(f"content_block_{step}", index) for index in range(4) for step in ("start", "delta", "stop")]
    assert steps == [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]
    assert events[0]["message"]["usage"]["input_tokens"] == events[-2]["usage"]["input_tokens"]


@both_ways
@pytest.mark.parametrize(
    ("fields", "text", "reason", "sequence"),
    [
        ({}, "abc.def", "end_turn", None),
        ({"stop_sequences": ["x", "c."]}, "ab", "stop_sequence", "c."),
        ({"max_tokens": 2}, "ab", "max_tokens", None),
        ({"messages": [*HELLO["messages"], BEGUN]}, ".def", "end_turn", None),
    ],
)
def test_why_it_stopped(actor, stream, fields, text, reason, sequence):
    actor.lines = turn("abc.def")
    message = ask(actor, stream, **fields)
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (text, reason, sequence)


def test_a_full_context_is_not_max_tokens(actor):
    actor.lines = turn("x" * 200)
    assert ask(actor, False, system="y" * 1900).stop_reason == "model_context_window_exceeded"


def test_a_cut_call_is_never_presented_as_finished(actor, tokenizer):
    whole = ask(actor, False, **TOOLS)
    cut = {**TOOLS, "max_tokens": whole.usage.output_tokens - len(tokenizer.encode(".5}}\n</tool_call>"))}
    message = ask(actor, False, **cut)
    assert [block.type for block in message.content] == ["text", "tool_use"]
    assert message.stop_reason == "max_tokens"
    events = streamed(actor, **cut)
    assert [event["index"] for event in events if event["type"] == "content_block_start"] == [0, 1, 2]
    assert [event["index"] for event in events if event["type"] == "content_block_stop"] == [0, 1]


@pytest.mark.parametrize("number", ["0.99999999999999999999", "1e999"])
def test_arguments_are_passed_on_as_written(actor, number):
    actor.lines = turn("", ("plot", {"x": "NUMBER"})).replace('"NUMBER"', number)
    response = actor.client.post(ROUTE, json={**HELLO, **TOOLS, "tool_strict_level": "off"})
    assert response.json(parse_float=Decimal)["content"][0]["input"] == {"x": Decimal(number)}


def test_unconstrained_arguments_that_are_not_json_are_marked(actor):
    actor.lines = turn("", ("plot", {"x": "NUMBER"})).replace('"NUMBER"', "NaN")
    (use,) = ask(actor, False, **TOOLS, extra_body={"tool_strict_level": "off"}).content
    assert use.input == {"INVALID_JSON": '{"x": NaN}'}


def test_an_answer_is_held_to_its_format(client):
    schema = {"enum": [{"yes": 1}, {"no": 0}]}
    request = {**HELLO, "output_config": {"format": {"type": "json_schema", "schema": schema}}}
    assert json.loads(client.post(ROUTE, json=request).json()["content"][0]["text"]) in schema["enum"]


@both_ways
@pytest.mark.parametrize("joined", [False, True])
def test_the_billing_line_does_not_defeat_the_cache(actor, stream, joined):
    def usage(mark):
        texts = [f"x-anthropic-billing-header: cc_version=2.1; cch={mark};", "You are an agent."]
        system = "\n".join(texts) if joined else [{"type": "text", "text": text} for text in texts]
        return ask(actor, stream, system=system, **THINKING).usage

    first, second = usage("a1"), usage("b2")
    assert (second.input_tokens, second.cache_read_input_tokens) == (1, first.input_tokens - 1)
    assert "You are an agent." in actor.prompts[-1]


def test_tokens_are_counted_as_they_are_read_and_past_the_context(actor):
    request = {"model": "any", "messages": HELLO["messages"], **TOOLS}
    count = actor.sdk.messages.count_tokens(**request).input_tokens
    assert count == ask(actor, False, **TOOLS).usage.input_tokens
    assert actor.sdk.messages.count_tokens(**request, system="y" * 5000).input_tokens > count + 5000


def test_the_model_is_listed(actor):
    assert [(model.id, model.max_input_tokens) for model in actor.sdk.models.list()] == [("scripted", 2048)]


@both_ways
def test_overflow_is_worded_as_claude_code_expects(actor, stream):
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 2047 maximum"):
        ask(actor, stream, system="y" * 3000)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]: Anthropic's"),
        ({"tool_choice": {"type": "tool"}}, "needs the name"),
        ({"tool_choice": {"type": "any"}}, "no tools"),
        ({"mcp_servers": [{"type": "url", "name": "files"}]}, "calls no MCP server"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "keeps no threads"),
        ({"compaction": {"type": "summarize"}}, "does not compact"),
        ({"container": "container_1"}, "runs no code"),
    ],
    ids=str,
)
def test_a_refusal_has_anthropics_shape(client, change, cause):
    response = client.post(ROUTE, json=HELLO | change)
    body = response.json()
    assert response.status_code == 400
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert cause in body["error"]["message"]


def test_so_has_an_unknown_route(actor):
    with pytest.raises(anthropic.NotFoundError) as raised:
        actor.sdk.files.list()
    assert raised.value.body["error"]["type"] == "not_found_error"


@both_ways
def test_a_failure_reaches_the_client(actor, stream):
    actor.lines = None
    with pytest.raises(anthropic.APIStatusError) as raised:
        ask(actor, stream)
    assert raised.value.body["error"]["type"] == "api_error"


@pytest.mark.parametrize(("fields", "kind"), [(THINKING, "thinking"), ({}, "text")])
def test_a_waiting_stream_gets_pings_and_empty_deltas(actor, monkeypatch, fields, kind):
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.01)
    may_go_on = threading.Event()
    actor.script = lambda prompt: may_go_on.wait(60) and turn("Hi", reasoning="Hi")
    with actor.client.stream("POST", ROUTE, json={**HELLO, **fields, "stream": True}) as response:
        events = events_of(response.iter_lines())
        _, ping, start, *alive = (next(events) for _ in range(6))
        may_go_on.set()
        first_block = [event["delta"] for event in events if event.get("index") == 0 and "delta" in event]
    empty = {"type": "content_block_delta", "index": 0, "delta": {"type": f"{kind}_delta", kind: ""}}
    assert (start["content_block"]["type"], ping, alive) == (kind, {"type": "ping"}, [empty, ping, empty])
    assert "".join(delta.get(kind, "") for delta in first_block) == "Hi"
