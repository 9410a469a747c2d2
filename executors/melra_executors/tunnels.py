"""One connection through the proxy: a CONNECT tunnel, or one plain HTTP request."""

from __future__ import annotations

import fcntl
import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from melra_executors import client_hello
from melra_executors.destinations import Destination, parse
from melra_executors.failure import Failure

PATIENCE_SECONDS = 30.0
_MAX_HEAD_BYTES = 1 << 16
_PIPE_BYTES = 1 << 18
_REQUEST = re.compile(rb"([A-Z-]{1,20}) ([!-~]+) (HTTP/1\.[01])")
_URL = re.compile(r"(?i:http)://([^/?#]+)([^#]*)")
_FIELD = re.compile(rb"([!#$%&'*+.^_`|~0-9A-Za-z-]+):[^\r\n\0]*")

Count = Callable[[int], None]


class Asked:
    """What a client wants. For plain HTTP, `head` is its request as if made to the server itself."""

    def __init__(self, client: socket.socket) -> None:
        line, *fields = read_head(client).split(b"\r\n")
        request, names = _REQUEST.fullmatch(line), [_FIELD.fullmatch(field) for field in fields]
        if request is None or not all(names):
            raise _malformed("is not HTTP/1.1")
        method, version, path = request[1], request[3], ""
        self.is_tunnel = method == b"CONNECT"
        authority = request[2].decode()
        if not self.is_tunnel:
            if (url := _URL.fullmatch(authority)) is None:
                raise _malformed("has no http:// URL; for https it must use CONNECT")
            authority, path = url[1], url[2] if url[2].startswith("/") else f"/{url[2]}"
        named = parse(authority)
        self.destination = Destination(named.host, named.port or (443 if self.is_tunnel else 80))
        self.origin = f"http://{named}"
        # The Host is the one that is checked.
        lines = [b" ".join((method, path.encode(), version)), f"Host: {named}".encode()]
        lines += [name[0] for name in names if name and name[1].lower() != b"host"]
        self.head = b"" if self.is_tunnel else b"\r\n".join((*lines, b"", b""))


def read_head(peer: socket.socket) -> bytes:
    """Up to the empty line, and not a byte more: what follows is relayed by the kernel."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        waiting = peer.recv(_MAX_HEAD_BYTES, socket.MSG_PEEK)
        if not waiting:
            raise ConnectionResetError
        end = (head + waiting).find(b"\r\n\r\n", max(0, len(head) - 3))
        head += peer.recv(len(waiting) if end < 0 else end + 4 - len(head))
        if len(head) > _MAX_HEAD_BYTES:
            raise _malformed("has too long a head")
    return head[:-4]


def opening_of_tunnel(client: socket.socket, destination: Destination) -> bytes:
    """What had to be read to check it. One address can serve many names, and only this one is allowed."""
    if not (first := client.recv(1, socket.MSG_PEEK)):
        raise ConnectionResetError
    if first[0] != client_hello.HANDSHAKE and destination.port != 443:
        return b""

    def read_exactly(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (piece := client.recv(count - len(data))):
                raise ConnectionResetError
            data += piece
        return data

    with suppress(ValueError):
        hello, names = client_hello.read_hello(read_exactly)
        # An address is no name, so a client sends none for one.
        if names == [destination.host] or (destination.address and not names):
            return hello
    raise Failure(
        "destination_name_mismatch",
        f"A tunnel to {destination} did not start TLS under that name.",
        "Name in `hosts` the host that the program really asks for.",
    )


def refusal_body(failure: Failure) -> bytes:
    return f"MELRA: {failure.code}: {failure.cause} {failure.fix}\n".encode()


def linger(client: socket.socket) -> None:
    """Closing with some of a request unread would reset the connection before the answer is seen."""
    client.shutdown(socket.SHUT_WR)
    client.settimeout(1)
    for _ in range(64):
        if not client.recv(1 << 16):
            break


def relay(client: socket.socket, server: socket.socket, sent: Count, received: Count) -> None:
    for peer in (client, server):
        peer.settimeout(None)
    outward = threading.Thread(target=_pour, args=(client, server, sent), daemon=True)
    outward.start()
    _pour(server, client, received)
    outward.join()


def _pour(source: socket.socket, target: socket.socket, count: Count) -> None:
    """Through a pipe, so that the bytes never enter this process."""
    ends: tuple[int, ...] = ()
    try:
        ends = out, into = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        while left := os.splice(source.fileno(), into, _PIPE_BYTES):
            count(left)
            while left:
                left -= os.splice(out, target.fileno(), left)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for peer in (source, target):
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)
    finally:
        for fd in ends:
            os.close(fd)


def _malformed(why: str) -> Failure:
    return Failure(
        "proxy_request_invalid", f"A request to the proxy {why}.", "Use a client that obeys HTTPS_PROXY."
    )
