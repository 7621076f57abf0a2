"""A rejected call goes back to the model, and the client sees only the outcome."""

import json

import pytest

from edgeserve.errors import InvalidOutputError
from edgeserve.types import Arguments, CallStart
from tests.scripted import ScriptedContext
from tests.turns import Turn, attempt, insist, recite, tool

TOOLS = [
    tool("transfer", {"memo": {"type": "string"}, "amount": {"type": "integer", "maximum": 1000}}, ["amount"])
]
LONG = "All work and no play. " * 20
STATUS = {"type": "object", "properties": {"status": {"enum": ["deleted", "kept"]}, "n": {"maximum": 60}}}
ANSWER = {"type": "json_schema", "json_schema": {"schema": STATUS}}


def transfer(**arguments):
    return f"<tool_call>\n{json.dumps({'name': 'transfer', 'arguments': arguments})}\n</tool_call>\n"


def play(planner, *scripts, **request):
    events, prompts = attempt(planner, *scripts, **{"tools": TOOLS, **request})
    return Turn(list(events)), prompts


def until_error(planner, *scripts, **request):
    events = []
    with pytest.raises(InvalidOutputError):
        events.extend(attempt(planner, *scripts, **{"tools": TOOLS, **request})[0])
    return Turn(events)


@pytest.mark.parametrize("stream", [False, True])
def test_the_model_is_told_what_was_wrong_and_may_call_again(plain, stream):
    turn, prompts = play(plain, transfer(amount=2500), transfer(amount=1000), stream=stream)
    assert turn.calls == [("transfer", {"amount": 1000})]
    assert '"amount": 2500' in prompts[1] and "2500 is greater than the maximum of 1000" in prompts[1]
    usage = turn.finish.usage
    assert [retry.kind for retry in usage.retries] == ["maximum"]
    assert usage.prompt_tokens == len(plain.tokenizer.encode(prompts[0]))


@pytest.mark.parametrize("stream", [False, True])
def test_it_may_answer_in_words_unless_a_call_is_required(plain, stream):
    scripts = "Sending.\n" + transfer(amount=2500), "That is over the limit."
    turn, _ = play(plain, *scripts, stream=stream)
    assert (turn.text, turn.calls, turn.finish.reason) == ("Sending.\n\nThat is over the limit.", [], "stop")
    assert not until_error(plain, transfer(amount=2500), scripts[1], tool_choice="required").calls


def test_smollm2_may_call_again_though_it_answers_real_results_in_words(smollm2):
    call = '<tool_call>[{"name": "transfer", "arguments": {"amount": %d}}]</tool_call>'
    assert play(smollm2, call % 2500, call % 1000)[0].calls == [("transfer", {"amount": 1000})]


def test_a_model_that_insists_gets_an_error_with_its_wish_and_the_rule(plain):
    with pytest.raises(InvalidOutputError, match=r'transfer\({"amount": 2500}\).*maximum of 1000'):
        insist(plain, transfer(amount=2500), tools=TOOLS)
    assert not until_error(plain, *(transfer(amount=2500 + n) for n in range(3)), stream=True).events


def test_a_forced_copy_of_the_prompt_shows_no_intent(plain):
    copy = transfer(a_text="some words", a_list=[1, 2])
    turn, prompts = play(plain, copy, copy, tool_choice="required", parallel_tool_calls=False)
    assert [name for name, _ in turn.calls] == ["transfer"] and len(prompts) == 1
    assert not until_error(plain, copy, copy).calls

    schema = tool("", {"prime": {"type": "boolean"}})["function"]["parameters"]
    request = {"tools": [], "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    for copy in '{"prime": true, "required": ["prime"]}', '{"prime": {"title": "P", "type": "boolean"}}':
        assert json.loads(play(plain, copy, **request)[0].text) in ({"prime": True}, {"prime": False})
    until_error(plain, *['{"prime": true, "required": ["proof"]}'] * 2, **request)


def test_retries_stay_within_the_token_limit(plain):
    limit = len(plain.tokenizer.encode(transfer(amount=2500))) + 9
    turn, _ = play(plain, transfer(amount=2500), LONG, max_tokens=limit)
    assert (turn.finish.reason, turn.finish.usage.output_tokens) == ("length", limit)


@pytest.mark.parametrize("again", ["", transfer(amount=5)])
def test_a_valid_call_before_the_rejected_one_is_delivered_once(plain, again):
    turn, _ = play(plain, transfer(amount=5) + transfer(amount=2500), again + transfer(amount=1000))
    assert [arguments["amount"] for _, arguments in turn.calls] == [5, 1000]


def test_a_long_string_streams_and_a_short_call_comes_whole(plain):
    for memo, streams in (LONG, True), ("Rent", False):
        turn = recite(plain, transfer(memo=memo, amount=5), tools=TOOLS, stream=True)
        assert turn.calls == [("transfer", {"memo": memo, "amount": 5})]
        assert (sum(isinstance(event, Arguments) for event in turn.events) > 50) == streams


@pytest.mark.parametrize("scripts", [[2500, 1000], ["1000"]], ids=["retry", "repair"])
def test_a_streamed_call_is_completed_by_a_rewrite_that_begins_alike(plain, scripts):
    turn, _ = play(plain, *(transfer(memo="é" + LONG, amount=amount) for amount in scripts), stream=True)
    assert turn.calls == [("transfer", {"memo": "é" + LONG, "amount": 1000})]


@pytest.mark.parametrize("second", ["Sorry.", transfer(memo="Other", amount=1000)])
def test_a_streamed_call_that_is_not_completed_cannot_be_assembled(plain, second):
    turn = until_error(plain, transfer(memo=LONG, amount=2500), second, stream=True)
    assert turn.written_calls == [["transfer", json.dumps({"memo": LONG})[:-1]]] and not turn.text
    whole, _ = play(plain, transfer(memo=LONG, amount=2500), second)
    assert sum(isinstance(event, CallStart) for event in whole.events) == ("transfer" in second)


def test_raw_newlines_and_python_words_in_json_keep_their_meaning(plain):
    script = '<tool_call>{"name": "transfer", "arguments": {"memo": "a\nb \\d", "amount": 5,}}</tool_call>'
    assert play(plain, script)[0].calls == [("transfer", {"memo": "a\nb \\d", "amount": 5})]
    script = '<tool_call>{"name": "transfer", "arguments": {"memo": None, "amount": 5}}</tool_call>'
    assert play(plain, script)[0].calls == [("transfer", {"amount": 5})]


def test_structured_output_is_retried_and_then_held_only_to_an_enum(plain):
    turn, prompts = play(plain, '{"n": 90}', '{"n": 60}', response_format=ANSWER, tools=[], stream=True)
    assert turn.text == '{"n": 60}' and "maximum of 60" in prompts[1]
    assert not until_error(plain, *['{"n": 90}'] * 2, response_format=ANSWER, tools=[], stream=True).text
    turn, _ = play(plain, *['{"status": "declined"}'] * 2, response_format=ANSWER, tools=[])
    assert json.loads(turn.text)["status"] == "deleted" and turn.finish.usage.retries


def test_a_turn_that_needs_no_repair_costs_no_extra_forward_pass(plain, monkeypatch):
    sizes, decode = [], ScriptedContext.decode
    monkeypatch.setattr(ScriptedContext, "decode", lambda *call: sizes.append(call[3]) or decode(*call))
    usage = play(plain, transfer(amount=1000))[0].finish.usage
    assert (usage.repairs, usage.retries) == ((), ())
    assert sum(map(bool, sizes)) == usage.passes == usage.output_tokens - sum(usage.accepted.values())


def test_min_tokens_holds_off_the_end_but_forces_no_further_call(plain):
    assert recite(plain, "Hi", min_tokens=9, max_tokens=9).finish.usage.output_tokens == 9
    assert recite(plain, "Hi", ignore_eos=True, max_tokens=30).finish.reason == "length"
    assert len(recite(plain, transfer(amount=5), tools=TOOLS, ignore_eos=True).calls) == 1
