import pytest

from edgeserve.chat.planner import Planner
from edgeserve.errors import RequestError
from edgeserve.types import Call, Message, Tool
from tests.turns import NOW, WEATHER, conversation


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ([{"type": "text", "text": "a"}, "b", {"type": "text", "text": None}], "a\nb"),
        (
            [{"type": "text", "text": "a"}, {"type": "image_url"}],
            "a\n[image omitted: this model reads only text]",
        ),
        ([{"temp": 3, "type": ["rain"]}], '[{"temp": 3, "type": ["rain"]}]'),
        ([{"text": "a", "score": 1}], '[{"text": "a", "score": 1}]'),
        ({"é": [1, 2]}, '{"é": [1, 2]}'),
        (0, "0"),
        ([], ""),
        (
            [{"type": "image", "data": "AA", "mimeType": "image/png"}],
            "[image omitted: this model reads only text]",
        ),
    ],
)
def test_a_result_loses_nothing_whatever_its_form(content, text):
    (message,) = conversation(messages=[{"role": "tool", "tool_call_id": 1, "content": content}]).messages
    assert (message.content, message.call_id) == (text, "1")


def test_older_and_foreign_calls_are_history_too():
    messages = [
        {"role": "assistant", "function_call": {"name": "now", "arguments": {"zone": "UTC"}}},
        {"role": "function", "name": "now", "content": "noon"},
        {
            "role": "assistant",
            "tool_calls": [{"id": 7, "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
        },
    ]
    old, result, custom = conversation(messages=messages).messages
    assert (old.calls, result.role) == ((Call("", "now", '{"zone": "UTC"}'),), "tool")
    assert custom.calls == (Call("7", "sh", "ls"),)


@pytest.mark.parametrize("depth", [100, 700, 5000])
def test_deeply_nested_arguments_in_history_are_served(tokenizer, depth):
    arguments = f'{{"a": {"[" * depth}{"]" * depth}}}'
    messages = [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}]
    prompt = Planner(tokenizer, 2**15).prepare(conversation(messages=messages)).turn.prompt
    assert arguments.encode() in tokenizer.detokenize(prompt)


def test_minus_one_means_what_it_does_to_other_servers():
    asked = conversation(seed=-1, max_tokens=-1, top_k=-1, reasoning_budget_tokens=-1)
    assert (asked.sampling, asked.max_tokens, asked.thinking.budget) == ({"top_k": 0}, None, None)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrow_the_offer(mode):
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NOW]}}
    asked = conversation(tools=[WEATHER, NOW], tool_choice=allowed)
    assert ([tool.name for tool in asked.tools], asked.tool_choice, asked.only_tool) == (["now"], mode, None)


def test_an_allowed_tool_must_be_declared():
    with pytest.raises(RequestError, match="'now', which is not in tools"):
        conversation(
            tools=[WEATHER], tool_choice={"type": "allowed_tools", "allowed_tools": {"tools": [NOW]}}
        )


def test_a_system_message_may_add_tools():
    messages = [{"role": "user", "content": "Hi"}, {"role": "system", "tools": [NOW]}]
    asked = conversation(messages=messages, tools=[WEATHER])
    assert asked.tools == conversation(tools=[WEATHER, NOW]).tools
    assert asked.messages == (Message("user", "Hi"), Message("system", tools=(Tool("now"),)))
    hidden = {"type": "allowed_tools", "allowed_tools": {"tools": [WEATHER]}}
    assert conversation(messages=messages, tools=[WEATHER], tool_choice=hidden).messages == asked.messages[:1]
    with pytest.raises(RequestError, match="2,048 tools"):
        conversation(messages=messages, tools=[WEATHER] * 2048)
