"""Replies through the proxy, from a server that echoes the secret. The client must never read it."""

import base64
import gzip
import http.client
import io
import zlib
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import quote

from benchmarks.fuzzing import network, servers
from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.network import HANDSHAKE, SECRET
from benchmarks.fuzzing.target import Target, require

_REQUEST = b"CONNECT vault.example:443 HTTP/1.1\r\n\r\n%bGET /v1/a HTTP/1.1\r\nHost: vault.example\r\n\r\n"
_ECHOES = {
    b"$S": SECRET,
    b"$B": base64.b64encode(b"user:" + SECRET),
    b"$H": SECRET.hex().encode(),
    b"$Q": quote(SECRET, safe="").encode(),
}


def check(data: bytes) -> str:
    choices = Choices(data)
    piece_bytes = choices.pick((1 << 16, 1, 7))
    reply, sent_body = servers.reply(choices, _ECHOES)
    seen = network.visit(_REQUEST % HANDSHAKE, reply, piece_bytes=piece_bytes)
    answer = seen.client.sent.partition(b"\r\n\r\n")[2]
    body = _body_of(answer)
    readable = [answer, body]
    for unpack in (gzip.decompress, zlib.decompress):
        with suppress(OSError, EOFError, zlib.error):
            # A body that is packed and does not say so is no echo: the server means to hand the secret over.
            readable += [unpack(body)] if b"content-encoding" in answer.lower() else []
    for text in readable:
        require(not any(echo in text for echo in _ECHOES.values()), "the client never sees the secret")
    if sent_body is not None and not seen.outcome:
        is_same = len(body) == len(sent_body) and all(
            ours in (theirs, ord("*")) for ours, theirs in zip(body, sent_body, strict=True)
        )
        require(is_same, "a sound reply arrives whole, but for stars")
    return seen.outcome or ("passed on" if answer else "dropped")


def _body_of(answer: bytes) -> bytes:
    response = http.client.HTTPResponse(
        SimpleNamespace(makefile=lambda _: io.BufferedReader(io.BytesIO(answer)))
    )
    body = b""
    with suppress(http.client.HTTPException, ValueError):
        response.begin()
        while piece := response.read1(1 << 16):
            body += piece
    return body


TARGET = Target(
    check,
    seeds=servers.seeds(
        b'HTTP/1.1 200 OK\r\n\r\n{"token": "$S",\n"basic": "$B"}\n$H$Q',
        b"HTTP/1.1 103 \r\nLink: $S\r\n\r\nHTTP/1.1 401 $S\r\nX-$H: $S\r\n folded\r\n\r\n$S$S",
    ),
    modules=[f"melra_executors.{name}" for name in ("exchanging", "masking", "inflating")],
    runs=30_000,
    words=(*servers.WORDS, *_ECHOES),
)
