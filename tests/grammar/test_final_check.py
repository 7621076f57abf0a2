import pytest

from edgeserve.grammar import compile_arguments, compile_schema

SET = {"type": "array", "uniqueItems": True}
TAGGED = [{"properties": {"kind": {"const": kind}, "of": of}} for kind, of in [("a", SET), ("b", False)]]


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (
            SET,
            [1, True, [1], 1.0, {"a": 1}, {"a": 1}],
            [((3,), "uniqueItems", True), ((5,), "uniqueItems", True)],
        ),
        ({"anyOf": [SET, {"type": "null"}]}, [0, 0], [((1,), "uniqueItems", True)]),
        ({"oneOf": TAGGED}, {"kind": "a", "of": [0, 0]}, [(("of", 1), "uniqueItems", True)]),
        ({"anyOf": [SET, {"minItems": 3}]}, [0, 0], [((), "anyOf", False)]),
        ({"if": {"maxItems": 2}, "then": SET}, [0, 0], [((1,), "uniqueItems", False)]),
        ({"properties": {"then": SET}}, {"then": [0, 0]}, [(("then", 1), "uniqueItems", True)]),
        (
            {"required": ["a"], "minProperties": 1},
            {},
            [((), "required", False), ((), "minProperties", False)],
        ),
        ({"not": {"maxItems": 1}}, [0], [((), "not", False)]),
        ({"items": {"not": {"const": 0}}}, [1, 0], [((1,), "not", True)]),
        ({"additionalProperties": False}, {"x": 1}, [(("x",), "additionalProperties", True)]),
        ({"unevaluatedProperties": False}, {"x": 1}, [(("x",), "unevaluatedProperties", False)]),
    ],
)
def test_a_violation_names_the_narrowest_value_and_whether_it_is_final(schema, value, expected):
    assert [
        (each.path, each.keyword, each.final) for each in compile_schema(schema).violations(value)
    ] == expected


def test_odd_values_never_raise():
    compiled = compile_schema(
        {"items": {"$ref": "#"}, "multipleOf": 0.5, "maximum": 1e308, "uniqueItems": True}
    )
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert not compiled.violations([10**300, 1e308, "\ud800"])
    assert all(map(compiled.violations, [10**400, 10**5000, float("inf"), float("nan"), deep]))


def test_a_message_stays_short():
    (violation,) = compile_schema({"maxLength": 1}).violations("a" * 10_000)
    assert len(violation.message) < 700
    assert violation.message.endswith("has 10000 characters, and the maximum is 1")


def test_arguments_are_an_object():
    assert [each.keyword for each in compile_arguments({}).violations([])] == ["type"]
