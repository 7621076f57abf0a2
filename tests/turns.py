"""Running one turn in process, and adding up its events."""

import json
from dataclasses import dataclass, field

from edgeserve.api.chat_request import ChatRequest
from edgeserve.chat import Engine
from edgeserve.decode import Decoder, GrammarDrafter
from edgeserve.events import Arguments, CallStart, Finish, Reasoning, Text
from tests.scripted import ScriptedContext, reciting


def tool(name, properties=None, required=None, **function):
    if properties is not None:
        required = list(properties) if required is None else required
        function["parameters"] = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, **function}}


WEATHER = tool("get_weather", {"city": {"type": "string"}, "days": {"type": "integer"}}, ["city"])
NOW = tool("now")


def conversation(**request):
    """From the fields of a chat completion request."""
    return ChatRequest.model_validate(
        {"messages": [{"role": "user", "content": "Hi"}], **request}
    ).conversation()


@dataclass
class Turn:
    events: list
    reasoning: str = ""
    text: str = ""
    written_calls: list = field(default_factory=list)  # [name, arguments as text]
    finish: Finish | None = None

    def __post_init__(self):
        for event in self.events:
            match event:
                case Reasoning(text):
                    self.reasoning += text
                case Text(text):
                    self.text += text
                case CallStart(name):
                    self.written_calls.append([name, ""])
                case Arguments(text):
                    self.written_calls[-1][1] += text
                case Finish():
                    self.finish = event

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.written_calls]


def run(planner, logits_after, job):
    context = ScriptedContext(planner.vocabulary, logits_after, capacity=2**20)
    decoder = Decoder(context, [GrammarDrafter(planner.vocabulary)], context.clock)
    return Turn(list(Engine(planner, decoder).run(job)))


def recite(planner, script, **request):
    """The turn of a model that wants to write `script`, which is text or tokens."""
    job = planner.prepare(conversation(**{"temperature": 0, "max_tokens": 2000, **request}))
    tokens = planner.vocabulary.encode(script) if isinstance(script, str) else script
    return run(planner, reciting(planner.vocabulary, job.task.prompt, tokens), job)


def attempt(planner, *scripts, **request):
    """The turn of a model that writes the next of `scripts` at each try, and the prompts that it read."""
    vocabulary, prompts, models = planner.vocabulary, [], []
    context = ScriptedContext(vocabulary, lambda tokens: models[-1](tokens), capacity=2**20)
    decoder = Decoder(context, [GrammarDrafter(vocabulary)], context.clock)
    start = decoder.start

    def rehearse(task):
        models.append(reciting(vocabulary, task.prompt, vocabulary.encode(scripts[len(prompts)])))
        prompts.append(vocabulary.spell(task.prompt).decode())
        return start(task)

    decoder.start = rehearse
    job = planner.prepare(conversation(**{"temperature": 0, "max_tokens": 4000, **request}))
    return Engine(planner, decoder).run(job), prompts


def insist(planner, script, **request):
    return list(attempt(planner, *[script] * 3, **request)[0])
