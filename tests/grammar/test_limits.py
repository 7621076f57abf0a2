"""Schemas built to explode end in a grammar that the engine takes, or in a refusal."""

import json
import os
import subprocess
import sys

import pytest

from edgeserve.grammar import (
    LenientSchema,
    SchemaError,
    compile_arguments,
    compile_schema,
    compiler,
)


def nested(depth, wrap):
    schema = {"type": "null"}
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def doubling(keyword, depth=60):
    levels = {str(n): {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(depth)}
    return {"$ref": "#/$defs/0", "$defs": levels | {str(depth): {"type": "null"}}}


def either(n):
    return {"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]}


HELD = {
    "deep objects": nested(
        100, lambda inner: {"type": "object", "properties": {"a": inner}, "required": ["a"]}
    ),
    "deep arrays": nested(300, lambda inner: {"type": "array", "items": inner, "maxItems": 5000}),
    "doubling allOf": doubling("allOf"),
    "doubling anyOf": doubling("anyOf"),
    "huge bounds": {"maxLength": 10**100, "maxItems": 2**31, "minLength": 10**6, "maximum": 10**400},
    "long enum": {"enum": [f"value {n}" for n in range(10_000)]},
    "many required keys": {"required": [f"key{n}" for n in range(300)]},
    "many tagged branches": {
        "oneOf": [
            {"type": "object", "properties": {"t": {"const": f"t{n}"}}, "required": ["t"]} for n in range(200)
        ]
    },
    "backtracking pattern": {"pattern": "^(a+)+$"},
}
REPORTED = {
    "allOf": {"allOf": [either(n) for n in range(40)]},
    "pattern": {"pattern": "a.{40}$"},
    "maxLength": {"format": "uri", "maxLength": 2083},
    "maxProperties": {"maxProperties": 10**6},
    "contains": {"contains": {"type": "null"}, "minContains": 10**6},
    "dependentRequired": {"dependentRequired": {f"a{n}": [f"b{n}"] for n in range(40)}},
    "dependencies": {"properties": {"a": {"$ref": "#"}}, "dependencies": {"b": ["c"], "d": ["e"]}},
    "patternProperties": {"patternProperties": {letter: {"type": "null"} for letter in "abcdefghijklmnop"}},
}
REFUSED = {
    "nests too deeply": nested(400, lambda inner: {"not": inner}),
    "groups nest": {"pattern": "(" * 5000},
    "large character classes": {"pattern": "".join(map(chr, range(0x100000, 0x102000)))},
}


@pytest.mark.parametrize("name", HELD)
def test_held(language, name):
    compiled = compile_schema(HELD[name])
    assert not compiled.unenforced
    language(compiled)


@pytest.mark.parametrize("keyword", REPORTED)
def test_reported(language, keyword):
    compiled = compile_schema(REPORTED[keyword])
    assert [gap.pointer for gap in compiled.unenforced] == [f"/{keyword}"]
    language(compiled)


@pytest.mark.parametrize("cause", REFUSED)
def test_refused(cause):
    with pytest.raises(SchemaError, match=cause):
        compile_schema(REFUSED[cause])


def heavy(tag):
    """`tag` keeps it out of the cache of whole schemas, and changes nothing else."""
    codes = {f"code{n}": {"type": "string", "pattern": f"^.*{n}.{{6}}$"} for n in range(8)}
    properties = codes | {"size": {"type": "integer", "maximum": 9}}
    return {"$comment": tag, "properties": properties, "required": ["size"]}


@pytest.mark.parametrize("steps", [60_000, 2_000, 900])
def test_what_is_too_costly_goes_to_validation(language, monkeypatch, steps):
    monkeypatch.setattr(compiler, "_STEPS", 10**6)
    source = compiler._Source(json.dumps(heavy(f"within {steps}")), True, True, lenient=False)
    compiler._read(source)
    monkeypatch.setattr(compiler, "_STEPS", steps)
    compiled = compile_arguments(heavy(f"within {steps}"))
    grammar = language(compiled)
    assert "/properties/code7/pattern" in [gap.pointer for gap in compiled.unenforced]
    assert grammar.takes_value({"size": 1, "code7": "7abcdef"})
    assert not any(
        map(grammar.takes_value, [{}, {"size": "1"}, {"size": 1, "code7": 7}, {"size": 1, "x": 1}])
    )
    assert [each.keyword for each in compiled.violations({"size": 10, "code7": "7"})] == [
        "pattern",
        "maximum",
    ]


def test_the_grammar_is_the_same_in_a_new_process_and_with_warm_caches(monkeypatch):
    code = (
        "from tests.grammar.test_limits import *; compiler._STEPS = 60_000; "
        "print(compile_arguments(LenientSchema(heavy('cold'))).gbnf, end='')"
    )
    cold = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True
    )
    assert not compile_arguments(heavy("warming")).unenforced
    monkeypatch.setattr(compiler, "_STEPS", 60_000)
    warm = compile_arguments(LenientSchema(heavy("warm")))
    assert 0 < len(warm.unenforced) < 8
    assert warm.gbnf == cold


@pytest.mark.parametrize(
    ("schema", "value"), [(doubling("allOf"), None), ({"pattern": r"^(.*)(.*)(.*)\3\2\1$"}, "ab" * 200)]
)
def test_validation_gives_up_rather_than_hang(monkeypatch, schema, value):
    monkeypatch.setattr("edgeserve.grammar.validation._STEPS", 50_000)
    assert [each.message for each in compile_schema(schema).violations(value)] == [
        "the value takes too much work to check"
    ]


def test_a_long_value_is_validated_without_an_automaton():
    compiled = compile_schema({"pattern": "^.{1,60000}$"})
    assert compiled.unenforced
    assert [len(compiled.violations("a" * length)) for length in (60_000, 60_001)] == [0, 1]
