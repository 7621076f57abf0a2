"""Schemas built to explode end in a grammar that the engine takes, or in a refusal."""

import gc

import pytest

from edgeserve.grammar import SchemaError, budget, compile_schema, compiler, final_check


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
    "repetitions come to": {"pattern": "((a{1000}){1000}){1000}"},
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


def test_running_out_of_time_is_a_refusal(monkeypatch):
    monkeypatch.setattr(compiler, "_SECONDS", 0)
    with pytest.raises(SchemaError, match="seconds to compile"):
        compile_schema({"const": "a schema that no other test has put in the cache"})
    budget.check()  # and the limit has gone with the job


@pytest.mark.parametrize(
    ("schema", "value"), [(doubling("allOf"), None), ({"pattern": r"^(a|aa)+\1$"}, "a" * 5000 + "b")]
)
def test_the_final_check_gives_up_rather_than_hang(monkeypatch, schema, value):
    monkeypatch.setattr(final_check, "_SECONDS", 0.1)
    assert compile_schema(schema).violations(value)


def test_a_collection_just_as_a_limit_ends_does_not_bring_it_back():
    usual = gc.get_threshold()
    try:
        for allocations in range(1, 40):
            with budget.limited_to(0):
                gc.collect(0)
                gc.set_threshold(allocations)
                _kept = [[] for _ in range(20)]
            budget.check()  # a limit of no time would raise
    finally:
        gc.set_threshold(*usual)
