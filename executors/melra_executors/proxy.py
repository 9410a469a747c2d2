"""The egress proxy: one effect's only way out. It serves that effect alone, and ends with it.

It has the host's network and none of its files. The effect's executor makes the listening
sockets in its own network, and hands them over. On the host it listens only on a job's own ports.
"""

from __future__ import annotations

import os
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from melra_executors import linux
from melra_executors.destinations import Destination, Rules, leads_here
from melra_executors.dialling import connect, dial, resolve
from melra_executors.failure import Failure
from melra_executors.pipe import Pipe, SupervisorGone
from melra_executors.publishing import LOOPBACKS, claim, is_a_jobs, is_a_supervisors
from melra_executors.tunnels import PATIENCE_SECONDS, Asked, linger, opening_of_tunnel, refusal_body, relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.brokering import Broker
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

    def count(self, name: str, what: str, amount: int) -> None:
        with self._lock:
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

    def report(self, *, afresh: bool) -> Message:
        with self._lock:
            hosts = [{"host": name, **counts} for name, counts in self._hosts.items()]
            refused = [dict(each) for each in self._refused.values()]
            if afresh:
                self._hosts, self._refused = {}, {}
            return {"type": "result", "hosts": hosts, "refused": refused}


class _Proxy:
    def __init__(self, order: Message, line: socket.socket) -> None:
        self.ledger = _Ledger()
        self._rules = Rules(order["hosts"], order["networks"], loopback=order["loopback"])
        self._upstream = order["upstream"]
        self._job_ports: list[int] = order["jobPorts"]
        self._line = line
        self._line_turn = threading.Lock()
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        # Where each client's connection leads: the destination, and its address if that is known here.
        self._open: dict[socket.socket, tuple[Destination, list[str]]] = {}
        self._broker: Broker | None = None
        if order["credentials"]:
            # Only when needed, since it is slow to load.
            from melra_executors import brokering

            self._broker = brokering.Broker(order, self.ledger.refuse)

    def allow(self, order: Message) -> None:
        self._rules = Rules(
            order["hosts"], order["networks"], loopback=order["loopback"], domains=order["domains"]
        )
        self._job_ports = order["jobPorts"]
        for client in list(self._open):
            try:
                self._require_still_allowed(client)
            except Failure:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)

    def _require_still_allowed(self, client: socket.socket) -> None:
        if found := self._open.get(client):
            self._rules.addresses(found[0], lambda _: found[1])

    def open_ports(self, bridged: list[int], published: list[int]) -> None:
        fds = socket.recv_fds(self._line, 1, 1 + len(bridged))[1]
        services = [self._as_proxy, *(partial(self._to_the_host, port) for port in bridged)]
        listening = [(socket.socket(fileno=fd), service) for fd, service in zip(fds, services, strict=False)]
        for port in published:
            listening += [(each, partial(self._to_the_job, port)) for each in claim(port)]
        for listener, service in listening:
            threading.Thread(target=self._accept, args=(listener, service), daemon=True).start()

    def _accept(self, listener: socket.socket, service: Callable[[socket.socket], None]) -> None:
        def serve(client: socket.socket) -> None:
            try:
                with client, suppress(OSError):
                    client.settimeout(PATIENCE_SECONDS)
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    service(client)
            finally:
                self._open.pop(client, None)
                self._room.release()

        while select.select([listener], [], []) and self._room.acquire():
            try:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
            except (OSError, RuntimeError):
                self._room.release()
                time.sleep(0.05)

    def _as_proxy(self, client: socket.socket) -> None:
        host = ""
        try:
            asked = Asked(client)
            host = str(asked.destination)
            self._pass_on(client, asked)
        except Failure as failure:
            self.ledger.refuse(host, failure)
            _answer_refusal(client, failure)

    def _pass_on(self, client: socket.socket, asked: Asked) -> None:
        destination, count = asked.destination, partial(self.ledger.count, str(asked.destination))
        server, via = dial(self._rules, self._upstream, asked)
        with server:
            self._open[client] = destination, [] if via else [server.getpeername()[0]]
            # The rules may have been replaced while it was being made.
            self._require_still_allowed(client)
            self._require_its_job(destination)
            self._refuse_supervisors(destination, None if via else server)
            count("connections", 1)
            if asked.is_tunnel:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            if self._broker and self._broker.credentials_for(destination):
                self._broker.carry(client, server, destination, count, asked.head)
            elif asked.is_tunnel:
                first = opening_of_tunnel(client, destination)
                # Counted before it is sent, so that a report of nothing sent can be relied on.
                count("sentBytes", len(first))
                server.sendall(first)
                relay(client, server, partial(count, "sentBytes"), partial(count, "receivedBytes"))
            else:
                from melra_executors.exchanging import Exchange

                # The operator's proxy may quote the request, with its password, in a reply.
                passes = [via["authorization"]] if via and via["authorization"] else []
                added = [("Proxy-Authorization", each) for each in passes]
                exchange = Exchange(client, server, count, [each.split()[-1] for each in passes])
                exchange.run(lambda _: (set(), added), asked.head, asked.origin if via else "")

    def _require_its_job(self, destination: Destination) -> None:
        """A job's port needs no approval, so it must not lead to what takes the port after the job."""
        port = destination.port
        if destination.is_loopback and port and port in self._job_ports and not is_a_jobs(port):
            raise Failure(
                "destination_unreachable", f"The job that served {port} has ended.", "Start it again."
            )

    def _refuse_supervisors(self, destination: Destination, server: socket.socket | None) -> None:
        """Under any policy: an effect that reached one could plan and approve effects of its own.

        There is no `server` to ask where it leads if the operator's proxy makes the connection.
        """
        if not (destination.port and is_a_supervisors(destination.port)):
            return
        addresses = [server.getpeername()[0]] if server else self._rules.addresses(destination, resolve)
        if any(map(leads_here, addresses)):
            raise Failure(
                "destination_is_melra",
                f"{destination} is a MELRA supervisor, which no effect may reach.",
                "No policy opens it. Use MELRA's tools.",
            )

    def _to_the_host(self, port: int, client: socket.socket) -> None:
        destination = Destination("localhost", port)
        count = partial(self.ledger.count, str(destination))
        try:
            with connect(self._rules.addresses(destination, resolve), destination) as server:
                self._require_its_job(destination)
                self._refuse_supervisors(destination, server)
                count("connections", 1)
                relay(client, server, partial(count, "sentBytes"), partial(count, "receivedBytes"))
        except Failure as failure:
            fix = "Have its server started. If that is a job, name the port in the job's `ports` too."
            is_down = failure.code == "destination_unreachable"
            self.ledger.refuse(
                str(destination), Failure(failure.code, failure.cause, fix) if is_down else failure
            )

    def _to_the_job(self, port: int, client: socket.socket) -> None:
        count = partial(self.ledger.count, f"(served on {port})")
        for family, address in LOOPBACKS:
            with self._line_turn:
                self._line.send(bytes([family]))
                fds = socket.recv_fds(self._line, 1, 1)[1]
            if not fds:
                continue
            with socket.socket(fileno=fds[0]) as server:
                if server.connect_ex((address, port)) == 0:
                    count("connections", 1)
                    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    relay(client, server, partial(count, "receivedBytes"), partial(count, "sentBytes"))
                    return


def _answer_refusal(client: socket.socket, failure: Failure) -> None:
    status = "502 Bad Gateway" if failure.code == "destination_unreachable" else "403 Forbidden"
    body = refusal_body(failure)
    head = (
        f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
    )
    client.sendall(head.encode() + b"\r\n\r\n" + body)
    linger(client)


def main() -> None:
    pipe = Pipe.from_stdin()
    with suppress(SupervisorGone):
        pipe.receive()
        linux.prctl(linux.PR_SET_DUMPABLE, 0)
        pipe.send({"type": "ready", "landlock": 0})
        order = pipe.receive()[0]
        proxy = _Proxy(order, socket.socket(fileno=pipe.receive_descriptor()))
        try:
            proxy.open_ports(order["bridged"], order["published"])
            pipe.send({"type": "found"})
        except Failure as failure:
            pipe.fail(failure)
        while request := pipe.receive()[0]:
            if request["type"] == "allow":
                proxy.allow(request)
                pipe.send({"type": "found"})
            else:
                pipe.send(proxy.ledger.report(afresh=request["afresh"]))
    os._exit(0)
