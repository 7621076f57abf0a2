"""`edgeserve prompt`, `edgeserve grammar --dialect`, and the grammars made with it."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edgeserve.cli import app
from edgeserve.dialects import DIALECTS
from edgeserve.errors import EdgeserveError
from tests.dialects.formats import FORMATS, every_family
from tests.dialects.prompts import ROUNDS, TOOLS, prompt, prompt_tokens, user

TURNS = Path(__file__).parents[2] / "grammars" / "turns"


def edgeserve(*arguments):
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout_bytes.decode()


@pytest.fixture
def saved(tmp_path):
    def save(value, encoding="utf-8"):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.txt"
        path.write_text(text, encoding=encoding, newline="\n" if encoding == "utf-8" else "\r\n")
        return path

    return save


def takes(planner, gbnf, turn):
    matcher = planner.tokenizer.matcher(gbnf)
    try:
        for token in planner.tokenizer.encode(turn):
            matcher.accept(token)
    except ValueError:
        return False
    return matcher.can_end


@pytest.mark.parametrize("family", ["deepseek-r1-distill"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_prompt_prints_what_the_model_reads(planner, family, toy_file, saved, encoding):
    request = saved({"messages": ROUNDS, "tools": TOOLS}, encoding)
    assert edgeserve("prompt", toy_file(family), request) == prompt(planner, ROUNDS, tools=TOOLS)
    lines = edgeserve("prompt", toy_file(family), request, "--tokens").splitlines()
    assert [int(line.split("\t")[0]) for line in lines] == prompt_tokens(planner, ROUNDS, tools=TOOLS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_prompt_takes_another_template_and_dialect(toy_file, saved, encoding):
    model, request = toy_file("qwen3"), saved({"messages": [user("Q")]})
    template = saved("Frage:\n{{ messages[0].content }}\n→", encoding)
    assert edgeserve("prompt", model, request, "--chat-template", template) == "Frage:\nQ\n→"
    assert edgeserve("prompt", model, request, "--dialect", "kimi-k2").startswith("<|im_user|>user")


def test_an_empty_template_is_not_taken_for_none(toy_file, saved):
    with pytest.raises(EdgeserveError, match="is empty"):
        edgeserve("prompt", toy_file("qwen3"), saved({"messages": [user("Q")]}), "--chat-template", saved(""))


def test_prompt_refuses_what_the_server_would(toy_file, saved):
    with pytest.raises(EdgeserveError, match=r"messages\[0\]\.role"):
        edgeserve("prompt", toy_file("qwen3"), saved({"messages": [{"role": "robot"}]}))
    with pytest.raises(EdgeserveError, match="Save it as UTF-8"):
        edgeserve("prompt", toy_file("qwen3"), saved({"messages": [user("é")]}, "cp1252"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_ready_made_turns_are_current(dialect):
    """To renew one: edgeserve grammar grammars/turns/tools.json --dialect NAME > grammars/turns/NAME.gbnf"""
    ready = (TURNS / f"{dialect}.gbnf").read_text(encoding="utf-8")
    assert edgeserve("grammar", TURNS / "tools.json", "--dialect", dialect) == ready


@every_family
def test_a_ready_made_turn_fits_the_familys_vocabulary(planner, row):
    gbnf = (TURNS / f"{row.dialect}.gbnf").read_text(encoding="utf-8")
    turn = row.answer() if row.dialect == "deepseek-v3.1" else row.turn()  # which reasons only when asked
    assert takes(planner, gbnf, turn)
    assert not takes(planner, gbnf, turn.replace("2", "8"))


def test_a_request_brings_its_choice_and_a_model_its_tokens(planner_of, toy_file, saved):
    planner, row = planner_of("qwen3.5"), FORMATS["qwen3.5"]
    request = saved(
        {"messages": [user("Q")], "tools": TOOLS, "tool_choice": "required", "reasoning_effort": "none"}
    )
    as_text = edgeserve("grammar", request, "--dialect", "qwen3.5")
    as_tokens = edgeserve("grammar", request, "--model", toy_file("qwen3.5"))
    for gbnf in (as_text, as_tokens):
        assert takes(planner, gbnf, row.answer(text=""))
        assert not takes(planner, gbnf, row.answer())
    marker = f"<[{planner.tokenizer.special_tokens['<tool_call>']}]>"
    assert marker in as_tokens and marker not in as_text


def test_a_bare_schema_is_the_answer_of_a_turn(planner_of, saved):
    gbnf = edgeserve("grammar", saved({"type": "boolean"}), "--dialect", "deepseek-r1")
    assert takes(planner_of("deepseek-r1-distill"), gbnf, "WHY</think>true")
    assert not takes(planner_of("deepseek-r1-distill"), gbnf, "true")
