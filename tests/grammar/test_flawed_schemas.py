"""A non-strict tool's schema is read for what it means, and loses only its flaws."""

import json
import pickle
import random
from pathlib import Path

import pytest

from edgeserve.grammar import LenientSchema, SchemaError, compile_arguments
from tests.grammar.corpora import tool_schemas
from tests.grammar.random_schemas import random_schema
from tests.grammar.test_tags import Xml

CASES = json.loads((Path(__file__).parents[1] / "cases" / "flawed-schemas.json").read_bytes())
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
BROKEN = {"type": "string", "pattern": "("}


def holding(x, **more):
    return {"type": "object", "properties": {"path": STRING, "x": x}, "required": ["path"], **more}


@pytest.fixture
def takes(language):
    def judge(compiled, values):
        """Those that pass, on which the grammar and a pickled copy's validation must agree."""
        copy = pickle.loads(pickle.dumps(compiled))
        passed = [value for value in values if not copy.violations(value) + copy.undeclared(value)]
        assert list(filter(language(compiled).takes_value, values)) == passed
        assert copy.ignored == compiled.ignored
        return passed

    return judge


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_rest_of_a_flawed_tool_stays_enforced(language, takes, case):
    compiled = compile_arguments(LenientSchema(case["schema"]))
    grammar, rng = language(compiled), random.Random(0)
    call = json.loads(next(filter(None, (grammar.sample(rng) for _ in range(50)))))
    assert len(compiled.ignored) <= 1
    assert takes(compiled, [call, {}, call | {"path": 1}, call | {"other": 1}]) == [call]


@pytest.mark.parametrize(
    ("x", "valid", "invalid"),
    [
        ({"type": "int", "minimum": "1", "maximum": " 1e1"}, [1, 10], [0, 11, 1.5, "1"]),
        ({"type": "INTEGER", "enum": ["1", "2"]}, [1], ["1", 3]),
        ({"type": "java.lang.Double"}, [1.5], ["a"]),
        ({"type": "uint8"}, [0], [-1]),
        ({"type": "str, optional"}, ["a"], [1]),
        ({"type": ["Boolean", None]}, [True, None], [1]),
        ({"type": "any"}, [1, None], []),
        ({"type": "Optional[List[int]]"}, [[1], None], [["a"], 1]),
        ({"type": "Map<String, List<Long>>"}, [{"a": [1]}], [{"a": 1}]),
        ({"type": "(string | number)[]"}, [["a", 1]], [[None], "a"]),
        ({"type": "Tuple[float, str]"}, [[1, "a"]], [[1], ["a", 1]]),
        ({"type": "Literal['a,b', 'c']"}, ["a,b", "c"], ["a"]),
        ({"type": [STRING, "null"]}, ["a", None], [1]),
        ({"type_": "ARRAY", "max_items": "1", "items": "string"}, [["a"]], [["a", "b"], [1]]),
        ({"type": "array", "items": ["int"]}, [[1, 2]], [[1, "a"]]),
        ({"type": "string", "nullable": "true", "required": False}, [None], [1]),
        ({"minimum": 0, "exclusiveMinimum": "true", "divisibleBy": 2}, [2], [0, 3]),
        ({"properties": {"a": {"required": True}, "b": {}}, "required": True}, [{"a": 1}], [{"b": 1}]),
        ({"properties": {"a": {}, "required": ["a"]}}, [{"a": 1}], [{}]),
        ({"properties": [{"name": "a", "type": "int", "required": "true"}]}, [{"a": 1}], [{}, {"a": ""}]),
        ({"properties": {"a": []}, "required": "a", "additionalProperties": "false"}, [{"a": 1}], [{}]),
        ({"type": "dict", "properties": [], "required": {}}, [{"a": 1}], [[]]),
        ({"enum": {"0": "a", "2": "b"}}, ["b"], ["0"]),
        ({"pattern": "/^[[:xdigit:]]++z$/i"}, ["fZ"], ["gz"]),
        ({"$ref": "#/definitions/Id", "$defs": {"Id": INTEGER}}, [1], ["a"]),
        ("bool", [True], [1]),
        ('{"type": "integer"}', [1], ["a"]),
        (None, [1], []),
        (False, [], [1]),
        ({"not": {}}, [], [1]),
    ],
)
def test_a_dialect_is_read_for_what_it_means(takes, x, valid, invalid):
    compiled = compile_arguments(LenientSchema(holding(x)))
    assert not compiled.ignored
    assert [
        call["x"] for call in takes(compiled, [{"path": "", "x": each} for each in valid + invalid])
    ] == valid


@pytest.mark.parametrize(
    ("x", "ignored", "valid", "invalid"),
    [
        ({"type": "file", "maxLength": 1}, ["/type"], ["a", 1], ["ab"]),
        ({"type": "List[Pet]"}, ["/type/type"], [[1]], [1]),
        ("The path to read", [""], [1], []),
        (INTEGER | {"minimum": "low", "maximum": 5}, ["/minimum"], [-9], [6]),
        ({"required": ["a", 5]}, ["/required"], [{"a": 1}], [{}]),
        (
            {"allOf": [{"$ref": "pet.json"}], "properties": {"a": INTEGER}},
            ["/allOf/0/$ref"],
            [{"b": 1}],
            [{"a": ""}],
        ),
        ({"anyOf": [{"$ref": "#/properties/x"}, STRING]}, ["/anyOf"], ["a"], [1]),
        (STRING | {"not": BROKEN}, ["/not", "/not/pattern"], ["a"], [1]),
        ({"oneOf": [BROKEN, {"const": "a"}]}, ["/oneOf", "/oneOf/0/pattern"], ["a", "b"], [1]),
        (
            {"patternProperties": {"(": {}, "^n": INTEGER}, "additionalProperties": False},
            ["/additionalProperties", "/patternProperties"],
            [{"a": ""}],
            [{"n": ""}],
        ),
        (STRING | {"enum": {}}, ["/enum"], ["a"], [1]),
        ({"anyOf": [STRING | {"enum": [1, 2]}, {"type": "null"}]}, ["/anyOf/0/type"], [1, None], [3]),
        ({"type": "array", "items": STRING, "enum": ["a", "b"]}, ["/enum"], [["b", "a"]], [["c"], "a"]),
        ({"type": ["integer", "null"], "minimum": 5, "maximum": 0}, ["/maximum"], [5], [4]),
        (
            STRING | {"pattern": "^a$", "minLength": 2, "format": "date"},
            ["/format", "/minLength"],
            ["a"],
            ["ab"],
        ),
        ({"type": "object", "oneOf": [{"const": "a"}, INTEGER]}, ["/type"], ["a", 1], ["b", {}]),
        (
            {"allOf": [{"properties": {"a": STRING}}, {"properties": {"a": INTEGER}}]},
            ["/allOf/1/properties/a/type"],
            [{"a": ""}],
            [{"a": None}],
        ),
        (
            {
                "type": "object",
                "allOf": [{"properties": {"a": STRING}, "additionalProperties": False}],
                "properties": {"b": INTEGER},
                "required": ["b"],
            },
            ["/allOf/0/additionalProperties"],
            [{"a": "", "b": 1}],
            [{"a": ""}, {"b": 1, "c": 1}],
        ),
        (
            {
                "type": "object",
                "properties": {"n": {"$ref": "#/properties/x"}, "v": {}},
                "required": ["n", "v"],
            },
            ["/required"],
            [{"v": 1, "n": {"v": 2}}],
            [{}],
        ),
    ],
)
def test_only_the_flaw_is_set_aside(takes, x, ignored, valid, invalid):
    compiled = compile_arguments(LenientSchema(holding(x)))
    assert [flaw.pointer.removeprefix("/properties/x") for flaw in compiled.ignored] == ignored
    calls = [{"path": "", "x": each} for each in valid + invalid]
    assert takes(compiled, [*calls, {"x": valid[0]}]) == calls[: len(valid)]


def test_a_shared_definition_is_not_blamed_for_one_of_its_uses(takes):
    unit = {"$ref": "#/$defs/unit"}
    schema = {"properties": {"a": unit | {"enum": [1]}, "b": unit}, "$defs": {"unit": STRING}}
    compiled = compile_arguments(LenientSchema(schema))
    assert [flaw.pointer for flaw in compiled.ignored] == ["/properties/a/enum"]
    assert takes(compiled, [{"b": ""}, {"b": 1}]) == [{"b": ""}]


@pytest.mark.parametrize(
    "more", [{"type": "array"}, {"$ref": "#"}, {"maxProperties": 0}, {"not": {}}, {"anyOf": []}]
)
def test_a_flaw_at_the_root_leaves_the_arguments_enforced(takes, more):
    compiled = compile_arguments(LenientSchema(holding(INTEGER, **more)))
    assert [flaw.keyword for flaw in compiled.ignored] == list(more)
    assert takes(compiled, [{"path": ""}, {}, {"path": "", "x": ""}]) == [{"path": ""}]
    with pytest.raises(SchemaError):
        compile_arguments(holding(INTEGER, **more))


def test_a_key_that_the_call_format_cannot_write_is_not_required():
    compiled = compile_arguments(LenientSchema({"required": ['a"\0', "b"]}), Xml())
    assert [flaw.pointer for flaw in compiled.ignored] == ["/required"]
    assert compiled.required_keys(()) == {"b"}


@pytest.mark.parametrize("case", tool_schemas(), ids=lambda case: case.name)
def test_a_sound_schema_is_read_as_the_standard_says(case):
    compiled = compile_arguments(LenientSchema(case.schema))
    assert not compiled.ignored
    assert compiled.gbnf == compile_arguments(case.schema).gbnf


def test_any_damage_leaves_a_tool_that_can_be_called(language):
    rng = random.Random(3)
    junk = [
        None,
        [],
        {},
        -1,
        0.5,
        True,
        False,
        "",
        "int",
        "List[x]",
        "(",
        "#",
        "#/no",
        ["a", 1],
        [[]],
        {"0": 1},
    ]

    def damaged(part):
        if rng.random() < 0.1:
            return rng.choice(junk)
        if isinstance(part, dict):
            return {key: damaged(each) for key, each in part.items()}
        return list(map(damaged, part)) if isinstance(part, list) else part

    for _ in range(300):
        schema = damaged(holding(random_schema(rng), required=["path", "x"]))
        compiled = compile_arguments(LenientSchema(schema))
        if (text := language(compiled).sample(rng, 200)) and not compiled.unenforced:
            value = json.loads(text)
            assert not compiled.violations(value), (schema, text)
