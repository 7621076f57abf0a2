"""Foreign names appear in headers only: every connection is to loopback."""

import pytest
from starlette.responses import JSONResponse
from starlette.testclient import TestClient

from edgeserve.server.auth import Access, guarded

ROUTE = "/v1/chat/completions"
PAGE = "http://localhost:3000"


def client_with(**access):
    return TestClient(guarded(JSONResponse({}), Access(**access)), base_url="http://127.0.0.1:8000")


@pytest.mark.parametrize(
    ("host", "access", "status"),
    [
        *((host, {}, 200) for host in ["localhost", "LOCALHOST.:80", "127.0.0.2:1", "[::1]", "[::1]:8000"]),
        *((host, {}, 403) for host in ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test:8000", ""]),
        *((host, {}, 403) for host in ["evil.test:80@localhost", "localhost:evil.test", "0.0.0.0", "*.test"]),
        ("192.0.2.7:8000", {}, 403),
        ("192.0.2.7:8000", {"beyond_loopback": True}, 200),
        ("evil.test", {"beyond_loopback": True}, 403),
        ("box.test:8000", {"hosts": ["Box.test"]}, 200),
        ("a.box.test", {"hosts": ["box.test"]}, 403),
        ("any.test", {"hosts": ["*"]}, 200),
    ],
    ids=str,
)
def test_host(host, access, status):
    assert client_with(**access).get("/health", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("method", ["GET", "POST", "OPTIONS"])
@pytest.mark.parametrize("origins", [[], [PAGE]], ids=str)
@pytest.mark.parametrize("origin", ["http://evil.test", "null", "http://localhost:3001", f"{PAGE}.evil.test"])
def test_a_page_is_refused_and_cannot_read_why(method, origins, origin):
    headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    response = client_with(origins=origins).request(method, ROUTE, headers=headers)
    assert response.status_code == 403 and "--allow-origin" in response.json()["error"]["message"]
    assert "access-control-allow-origin" not in response.headers


def test_an_allowed_page_may_ask_without_a_key_and_read_every_answer():
    client = client_with(origins=[f"{PAGE}/"], key="sesame")
    client.headers["Origin"] = PAGE
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    responses = [
        client.options(ROUTE, headers=asking),
        client.post(ROUTE),
        client.post(ROUTE, headers={"Authorization": "Bearer sesame"}),
    ]
    assert [response.status_code for response in responses] == [200, 401, 200]
    assert {response.headers["access-control-allow-origin"] for response in responses} == {PAGE}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "bearer  sesame"}, 200),
        ({"x-api-key": "sesame"}, 200),
        ({"x-api-key": "sesame", "Authorization": "Bearer another"}, 200),
        ({}, 401),
        ({"Authorization": "Basic sesame"}, 401),
        ({"Authorization": "Bearer sesam"}, 401),
        ({"x-api-key": "sésame".encode()}, 401),
    ],
    ids=str,
)
def test_key(headers, status):
    client = client_with(key="sesame")
    assert client.get("/v1/models", headers=headers).status_code == status
    assert client.get("/health", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1:8000", "http://127.0.0.1:8000", 200),
        ("127.0.0.1:8000", "http://127.0.0.1:8001", 403),
        ("evil.test:8000", "http://evil.test:8000", 403),
    ],
)
def test_the_servers_own_page_may_use_it(host, origin, status):
    assert client_with().post(ROUTE, headers={"Host": host, "Origin": origin}).status_code == status


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *((path, 200) for path in ["/", "/playground/page/main.js"]),
        *((f"/playground/{path}", 401) for path in ["requests", "server", "page/..%2Frequests"]),
    ],
)
def test_only_the_playgrounds_files_need_no_key(path, status):
    assert client_with(key="sesame").get(path).status_code == status


def test_a_refusal_has_the_shape_of_its_route():
    client = client_with(key="sesame")
    assert client.post(ROUTE).json()["error"]["code"] == "invalid_api_key"
    assert client.post("/v1/messages").json()["error"]["type"] == "authentication_error"
