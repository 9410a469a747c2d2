"""The egress proxy: one effect's only way out. It serves that effect alone, and ends with it.

It has the host's network and none of its files. It listens on no port of the host: the effect's
executor makes the listening socket in its own network, and hands it over.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import suppress

from melra_executors import linux
from melra_executors.destinations import Destination, Rules
from melra_executors.dialling import dial
from melra_executors.failure import Failure
from melra_executors.pipe import Pipe, SupervisorGone
from melra_executors.tunnels import PATIENCE_SECONDS, Asked, opening_of_tunnel, relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

# Each takes six descriptors, and 1,024 is a usual limit. More wait their turn.
MAX_CONNECTIONS = 150
MAX_LISTED = 100
_OTHERS = "(others)"


class _Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hosts: dict[str, dict[str, int]] = {}
        self._refused: dict[tuple[str, str], Message] = {}

    def count(self, destination: Destination, what: str, amount: int) -> None:
        with self._lock:
            name = str(destination)
            name = name if name in self._hosts or len(self._hosts) < MAX_LISTED else _OTHERS
            self._hosts.setdefault(name, {"connections": 0, "sentBytes": 0, "receivedBytes": 0})[what] += (
                amount
            )

    def refuse(self, host: str, failure: Failure) -> None:
        with self._lock:
            if (host, failure.code) not in self._refused and len(self._refused) >= MAX_LISTED:
                host = _OTHERS
            first = {
                "host": host,
                "code": failure.code,
                "count": 0,
                "cause": failure.cause,
                "fix": failure.fix,
            }
            self._refused.setdefault((host, failure.code), first)["count"] += 1

    def report(self) -> Message:
        with self._lock:
            hosts = [{"host": name, **counts} for name, counts in self._hosts.items()]
            return {
                "type": "result",
                "hosts": hosts,
                "refused": [dict(each) for each in self._refused.values()],
            }


class _Proxy:
    def __init__(self, order: Message) -> None:
        self.ledger = _Ledger()
        self._rules = Rules(order["hosts"], order["networks"], loopback=order["loopback"])
        self._upstream = order["upstream"]
        self._room = threading.Semaphore(MAX_CONNECTIONS)

    def listen(self, line: socket.socket) -> None:
        with line:
            fds = socket.recv_fds(line, 1, 1)[1]
        listener = socket.socket(fileno=fds[0]) if fds else None
        while listener and self._room.acquire():
            try:
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()
            except (OSError, RuntimeError):
                self._room.release()
                time.sleep(0.05)

    def _serve(self, client: socket.socket) -> None:
        host = ""
        with client, suppress(OSError):
            try:
                client.settimeout(PATIENCE_SECONDS)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                asked = Asked(client)
                host = str(asked.destination)
                self._pass_on(client, asked)
            except Failure as failure:
                self.ledger.refuse(host, failure)
                _answer_refusal(client, failure)
            finally:
                self._room.release()

    def _pass_on(self, client: socket.socket, asked: Asked) -> None:
        destination, count = asked.destination, self.ledger.count
        server, first = dial(self._rules, self._upstream, asked)
        with server:
            count(destination, "connections", 1)
            if asked.is_tunnel:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                first = opening_of_tunnel(client, destination)
            # Counted before it is sent, so that a report of nothing sent can be relied on.
            count(destination, "sentBytes", len(first))
            server.sendall(first)
            relay(
                client,
                server,
                lambda amount: count(destination, "sentBytes", amount),
                lambda amount: count(destination, "receivedBytes", amount),
            )


def _answer_refusal(client: socket.socket, failure: Failure) -> None:
    status = "502 Bad Gateway" if failure.code == "destination_unreachable" else "403 Forbidden"
    body = f"MELRA: {failure.code}: {failure.cause} {failure.fix}\n".encode()
    head = (
        f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
    )
    client.sendall(head.encode() + b"\r\n\r\n" + body)
    # Closing with a request's body unread would reset the connection before the answer is seen.
    client.shutdown(socket.SHUT_WR)
    client.settimeout(1)
    for _ in range(64):
        if not client.recv(1 << 16):
            break


def main() -> None:
    pipe = Pipe.from_stdin()
    with suppress(SupervisorGone):
        pipe.receive()
        linux.prctl(linux.PR_SET_DUMPABLE, 0)
        pipe.send({"type": "ready", "landlock": 0})
        proxy = _Proxy(pipe.receive()[0])
        line = socket.socket(fileno=pipe.receive_descriptor())
        threading.Thread(target=proxy.listen, args=(line,), daemon=True).start()
        while pipe.receive():
            pipe.send(proxy.ledger.report())
    os._exit(0)
