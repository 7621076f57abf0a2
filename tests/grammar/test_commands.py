import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from edgeserve.cli.check import check
from edgeserve.cli.grammar import grammar
from edgeserve.cli.options import with_flag_groups
from edgeserve.errors import EdgeserveError

GRAMMARS = Path(__file__).parents[2] / "grammars"
SCHEMA = {"type": "object", "properties": {"tags": {"type": "array", "uniqueItems": True}}}
OPENAI = {"type": "function", "function": {"name": "tag", "parameters": SCHEMA}}
BROKEN = {"name": "find\x1b", "strict": True, "input_schema": {"properties": {"q": {"pattern": "("}}}}


def invoke(command, *arguments, **options):
    app = typer.Typer()
    app.command()(with_flag_groups(command))
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def run(command, document, *arguments):
    return invoke(command, "-", *arguments, input=json.dumps(document))


@pytest.mark.parametrize(
    ("document", "pointer"),
    [
        (SCHEMA, ""),
        (OPENAI, "/function/parameters"),
        ([OPENAI], "/0/function/parameters"),
        ([{"type": "web_search"}, {"name": "tag", "input_schema": SCHEMA}], "/1/input_schema"),
        ({"messages": [], "tools": [OPENAI]}, "/tools/0/function/parameters"),
        ({"tools": [{"type": "namespace", "tools": [OPENAI["function"]]}]}, "/tools/0/tools/0/parameters"),
        ({"response_format": {"json_schema": {"schema": SCHEMA}}}, "/response_format/json_schema/schema"),
        (
            {"jsonrpc": "2.0", "result": {"tools": [{"name": "tag", "inputSchema": SCHEMA}]}},
            "/result/tools/0/inputSchema",
        ),
    ],
)
def test_check_finds_the_schema(document, pointer):
    (report,) = json.loads(run(check, document, "--json").stdout)
    assert (report["pointer"], report["status"]) == (pointer, "checked")
    assert [gap["pointer"] for gap in report["final_check"]] == ["/properties/tags/uniqueItems"]
    assert [each["pointer"] for each in report["grammar"]] == [
        "/type",
        "/properties",
        "/properties/tags/type",
    ]


def test_check_reports_every_tool_and_fails_on_an_unusable_one():
    result = run(check, [BROKEN, OPENAI, {"name": "now"}])
    assert result.exit_code == 1
    assert result.stdout.startswith("find\\x1b: unusable\n  `pattern` at #/properties/q/pattern ")
    assert "  validation   #/properties/tags/uniqueItems: " in result.stdout
    assert result.stdout.endswith("1 held by the grammar, 1 held with validation, 1 unusable\n")


def test_check_names_what_a_flawed_tool_loses():
    tools = [BROKEN | {"strict": False}, OPENAI]
    result = run(check, tools)
    assert result.exit_code == 1
    assert (
        "  grammar      properties\n  ignored      #/properties/q/pattern: it has the unusable"
        in result.stdout
    )
    assert result.stdout.endswith("0 unusable; 1 with keywords ignored\n")
    reports = json.loads(run(check, tools, "--json").stdout)
    assert [[flaw["keyword"] for flaw in report["ignored"]] for report in reports] == [["pattern"], []]


def test_check_fails_on_the_final_check_only_when_asked():
    assert [run(check, SCHEMA, *options).exit_code for options in ([], ["--grammar-only"])] == [0, 1]


def test_a_file_from_windows_reads_like_any_other(tmp_path):
    document = {"enum": ["é"]}
    (path := tmp_path / "schema.json").write_text(
        json.dumps(document, indent=2, ensure_ascii=False), "utf-8-sig", newline="\r\n"
    )
    assert invoke(grammar, path).stdout == run(grammar, document).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        (b'{\n"a": }', "line 2"),
        (b'"\xe9"', "UTF-8"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b"[]", "no tools"),
        (b"[3]", "no name"),
        (b'{"tools": 3}', "not a list"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "tools.json").write_bytes(content)
    with pytest.raises(EdgeserveError, match=cause):
        invoke(check, tmp_path / "tools.json")


def test_grammar_prints_a_call_or_one_tools_arguments(language):
    tools = [OPENAI, {"name": "now"}]
    result = run(grammar, tools)
    assert "uniqueItems" in result.stderr
    assert language(result.stdout).takes('{"name": "tag", "arguments": {"tags": []}}')
    assert not language(result.stdout).takes('{"name": "now", "arguments": {"tags": []}}')
    assert language(run(grammar, tools, "--tool", "now").stdout).takes("{}")
    with pytest.raises(EdgeserveError, match="no tool named"):
        run(grammar, tools, "--tool", "never")


@pytest.mark.parametrize("source", sorted(GRAMMARS.glob("*.json")), ids=lambda path: path.stem)
def test_the_ready_made_grammars_are_current(source):
    target = source.with_suffix(".gbnf")
    assert target.read_text() == invoke(grammar, source).stdout, f"Run: edgeserve grammar {source} > {target}"


def test_a_name_that_the_console_cannot_show_is_escaped(tmp_path):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps([{"name": "天气", "input_schema": {"type": "object"}}]))
    command = [sys.executable, "-m", "edgeserve", "check", path]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"\u5929\u6c14" in output
