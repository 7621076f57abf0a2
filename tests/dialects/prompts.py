"""Messages as clients send them, and the prompts that come of them."""

import json

from edgeserve.chat.planner import Planner
from edgeserve.dialects import DIALECTS
from tests.turns import conversation, tool

TOOLS = [
    tool(
        "get_weather",
        {"days": {"type": "integer"}, "city": {"type": "string", "description": "As in <Zürich> & co."}},
        ["city"],
        description="Weather",
    ),
    tool("now", {}, description="Time"),
]


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, reasoning="", **calls):
    """Each of `calls` is an id, with a tool's name and its arguments."""
    message = {"role": "assistant", "content": text, "reasoning_content": reasoning}
    for id_, (name, arguments) in calls.items():
        spelled = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        call = {"id": id_, "type": "function", "function": {"name": name, "arguments": spelled}}
        message.setdefault("tool_calls", []).append(call)
    return message


def result(id_, text):
    return {"role": "tool", "tool_call_id": id_, "content": text}


ROUNDS = [
    user("Q1"),
    assistant("TEXT", "WHY1", a=("get_weather", {"city": "Oslo", "days": 2}), b=("now", {})),
    result("a", "R1"),
    result("b", "R2"),
    assistant("", "WHY2", c=("get_weather", {"city": ' Tromsø\n"N"', "near": [{"km": 1.5}], "sure": True})),
    result("c", "R3"),
    assistant("ANSWER", "WHY3"),
    user("Q2"),
    assistant("", "WHY4", d=("now", {})),
    result("d", "R4"),
]
#: Every request that a client makes in the course of those rounds.
HISTORIES = [
    [*opening, *ROUNDS[:length]] for opening in ([], [system("SYSTEM")]) for length in (1, 4, 6, 8, 10)
]
CHAT = [system("SYSTEM"), user("Q1"), assistant("ANSWER", "WHY"), user("Q2")]


def prompt_tokens(planner, messages, **request):
    return planner.prompter.prompt(conversation(messages=messages, **request)).tokens


def prompt(planner, messages, **request):
    pieces = planner.tokenizer.pieces
    return b"".join(pieces[token] for token in prompt_tokens(planner, messages, **request)).decode()


class _Carrying:
    """A vocabulary whose file carries another template."""

    def __init__(self, tokenizer, template):
        self._tokenizer, self._template = tokenizer, template

    def __getattr__(self, name):
        return getattr(self._tokenizer, name)

    def metadata(self, key):
        return self._template if key == "tokenizer.chat_template" else self._tokenizer.metadata(key)


def carrying(planner, template, dialect=None):
    """The planner of the same model in a file with `template`, which is None for no template."""
    return Planner(_Carrying(planner.tokenizer, template), 8192, dialect=DIALECTS.get(dialect))
