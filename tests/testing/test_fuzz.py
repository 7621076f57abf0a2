import json
import math
from random import Random

import openai
import pytest

from edgeserve.grammar import SchemaError, compile_arguments, compile_schema
from edgeserve.testing.fuzz import Walker, draw
from tests.grammar.corpora import tool_schemas
from tests.grammar.engine import Language
from tests.grammar.random_schemas import random_schema
from tests.grammar.test_random_schemas import Oracle
from tests.testing.protocols import CITY, Completions
from tests.turns import tool

HI = [{"role": "user", "content": "Hi"}]


def drawn(schema, count=300):
    compiled, rng = compile_schema(schema), Random(0)
    return [json.loads(draw(compiled, schema, rng)) for _ in range(count)]


def test_rounds_of_calls_end_in_text(edgeserve, chat, stream):
    edgeserve.fuzz(seed=1, rounds=2)
    turns = [chat.ask(stream) for _ in range(3)]
    assert [bool(turn.calls) for turn in turns] == [True, True, False]
    assert all(Oracle(CITY).is_valid(arguments) for turn in turns for _, arguments in turn.calls)


def test_the_seed_decides_the_calls(edgeserve):
    def calls(seed):
        edgeserve.fuzz(seed)
        chat = Completions()
        return [chat.ask().calls for _ in range(3)]

    assert calls(1) == calls(1) != calls(2)


def test_every_tool_has_its_turn_and_the_request_is_obeyed(edgeserve):
    edgeserve.fuzz(rounds=4)
    client, tools = openai.OpenAI(), [tool(name) for name in "abcd"]

    def called(**fields):
        completion = client.chat.completions.create(model="any", messages=HI, tools=tools, **fields)
        return [made.function.name for made in completion.choices[0].message.tool_calls or []]

    assert called(tool_choice="none") == []
    assert sorted(called(parallel_tool_calls=False) for _ in range(4)) == [["a"], ["b"], ["c"], ["d"]]
    assert called(tool_choice=tool("c")) == ["c"]
    assert called() == []


def test_an_answer_with_a_schema_is_drawn_too(edgeserve):
    edgeserve.fuzz()
    form = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
    completion = openai.OpenAI().chat.completions.create(model="any", messages=HI, response_format=form)
    Oracle(CITY).validate(json.loads(completion.choices[0].message.content))


@pytest.mark.parametrize(
    "values",
    [
        {"type": "string", "pattern": r"^(a)\1b$", "maxLength": 2},
        {"type": "array", "minItems": 10**7},
    ],
)
def test_a_schema_that_no_draw_passes_is_reported(edgeserve, complaints, values):
    edgeserve.fuzz()
    with pytest.raises(openai.BadRequestError):
        openai.OpenAI().chat.completions.create(model="any", messages=HI, tools=[tool("a", {"b": values})])
    assert "No random value passes the schema of 'a'" in complaints()


@pytest.mark.parametrize(
    ("schema", "edges"),
    [
        ({"type": "integer", "minimum": 17, "exclusiveMaximum": 8642}, [17, 8641]),
        ({"type": "integer"}, [0, -1, 2**31, 2**63]),
        ({"type": "number", "exclusiveMinimum": 0.25, "maximum": 9.75}, [math.nextafter(0.25, 1), 9.75]),
        ({"type": "string"}, ["", "O'Neil", "a\nb", "x" * 1000]),
        ({"type": ["array", "object", "null"]}, [[], {}, None]),
        ({"enum": ["a", "b", 3, False]}, ["a", "b", 3, False]),
    ],
)
def test_edges_are_reached(schema, edges):
    values = drawn(schema)
    assert [edge for edge in edges if edge not in values] == []


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "minLength": 2, "maxLength": 255},
        {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 255},
    ],
)
def test_both_limits_of_a_length_are_reached(schema):
    assert {2, 255} <= set(map(len, drawn(schema, 60)))


def test_optional_arguments_come_and_go():
    schema = {"type": "object", "properties": dict.fromkeys("abc", True), "additionalProperties": False}
    assert len({frozenset(value) for value in drawn(schema)}) == 8


def test_a_schema_that_branches_into_itself_still_ends():
    tree = {"type": "array", "items": {"anyOf": [{"$ref": "#"}] * 3 + [{"const": []}]}, "minItems": 4}
    assert all(map(Oracle(tree).is_valid, drawn(tree, 10)))


@pytest.mark.parametrize("case", tool_schemas(), ids=lambda case: case.name)
def test_llama_cpp_takes_what_is_drawn_for_hard_tools(tokenizer, case):
    compiled, rng = compile_arguments(case.schema), Random(0)
    language, walker = Language(tokenizer, compiled.gbnf), Walker(compiled.root)
    for _ in range(3):
        assert language.takes(walker.text(rng))
        assert language.takes(draw(compiled, case.schema, rng))


def test_plain_jsonschema_passes_what_is_drawn_for_random_schemas():
    rng, texts = Random(0), []
    for schema in (random_schema(rng) for _ in range(150)):
        try:
            compiled = compile_schema(schema)
        except SchemaError:
            continue
        texts.append(text := draw(compiled, schema, rng))
        assert Oracle(schema).is_valid(json.loads(text)) if text else compiled.unenforced, (schema, text)
    assert len([*filter(None, texts)]) > 100
