"""Real schemas. A valid instance may be refused, or an invalid one left to the check, only as recorded."""

import json
from pathlib import Path

import pytest

from edgeserve.grammar import SchemaError, compile_arguments, compile_schema
from tests.grammar.corpora import as_text, maskbench, standard_suite, tool_schemas

BASELINE = json.loads(Path(__file__).with_name("baseline.json").read_bytes())


def shortfall(case, language, compile_it=compile_schema):
    """How the grammar alone falls short, if it does. To let an invalid instance through is never allowed."""
    try:
        compiled = compile_it(case.schema)
    except SchemaError:
        return "schema refused" if case.valid else None
    grammar = language(compiled)
    let_through = [value for value in case.invalid if grammar.takes(as_text(value))]
    assert compiled.unenforced or not let_through, case.name
    assert all(map(compiled.violations, let_through)), case.name
    if not all(grammar.takes(as_text(value)) and not compiled.violations(value) for value in case.valid):
        return "valid refused"
    return "left to the check" if let_through else None


@pytest.mark.parametrize("compile_it", [compile_schema, compile_arguments])
@pytest.mark.parametrize("case", tool_schemas(), ids=lambda case: case.name)
def test_tool_schemas(case, language, compile_it):
    assert shortfall(case, language, compile_it) == (
        "left to the check" if case.name == "unique-items" else None
    )


@pytest.mark.parametrize("corpus", ["maskbench", "suite"])
def test_the_baseline_only_improves(shared, language, corpus):
    cases = maskbench(shared, every=40) if corpus == "maskbench" else standard_suite(shared)
    found = {case.name: outcome for case in cases if (outcome := shortfall(case, language))}
    assert found.items() <= BASELINE[corpus].items()
    assert found == BASELINE[corpus], "It has improved: take what now passes out of baseline.json."
