"""Requests to the proxy: heads, CONNECT targets and bodies. Each goes to an allowed host, or nowhere."""

import http.client
import io
import posixpath
import re
from urllib.parse import unquote, urlsplit

from benchmarks.fuzzing import network
from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.network import ADDRESSES, ELSEWHERE, HANDSHAKE, SECRET
from benchmarks.fuzzing.target import Target, require

_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
_ALLOWED = re.compile(
    r"(allowed|vault|([a-z0-9_-]+\.)+below)\.example:(80|443)|allowed\.example:22", re.ASCII
)
_CHUNK = re.compile(rb"([0-9a-f]+)\r\n")


def check(data: bytes) -> str:
    choices = Choices(data)
    piece_bytes, upstream = choices.pick((1 << 16, 1, 3, 7)), choices.one_in(2)
    request = choices.rest()
    seen = network.visit(request, _REPLY * 2, piece_bytes=piece_bytes, upstream=upstream)
    names = [name for name in seen.looked_up if not (upstream and name == "gateway.example")]
    for name in names:
        require(
            name == "inward.example" or _ALLOWED.fullmatch(f"{name}:80"), "only allowed names are looked up"
        )
    require(SECRET not in seen.client.sent, "the client never sees the secret")
    for server in seen.servers:
        [name], sent, (address, port) = names, server.sent, server.address
        require(address == ADDRESSES.get("gateway.example" if upstream else name, ELSEWHERE), "it is dialled")
        is_tunnel = request.startswith(b"CONNECT ")
        if upstream and sent:
            url = urlsplit("//" * is_tunnel + sent.split(b" ")[1].decode().replace("[", ""))
            require(url.hostname == name, "the operator's proxy is asked for the host that was allowed")
            port, sent = url.port or 80, sent.partition(b"\r\n\r\n")[2] if is_tunnel else sent
        if sent or not upstream:
            require(_ALLOWED.fullmatch(f"{name}:{port}"), "only allowed hosts are reached")
        if sent and (name == "vault.example" or not is_tunnel):
            _require_one_request_for(name, sent)
        require(SECRET not in sent or name == "vault.example", "the secret goes only to its own host")
    return seen.outcome or "passed on"


def _require_one_request_for(name: str, sent: bytes) -> None:
    """As the standard library's server would read it."""
    line, _, rest = sent.partition(b"\r\n")
    head, _, body = rest.partition(b"\r\n\r\n")
    headers = http.client.parse_headers(io.BytesIO(head + b"\r\n\r\n")) if head.count(b"\n") < 98 else None
    if headers is None:
        return
    hosts = [host.lower().partition(":")[0].removesuffix(".") for host in headers.get_all("Host", [])]
    require(hosts == [name], "a request names the host that was allowed")
    if "Transfer-Encoding" in headers:
        require("Content-Length" not in headers, "a body has one length")
        while (chunk := _CHUNK.match(body)) and int(chunk[1], 16):
            body = body[chunk.end() + int(chunk[1], 16) + 2 :]
        require(body in (b"", b"0\r\n\r\n"), "no second request rides along")
    else:
        require(len(body) <= int(headers.get("Content-Length", 0)), "no second request rides along")
    if SECRET in sent:
        path = posixpath.normpath(unquote(line.split(b" ")[1].decode().partition("?")[0]))
        require(f"{path}/".startswith("/v1/"), "the secret goes only to the paths of its capability")


_TO_THE_VAULT = b"CONNECT vault.example:443 HTTP/1.1\r\n\r\n" + HANDSHAKE
_REQUESTS = (
    b"GET http://allowed.example/a?b HTTP/1.1\r\nHost: other.example\r\nConnection: keep-alive\r\n\r\n",
    b"GET HTTP://A.Below.Example.:80 HTTP/1.0\r\n\r\nGET / HTTP/1.1\r\nHost: other.example\r\n\r\n",
    b"PUT http://allowed.example/ HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\nabc",
    b"POST http://allowed.example/ HTTP/1.1\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"2\r\nab\r\n0\r\nA: b\r\n\r\n",
    b"GET http://allowed.example@other.example/ HTTP/1.1\r\n\r\n",
    b"GET http://other.example/ HTTP/1.1\r\nHost: allowed.example\r\n\r\n",
    b"GET http://inward.example/ HTTP/1.1\r\n\r\n",
    b"GET http://vault.example/v1/a HTTP/1.1\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: allowed.example\r\n\r\n",
    b"CONNECT allowed.example:22 HTTP/1.1\r\n\r\nSSH-2.0\r\n",
    b"CONNECT allowed.example HTTP/1.1\r\n\r\nnot TLS",
    b"CONNECT [::ffff:203.0.113.1]:443 HTTP/1.1\r\n\r\n",
    b"CONNECT 0xcb.0.113.1:443 HTTP/1.1\r\n\r\n",
    _TO_THE_VAULT + b"GET /v1/a?b HTTP/1.1\r\nHost: vault.example\r\nAuthorization: x\r\nRange: 1-\r\n\r\n",
    _TO_THE_VAULT + b"GET /v1/%2e%2e/admin HTTP/1.1\r\nHost: vault.example\r\n\r\n",
    _TO_THE_VAULT + b"HEAD /v1/a HTTP/1.1\r\nHost: other.example\r\n\r\n",
)
TARGET = Target(
    check,
    seeds=[how + request for request in _REQUESTS for how in (b"\0\0", b"\2\1")],
    modules=[
        f"melra_executors.{name}"
        for name in ("proxy", "tunnels", "destinations", "dialling", "exchanging", "brokering", "coverage")
    ],
    runs=80_000,
    words=(
        *(
            b"\r\n",
            b"\r\n\r\n",
            b"Host: ",
            b"Content-Length: ",
            b"Transfer-Encoding: chunked\r\n",
            b"http://",
        ),
        *(
            b"allowed.example",
            b"other.example",
            b".below.example",
            b"localhost",
            b":443",
            b"/../",
            b"%2e",
            b"%25",
        ),
    ),
)
