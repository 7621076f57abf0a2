import json
import socket

import pytest

from edgeserve.errors import RequestError
from edgeserve.server.protocols.body import Lenient, parse_body
from tests.servers import serving


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": [0] * 1_000_000}, "1,000,000 JSON values"),
        ({"a": '\\"', "b": [[]] * 500_000}, "1,000,000 JSON values"),
        ({"tools": [0] * 2049}, "2,048 tools"),
    ],
    ids=range(3),
)
def test_a_body_past_a_limit_is_refused(value, cause):
    with pytest.raises(RequestError, match=cause):
        parse_body(json.dumps(value).encode(), Lenient)


@pytest.mark.parametrize(
    "value", [{"a": [0] * 999_990}, {"a": '",[{' * 400_000}, {"tools": [0] * 2048}], ids=range(3)
)
def test_a_body_within_the_limits_is_read(value):
    assert parse_body(json.dumps(value).encode(), Lenient) == Lenient.model_validate({})


def test_size_is_judged_by_the_header_or_else_as_it_comes(engine):
    with serving(engine) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
            connection.sendall(
                b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n\r\n"
            )
            assert connection.recv(12) == b"HTTP/1.1 400"
        chunked = client.post("/v1/chat/completions", content=(b" " * 2**20 for _ in range(33)))
        assert "larger than 32 MB" in chunked.json()["error"]["message"]
