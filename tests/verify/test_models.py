import json
import socket

import pytest

from edgeserve.errors import EdgeserveError
from edgeserve.verify.local import LocalModel
from edgeserve.verify.remote import RemoteModel
from tests.actor import Actor, turn
from tests.servers import serving
from tests.verify.samples import OSLO, ROME, canned_server, completion, line, result

STREAM = {"Content-Type": "text/event-stream"}


def events(*chunks):
    return 200, STREAM, "".join(f": ping\r\ndata:{json.dumps(chunk)}\r\n\r\n" for chunk in chunks).encode()


def ask_canned(*replies):
    with canned_server({"Hi": list(replies)}) as (url, requests):
        return result(RemoteModel(url, None, 5, {})(line())), len(requests)


def test_in_process_whole_and_streamed_answers_agree(tokenizer):
    def engine():
        return Actor(tokenizer, lambda _: turn("Looking.\n", OSLO, ROME), 4096).engine()

    responses = [LocalModel(engine(), "scripted", {})(line())]
    with serving(engine()) as client:
        remote = RemoteModel(str(client.base_url.join("/v1")), None, 60, {})
        responses += [remote(line()), remote(line(stream=True))]
    for each in map(result, responses):
        assert [(call.name, call.parsed()) for call in each.calls] == [OSLO, ROME]
        assert (each.text.strip(), each.finish_reason) == ("Looking.", "tool_calls")
        assert each.figure("usage", "completion_tokens") == responses[0]["usage"]["completion_tokens"]


def test_a_request_that_the_model_refuses_fails_alone(tokenizer):
    model = LocalModel(Actor(tokenizer, lambda _: turn("Hi"), 4096).engine(), "scripted", {"top_p": 7})
    assert model(line())["error"].startswith("400: Invalid top_p")


def test_streamed_usage_may_be_in_the_choice():
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop", "usage": {"completion_tokens": 4}}
    answer, _ = ask_canned(events({"choices": [choice]}))
    assert answer.figure("usage", "completion_tokens") == 4


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((400, {}, b'{"error": {"message": "Too long."}}'), "400: Too long."),
        ((500, {}, b""), "500: Internal Server Error"),
        ((200, {}, b"<html>"), "The response is not JSON"),
        ((200, {"Content-Length": "99"}, b"{"), "The connection failed"),
        (events({"choices": [{"delta": {"content": "Hi"}}]}), "ends without a finish reason"),
        (events({"error": {"message": "No valid call."}}), "No valid call."),
        (events({"error": {"message": "No.", "code": "invalid_model_output"}}), "422: No."),
    ],
)
def test_a_failure_is_kept_and_not_tried_again(reply, error):
    answer, tries = ask_canned(reply)
    assert error in answer.error and tries == 1


def test_a_busy_server_is_tried_again_but_not_for_ever():
    busy = 429, {"Retry-After": "0"}, b"Busy"
    answer, tries = ask_canned(busy, busy, completion(OSLO))
    assert (answer.called, tries) == (True, 3)
    answer, tries = ask_canned(busy)
    assert (answer.error, tries) == ("429: Busy", 4)


@pytest.mark.parametrize(("status", "advice"), [(401, "--api-key"), (404, "ends in /v1")])
def test_a_fault_that_every_request_would_meet_stops_the_run(status, advice):
    with pytest.raises(EdgeserveError, match=advice):
        ask_canned((status, {}, b""))


def test_a_server_that_is_down_or_silent():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        model = RemoteModel(
            f"http://me:secret@127.0.0.1:{ours.getsockname()[1]}/v1?key=secret", None, 0.2, {}
        )
        with pytest.raises(EdgeserveError, match="Cannot reach") as caught:
            model(line())
        assert "secret" not in str(caught.value)
        ours.listen()
        assert "--timeout" in model(line())["error"]
