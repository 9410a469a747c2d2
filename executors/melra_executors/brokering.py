"""Add a credential to a request, so that the effect never holds it.

The proxy ends TLS for the credential's hosts alone, and checks the real server's certificate. A
connection carries one request, which is parsed and written afresh in each direction.
"""

from __future__ import annotations

import socket
import ssl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import h11

from melra_executors import client_hello
from melra_executors.coverage import covers, not_covered
from melra_executors.destinations import Destination, parse
from melra_executors.failure import Failure
from melra_executors.inflating import inflated, is_packed
from melra_executors.masking import Mask
from melra_executors.trust import client_context, untrusted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

Count = Callable[[str, int], None]
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade"}
# The reply must come whole and in the clear, or a secret in it could not be found.
_NOT_ASKED = {*_HOP_BY_HOP, b"accept-encoding", b"expect", b"range", b"if-range"}
# Some servers let these stand for the method or the path, which are what a capability is about.
_OVERRIDES = {
    *(b"x-http-method-override", b"x-http-method", b"x-method-override", b"x-original-url", b"x-rewrite-url"),
    *(b"x-forwarded-host", b"forwarded"),
}


class Broker:
    def __init__(self, order: Message) -> None:
        self._credentials: list[Message] = order["credentials"]
        self._secrets = [secret for each in self._credentials for secret in each["secrets"]]
        self._outward = client_context(order["authorities"])
        self._inward = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._inward.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(order["identity"])
            file.flush()
            self._inward.load_cert_chain(file.name)

    def credentials_for(self, destination: Destination) -> list[Message]:
        return [
            each for each in self._credentials if any(parse(h).covers(destination) for h in each["hosts"])
        ]

    def carry(
        self, client: socket.socket, server: socket.socket, destination: Destination, count: Count
    ) -> None:
        """For a tunnel that has just been opened."""
        secure = client.recv(1, socket.MSG_PEEK) == bytes([client_hello.HANDSHAKE])
        if not (secure or destination.is_loopback):
            raise Failure("credential_needs_tls", f"{destination} was spoken to in the clear.", "Use https.")
        with ExitStack() as wrapped:
            if secure:
                try:
                    server = wrapped.enter_context(
                        self._outward.wrap_socket(server, server_hostname=destination.host)
                    )
                except ssl.SSLError as error:
                    raise untrusted(str(destination), error) from None
                client = wrapped.enter_context(self._inward.wrap_socket(client, server_side=True))
            for peer in (client, server):
                peer.settimeout(None)
            exchange = _Exchange(
                _Side(client, h11.SERVER), _Side(server, h11.CLIENT, count), Mask(self._secrets)
            )
            exchange.run(destination, secure, self.credentials_for(destination))


class _Side:
    def __init__(
        self, peer: socket.socket, role: type[h11.CLIENT | h11.SERVER], count: Count | None = None
    ) -> None:
        self.state = h11.Connection(role)
        self._peer = peer
        self._count = count or (lambda *_: None)

    def send(self, event: h11.Event) -> None:
        data = self.state.send(event) or b""
        self._count("sentBytes", len(data))
        self._peer.sendall(data)

    def receive(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            data = self._peer.recv(1 << 16)
            self._count("receivedBytes", len(data))
            self.state.receive_data(data)
        return event

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)


class _Exchange:
    def __init__(self, client: _Side, server: _Side, mask: Mask) -> None:
        self._client = client
        self._server = server
        self._mask = mask

    def run(self, destination: Destination, secure: bool, credentials: list[Message]) -> None:
        try:
            if isinstance(request := self._client.receive(), h11.Request):
                self._forward(self._checked(request, destination, secure, credentials))
                self._answer()
        except h11.ProtocolError:
            # Its message may quote the server. The client sees the connection close.
            return

    def _checked(
        self, request: h11.Request, destination: Destination, secure: bool, credentials: list[Message]
    ) -> h11.Request:
        try:
            _require_covered(request, destination, secure, credentials)
        except Failure as failure:
            body = f"MELRA: {failure.code}: {failure.cause} {failure.fix}\n".encode()
            headers = [("Content-Length", str(len(body))), ("Connection", "close")]
            self._client.send(h11.Response(status_code=403, headers=headers, reason="Forbidden"))
            self._client.send(h11.Data(b"" if request.method == b"HEAD" else body))
            raise
        added = {each["header"].lower().encode(): (each["header"], each["value"]) for each in credentials}
        dropped = {*_NOT_ASKED, *_OVERRIDES, *added}
        # With both, two servers could disagree on where the body ends.
        dropped |= (
            {b"content-length"} if any(name == b"transfer-encoding" for name, _ in request.headers) else set()
        )
        kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
        own = [*added.values(), ("Accept-Encoding", "identity"), ("Connection", "close")]
        headers_out = [*kept, *((name.encode(), value.encode()) for name, value in own)]
        return h11.Request(method=request.method, target=request.target, headers=headers_out)

    def _forward(self, request: h11.Request) -> None:
        if self._client.state.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        self._server.send(request)
        for chunk in self._client.body():
            self._server.send(h11.Data(chunk))
        self._server.send(h11.EndOfMessage())

    def _answer(self) -> None:
        while isinstance(response := self._server.receive(), h11.InformationalResponse):
            pass
        if not isinstance(response, h11.Response):
            return
        packed = is_packed(
            b",".join(v for n, v in response.headers if n == b"content-encoding").decode("latin-1")
        )
        dropped = _HOP_BY_HOP | ({b"content-encoding", b"content-length"} if packed else set())
        hide = self._mask.whole
        headers = [(hide(n), hide(v)) for n, v in response.headers.raw_items() if n.lower() not in dropped]
        headers.append((b"Connection", b"close"))
        self._client.send(
            h11.Response(status_code=response.status_code, headers=headers, reason=hide(response.reason))
        )
        for chunk in inflated(self._server.body()) if packed else self._server.body():
            self._client.send(h11.Data(self._mask.feed(chunk)))
        if rest := self._mask.rest():
            self._client.send(h11.Data(rest))
        self._client.send(h11.EndOfMessage())


def _require_covered(
    request: h11.Request, destination: Destination, secure: bool, credentials: list[Message]
) -> None:
    usual_port = 443 if secure else 80
    named = parse(dict(request.headers).get(b"host", b"").decode("latin-1"))
    if Destination(named.host, named.port or usual_port) != destination or not request.target.startswith(
        b"/"
    ):
        raise Failure(
            "destination_host_mismatch",
            f"A request in a tunnel to {destination} was for another host.",
            "Open a tunnel to that host.",
        )
    origin = destination._replace(port=None) if destination.port == usual_port else destination
    method, path = request.method.decode().lower(), request.target.decode().partition("?")[0]
    asked = f"http.{method}:http{'s' * secure}://{origin}{path}"
    for credential in credentials:
        if method in ("trace", "connect") or not covers(credential["capability"], asked):
            raise not_covered(credential["name"], asked)
