"""The proxy on a network that is only memory: no socket is made, and no name is looked up."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any, Self
from unittest.mock import patch

from benchmarks.fuzzing.target import require
from melra.egress.authority import mint
from melra.egress.gateway import Traffic
from melra_executors import brokering, dialling, proxy
from melra_executors.destinations import Destination

SECRET = b"sk-Fuzz/0123456789+secret"
# What a client sends to the host with the credential, where it would make a TLS handshake.
HANDSHAKE = b"\x16"
# From the ranges that are kept for examples, but for one that is not public and must never be dialled.
ADDRESSES = {
    "allowed.example": "203.0.113.1",
    "a.below.example": "203.0.113.2",
    "vault.example": "203.0.113.3",
    "inward.example": "127.0.0.1",
    "gateway.example": "203.0.113.8",
}
ELSEWHERE = "203.0.113.9"
HOSTS = ["allowed.example", "allowed.example:22", "*.below.example", "vault.example", "inward.example"]
_NO_DESCRIPTOR = os.open(os.devnull, os.O_RDONLY)


class Peer:
    """A socket, whose other end has sent all that it will."""

    def __init__(self, incoming: bytes, piece_bytes: int = 1 << 16) -> None:
        self.incoming, self.sent, self.address = incoming, b"", ("", 0)
        self._piece_bytes = piece_bytes

    def recv(self, count: int, flags: int = 0) -> bytes:
        piece = self.incoming[: min(count, self._piece_bytes)]
        if not flags & socket.MSG_PEEK:
            self.incoming = self.incoming[len(piece) :]
        return piece

    def sendall(self, data: bytes) -> None:
        self.sent += data

    def connect(self, address: tuple[str, int]) -> None:
        self.address = address

    def getpeername(self) -> tuple[str, int]:
        return self.address

    def fileno(self) -> int:
        return _NO_DESCRIPTOR

    def __enter__(self) -> Self:
        return self

    def _ignore(self, *_: object) -> None:
        pass

    __exit__ = close = settimeout = setsockopt = shutdown = _ignore


@dataclass
class Visit:
    client: Peer
    servers: list[Peer] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)
    outcome: str = ""


def visit(request: bytes, reply: bytes, *, piece_bytes: int = 1 << 16, upstream: bool = False) -> Visit:
    seen, served = Visit(Peer(request, piece_bytes)), _proxy(upstream)

    def look_up(name: bytes, *_: object, **__: object) -> list[tuple[Any, ...]]:
        seen.looked_up.append(name.decode())
        return [(0, 0, 0, "", (ADDRESSES.get(name.decode(), ELSEWHERE), 0))]

    def new_socket(_: int) -> Peer:
        seen.servers.append(Peer(reply, piece_bytes))
        return seen.servers[-1]

    constants = ("AF_INET", "AF_INET6", "SOCK_STREAM", "IPPROTO_TCP", "TCP_NODELAY")
    network = {name: getattr(socket, name) for name in constants}
    with (
        patch.object(dialling, "socket", SimpleNamespace(**network, socket=new_socket, getaddrinfo=look_up)),
        patch.multiple(proxy, relay=_relay, is_a_jobs=_never, is_a_supervisors=_never),
        patch.object(brokering, "is_a_jobs", _never),
    ):
        try:
            served._as_proxy(seen.client)
        except ConnectionResetError:
            seen.outcome = "cut short"
        finally:
            served._open.clear()
            report = served.ledger.report(afresh=True)
    traffic = Traffic.model_validate({name: report[name] for name in ("hosts", "refused")})
    if not upstream:
        sent = sum(len(server.sent) for server in seen.servers)
        require(sum(each.sent_bytes for each in traffic.hosts) == sent, "all that is sent is counted")
    if traffic.refused:
        seen.outcome = traffic.refused[0].code.partition(":")[0]
    return seen


def _never(_: int) -> bool:
    return False


def _relay(client: Peer, server: Peer, sent: Callable[[int], None], received: Callable[[int], None]) -> None:
    for source, target, count in ((client, server, sent), (server, client, received)):
        count(len(source.incoming))
        target.sendall(source.incoming)


def _past_handshake(client: Peer, **_: object) -> Peer:
    client.recv(len(HANDSHAKE))
    return client


@cache
def _proxy(upstream: bool) -> Any:
    via = {"host": "gateway.example", "port": 3128, "authorization": ""} if upstream else None
    credential = {
        "name": "vault",
        "hosts": ["vault.example"],
        "capability": "http.*:https://vault.example/v1/*",
        "header": "Authorization",
        "value": f"Bearer {SECRET.decode()}",
        "secrets": [SECRET.decode()],
    }
    authority, identity = mint([Destination("vault.example")])
    order = {
        "hosts": HOSTS,
        "networks": [],
        "loopback": True,
        "jobPorts": [],
        "upstream": {"direct": [], "http": via, "https": via},
        "credentials": [credential],
        "identity": identity,
        "authorities": authority,
    }
    served = proxy._Proxy(order, None)
    # TLS itself is OpenSSL's work.
    served._broker._outward = SimpleNamespace(wrap_socket=lambda server, **_: server)
    served._broker._inward = SimpleNamespace(wrap_socket=_past_handshake)
    return served
