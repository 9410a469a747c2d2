"""What a listener makes of each request: the token, Host and Origin, bad input, and the read API."""

import json
import uuid

import pytest

from melra.contract.documents import MAX_DOCUMENT_BYTES
from tests.support.listening import TOKEN
from tests.support.site import call
from tests.transports.wire import JSON, dial, initialize, open_now

HEAD = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n".encode()


def refusal(response):
    return response.status_code, response.json()["error"]


def raw(listener, data):
    with dial(listener) as connection, connection.makefile("rb") as answer:
        connection.sendall(data)
        return answer.read()


@pytest.mark.parametrize(
    "path", ["/api/tasks", "/api/capabilities", "/metrics", "/mcp", "/mcp/lines", "/nothing"]
)
def test_only_the_token_opens_a_route(listener, path):
    for token in (None, "wrong", TOKEN[:-1], TOKEN + "x"):
        refused = listener.get(path, token=token)
        assert refusal(refused) == (401, "unauthorized")
        assert refused.headers["WWW-Authenticate"].startswith("Bearer")
    assert listener.get(path, token=None, params={"token": "é"}).status_code == 401
    assert listener.get(path).status_code != 401
    assert listener.get(path, token=None, params={"token": TOKEN}).status_code != 401


def test_a_token_counts_for_its_request_and_not_for_the_connection(listener):
    second = b"GET /api/tasks HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    answers = raw(listener, b"GET /api/tasks HTTP/1.1\r\n" + HEAD + b"\r\n" + second)
    assert [each[:3] for each in answers.split(b"HTTP/1.1 ")[1:]] == [b"200", b"401"]


def test_oauth_is_offered_on_a_port_and_never_on_a_socket(on_port, on_socket):
    refused = on_port.get("/mcp", token=None)
    metadata = refused.json()["oauth"]
    assert refused.headers["WWW-Authenticate"] == f'Bearer resource_metadata="{metadata}"'
    path = metadata.removeprefix(on_port.url)
    assert on_port.get(path, token=None).json()["resource"] == f"{on_port.url}/mcp"
    assert refusal(on_port.get(path, headers={"Host": "evil.invalid"})) == (403, "host_not_allowed")
    assert on_socket.get(path).status_code == 404


@pytest.mark.parametrize("path", ["/api/tasks", "/healthz"])
def test_a_page_of_another_site_gets_nothing_even_with_the_token(listener, path):
    for host in ("evil.invalid", "localhost.evil.invalid", "127.0.0.1.invalid:80", "localhost@evil.invalid"):
        assert refusal(listener.get(path, headers={"Host": host})) == (403, "host_not_allowed")
    for origin in ("http://evil.invalid", "null", "http://localhost:1", ""):
        assert refusal(listener.get(path, headers={"Origin": origin})) == (403, "origin_not_allowed")
    for host in ("localhost", "LOCALHOST:8", "127.0.0.1:9", "[::1]:9"):
        assert listener.get(path, headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


BAD_MESSAGES = {
    "cut short": (b'{"id": 7, "method": "pi', 400, "request_malformed", 7),
    "not UTF-8": (b'{"id": 7, "method": "\xff"}', 400, "request_malformed", 7),
    "half a pair": (b'{"id": 7, "method": "\\ud800"}', 400, "request_malformed", 7),
    "deep": (b'{"id": 7, "params": ' + b"[" * 100_000, 400, "request_too_deep", 7),
    "empty": (b"", 400, "request_malformed", None),
    "large": (b" " * (MAX_DOCUMENT_BYTES + 1), 413, "request_too_large", None),
}


@pytest.mark.parametrize("case", BAD_MESSAGES)
def test_a_bad_message_is_screened_as_on_stdio(listener, case):
    body, status, code, number = BAD_MESSAGES[case]
    for content in (body, iter([body])):
        answer = listener.request("POST", "/mcp", headers=JSON, content=content)
        assert (answer.status_code, answer.json()["id"]) == (status, number)
        assert answer.json()["error"]["message"].startswith(code)


def test_a_body_of_the_largest_size_with_a_bom_opens_a_session_that_delete_ends(listener):
    body = json.dumps(initialize()).encode("utf-8-sig").ljust(MAX_DOCUMENT_BYTES)
    opened = listener.request("POST", "/mcp", headers=JSON, content=body)
    assert "serverInfo" in opened.text
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    assert listener.request("DELETE", "/mcp", headers=session).status_code == 200
    assert refusal(listener.request("DELETE", "/mcp", headers=session)) == (404, "mcp_session_not_found")


def test_a_request_that_opens_no_session_leaves_none(listener):
    before = open_now(listener, "sessions")
    for body in ([], {}, {"jsonrpc": "2.0", "id": 1, "method": "ping"}):
        assert listener.request("POST", "/mcp", headers=JSON, json=body).status_code == 400
    assert open_now(listener, "sessions") <= before


BAD_HTTP = {
    "not HTTP": (b"\x16\x03\x01 hello\r\n\r\n", 400, "request_malformed"),
    "a bad header": (b"GET / HTTP/1.1\r\n" + HEAD[:-2] + b"\0\r\n\r\n", 400, "request_malformed"),
    "no host": (b"GET /healthz HTTP/1.0\r\n\r\n", 403, "host_not_allowed"),
    "endless headers": (b"GET / HTTP/1.1\r\nX: " + b"x" * 200_000, 431, "headers_too_large"),
    "a body that is never sent": (
        b"POST /mcp HTTP/1.1\r\n" + HEAD + b"Content-Length: 99999999999\r\n\r\n",
        413,
        "request_too_large",
    ),
    "a bad chunk": (
        b"POST /mcp HTTP/1.1\r\n" + HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        400,
        "request_malformed",
    ),
}


@pytest.mark.parametrize("case", BAD_HTTP)
def test_bad_http_gets_a_code_and_the_connection_ends(listener, case):
    data, status, code = BAD_HTTP[case]
    answer = raw(listener, data).decode()
    assert answer.startswith(f"HTTP/1.1 {status} ") and code in answer
    assert TOKEN not in answer + listener.log.read_text()
    assert not [each for each in listener.events() if each["level"] == "error"]


def test_the_read_api_refuses_in_the_contracts_form(listener):
    assert refusal(listener.request("POST", "/api/tasks", content=b"x")) == (405, "method_not_allowed")
    assert refusal(listener.request("PUT", "/mcp")) == (405, "method_not_allowed")
    assert refusal(listener.get("/mcp/lines")) == (426, "upgrade_required")
    assert refusal(listener.get("/api/tasks/a/b")) == (404, "not_found")
    for name in (uuid.uuid4(), f"{uuid.uuid4()}/receipts", "%00", "%ff'"):
        assert refusal(listener.get(f"/api/tasks/{name}")) == (404, "task_not_found")
    for limit in ("0", "-1", "x", "", "1" * 5000):
        assert refusal(listener.get("/api/tasks", params={"limit": limit})) == (400, "limit_invalid")
    assert listener.request("HEAD", "/api/tasks").content == b""


async def test_the_read_api_shows_what_the_tools_do_but_never_a_phrase(listener):
    async with listener.mcp() as client:
        read = await call(client, "read_file", path="a")
        asked = await call(client, "write_file", path="c", content="new")
        assert listener.get("/api/capabilities").json() == await call(client, "melra_capabilities")
        receipts = await call(client, "melra_receipt", taskId=read["taskId"])
    assert listener.get(f"/api/tasks/{read['taskId']}/receipts").json() == receipts
    latest = listener.get("/api/tasks", params={"limit": 2})
    assert [task["id"] for task in latest.json()["tasks"]] == [asked["taskId"], read["taskId"]]
    one = listener.get(f"/api/tasks/{asked['taskId']}")
    assert one.json()["status"] == "awaiting_approval"
    assert asked["phrase"].removeprefix("APPROVE ") not in latest.text + one.text
