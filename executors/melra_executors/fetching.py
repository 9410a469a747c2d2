"""The executor for one HTTP request. It has no files and no network, only its proxy."""

from __future__ import annotations

import codecs
import http.client
import os
import re
import signal
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress

from melra_executors.failure import Failure
from melra_executors.inflating import inflated, is_packed
from melra_executors.listening import Line
from melra_executors.pipe import CHUNK_BYTES, Pipe, SupervisorGone
from melra_executors.trust import client_context, untrusted
from melra_executors.tunnels import read_head

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

MAX_HEADER_CHARS = 8192
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DECLARED = re.compile(rb"""<(?:meta|\?xml)[^>]*(?:charset|encoding)=["']?([\w-]+)""", re.IGNORECASE)


def main() -> None:
    pipe = Pipe.from_stdin()
    with suppress(SupervisorGone):
        pipe.receive()
        pipe.send({"type": "ready", "landlock": 0})
        try:
            port = Line(pipe, pipe.receive()[0]).port
            request, content = pipe.receive()
            # A server may be silent for longer than an executor may.
            signal.signal(signal.SIGALRM, lambda *_: pipe.pulse())
            signal.setitimer(signal.ITIMER_REAL, 1, 1)
            found, body = _exchange(pipe, _connect(port, request), request, content)
            signal.setitimer(signal.ITIMER_REAL, 0)
            for start in range(0, len(body), CHUNK_BYTES):
                pipe.send({"type": "data"}, body[start : start + CHUNK_BYTES])
            pipe.send({"type": "result", **found})
        except Failure as failure:
            pipe.fail(failure)
    os._exit(0)


def _connect(proxy_port: int, request: Message) -> socket.socket:
    try:
        peer = socket.create_connection(("127.0.0.1", proxy_port))
        peer.sendall(f"CONNECT {request['destination']} HTTP/1.1\r\n\r\n".encode())
        if read_head(peer)[9:12] != b"200":
            raise ConnectionRefusedError
        if request["secure"]:
            return client_context(request["authorities"]).wrap_socket(peer, server_hostname=request["host"])
    except ssl.SSLError as error:
        raise untrusted(request["destination"], error) from None
    except OSError:
        raise Failure("destination_unreachable", "No connection could be made.", "Try later.") from None
    return peer


def _exchange(pipe: Pipe, peer: socket.socket, request: Message, content: bytes) -> tuple[Message, bytes]:
    # Nothing goes out until the supervisor knows that it may have.
    pipe.send({"type": "found"})
    pipe.receive()
    connection = http.client.HTTPConnection(request["host"])
    connection.sock, limit = peer, request["maxBytes"]
    try:
        headers = {name: value.encode() for name, value in request["headers"].items()}
        with suppress(ConnectionError, ssl.SSLEOFError):
            # A server may answer, and close, before it has read all of a request.
            connection.request(request["method"], request["target"], content or None, headers)
        response, body = _final(connection.getresponse()), bytearray()
        packed = response.length != 0 and is_packed(response.getheader("Content-Encoding", ""))
        for chunk in inflated(_chunks(response)) if packed else _chunks(response):
            body += chunk
            if len(body) > limit:
                break
    # The TypeError is the standard library's, at a parameter that is given both whole and in parts.
    except (OSError, http.client.HTTPException, ValueError, TypeError):
        raise Failure("http_reply_lost", "The reply did not come, or broke off.", "Try later.") from None
    text = _text(bytes(body[:limit]), _charset(response), cut=len(body) > limit)
    names = dict.fromkeys(name.lower() for name in response.headers)
    found = {
        "status": response.status,
        "statusText": response.reason[:MAX_HEADER_CHARS],
        "headers": {name[:256]: str(response.getheader(name))[:MAX_HEADER_CHARS] for name in names},
        "bytes": min(len(body), limit),
        "truncated": len(body) > limit,
        "isText": text is not None,
    }
    return found, bytes(body[:limit]) if text is None else text.encode(errors="replace")


def _final(response: http.client.HTTPResponse) -> http.client.HTTPResponse:
    """Past interim replies such as 103 Early Hints, of which http.client skips only 100."""
    while 102 <= response.status < 200:
        # With no headers, it reads a head again.
        response.headers = None  # type: ignore[assignment]
        response.begin()
    return response


def _chunks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    while chunk := response.read1(1 << 16):
        yield chunk
    if response.length:
        raise http.client.IncompleteRead(b"")


def _charset(response: http.client.HTTPResponse) -> str | None:
    with suppress(ValueError, TypeError):
        return response.headers.get_content_charset()
    return None


def _text(body: bytes, charset: str | None, *, cut: bool) -> str | None:
    """By its mark, its header or its own word, in that order, as a browser would. None if it is binary."""
    declared = _DECLARED.search(body[:1024])
    marked = next((name for mark, name in _MARKS.items() if body.startswith(mark)), None)
    for name in filter(None, (marked, charset, declared and declared[1].decode(), "utf-8")):
        # The server chooses the codec, and iso2022_jp_2 answers some bytes with a RuntimeError.
        with suppress(LookupError, ValueError, RuntimeError):
            # Browsers read these two as Windows-1252, so servers rely on that.
            encoding = "cp1252" if codecs.lookup(name).name in ("iso8859-1", "ascii") else name
            # This refuses codecs that are not for text, such as zlib.
            b" ".decode(encoding, "ignore")
            text = codecs.getincrementaldecoder(encoding)().decode(body, final=not cut)
            return None if "\0" in text else text
    return None if b"\0" in body or not charset else body.decode(errors="replace")
