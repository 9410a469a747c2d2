"""Carry one HTTP request and its reply. Each is parsed and written afresh, so that no other rides along."""

from __future__ import annotations

import select
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import h11

from melra_executors.failure import Failure
from melra_executors.inflating import inflated, is_packed
from melra_executors.masking import Mask
from melra_executors.tunnels import linger, refusal_body

Count = Callable[[str, int], None]
# The headers to leave out of a request, and those to add.
Amendment = tuple[set[bytes], list[tuple[str, str]]]
Amend = Callable[[h11.Request], Amendment]
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade"}
# A reply must come whole and in the clear, or a secret in it could not be found.
_WOULD_HIDE = {b"accept-encoding", b"range", b"if-range"}


class _Side:
    def __init__(
        self, peer: socket.socket, role: type[h11.CLIENT | h11.SERVER], count: Count | None = None
    ) -> None:
        self.state = h11.Connection(role)
        self.peer = peer
        self._count = count or (lambda *_: None)
        self._asker: select.poll | None = None
        peer.settimeout(None)

    def send(self, event: h11.Event) -> None:
        data = self.state.send(event) or b""
        self._count("sentBytes", len(data))
        self.peer.sendall(data)

    def receive(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            data = self._read()
            self._count("receivedBytes", len(data))
            self.state.receive_data(data)
        return event

    def _read(self) -> bytes:
        while True:
            try:
                return self.peer.recv(1 << 16)
            except TimeoutError:
                if self._asker is None or self._asker.poll(0):
                    raise

    def answers(self, asker: socket.socket) -> None:
        """From now on reading ends if `asker` hangs up, or a silent server would keep its place for ever."""
        self._asker = select.poll()
        self._asker.register(asker, select.POLLRDHUP)
        self.peer.settimeout(0.5)

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)


class Exchange:
    def __init__(
        self, client: socket.socket, server: socket.socket, count: Count, secrets: Sequence[str]
    ) -> None:
        self._client = _Side(client, h11.SERVER)
        self._server = _Side(server, h11.CLIENT, count)
        self._mask = Mask(secrets)
        self._masks = bool(secrets)

    def run(self, amend: Amend, head: bytes = b"", origin: str = "") -> None:
        """`head` has been read from the client already. `origin` is for a server that is itself a proxy."""
        if head:
            self._client.state.receive_data(head)
        # An error's message may quote the server. The client sees the connection close.
        with suppress(h11.ProtocolError):
            if isinstance(request := self._client.receive(), h11.Request):
                try:
                    amended = self._amended(request, amend, origin)
                except Failure as failure:
                    self._refuse(request, failure)
                else:
                    self._forward(amended)
                    self._answer()
                linger(self._client.peer)

    def _refuse(self, request: h11.Request, failure: Failure) -> None:
        body = refusal_body(failure)
        headers = [("Content-Length", str(len(body))), ("Connection", "close")]
        self._client.send(h11.Response(status_code=403, headers=headers, reason="Forbidden"))
        self._client.send(h11.Data(b"" if request.method == b"HEAD" else body))

    def _amended(self, request: h11.Request, amend: Amend, origin: str) -> h11.Request:
        dropped, added = amend(request)
        added = [*added, ("Connection", "close"), *[("Accept-Encoding", "identity")] * self._masks]
        dropped = {*dropped, *_HOP_BY_HOP, b"expect", *(_WOULD_HIDE if self._masks else ())}
        # With both, two servers could disagree on where the body ends.
        if any(name == b"transfer-encoding" for name, _ in request.headers):
            dropped.add(b"content-length")
        kept = [each for each in request.headers.raw_items() if plain_name(each[0]) not in dropped]
        own = [(name.encode(), value.encode()) for name, value in added]
        return h11.Request(method=request.method, target=origin.encode() + request.target, headers=kept + own)

    def _forward(self, request: h11.Request) -> None:
        if self._client.state.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        self._server.send(request)
        listening = True
        for chunk in self._client.body():
            # A server may answer, and close, before it has read all of a request.
            try:
                if listening:
                    self._server.send(h11.Data(chunk))
            except OSError:
                listening = False
        if listening:
            with suppress(OSError):
                self._server.send(h11.EndOfMessage())

    def _answer(self) -> None:
        self._server.answers(self._client.peer)
        while isinstance(response := self._server.receive(), h11.InformationalResponse):
            pass
        if not isinstance(response, h11.Response):
            return
        encoding = b",".join(value for name, value in response.headers if name == b"content-encoding")
        packed = self._masks and is_packed(encoding.decode("latin-1"))
        dropped = _HOP_BY_HOP | ({b"content-encoding", b"content-length"} if packed else set())
        hide = self._mask.whole
        headers = [(hide(n), hide(v)) for n, v in response.headers.raw_items() if n.lower() not in dropped]
        headers.append((b"Connection", b"close"))
        self._client.send(
            h11.Response(status_code=response.status_code, headers=headers, reason=hide(response.reason))
        )
        for chunk in inflated(self._server.body()) if packed else self._server.body():
            if ready := self._mask.feed(chunk):
                self._client.send(h11.Data(ready))
        if rest := self._mask.rest():
            self._client.send(h11.Data(rest))
        self._client.send(h11.EndOfMessage())


def plain_name(header: bytes) -> bytes:
    """A CGI server reads `_` as `-`."""
    return header.lower().replace(b"_", b"-")
