"""Add a credential to a request, so that the effect never holds it.

The proxy ends TLS for the credential's hosts alone, and checks the real server's certificate.
"""

from __future__ import annotations

import socket
import ssl
import tempfile
from collections.abc import Callable
from contextlib import ExitStack

import h11

from melra_executors import client_hello
from melra_executors.coverage import covering
from melra_executors.destinations import Destination, parse
from melra_executors.exchanging import Amendment, Count, Exchange, plain_name
from melra_executors.failure import Failure
from melra_executors.publishing import is_a_jobs
from melra_executors.trust import client_context, untrusted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

# Some servers let these stand for the method, the path or the host, which are what a capability is about.
_OVERRIDES = {
    *(b"x-http-method-override", b"x-http-method", b"x-method-override", b"x-original-method"),
    *(b"x-original-url", b"x-rewrite-url", b"x-forwarded-host", b"x-host", b"forwarded"),
}


class Broker:
    def __init__(self, order: Message, note_refusal: Callable[[str, Failure], None]) -> None:
        self._note_refusal = note_refusal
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
        self,
        client: socket.socket,
        server: socket.socket,
        destination: Destination,
        count: Count,
        head: bytes,
    ) -> None:
        """For a plain request whose `head` has been read, or else for a tunnel that has just been opened."""
        secure = not head and client.recv(1, socket.MSG_PEEK) == bytes([client_hello.HANDSHAKE])
        if not (secure or destination.is_loopback):
            raise Failure("credential_needs_tls", f"{destination} was spoken to in the clear.", "Use https.")
        if destination.is_loopback and is_a_jobs(destination.port or 0):
            raise Failure(
                "credential_host_is_a_job",
                f"A job serves {destination}, and would be given the secret.",
                "Stop that job, or leave the credential out.",
            )

        def amend(request: h11.Request) -> Amendment:
            try:
                return self._amendment(destination, secure, request)
            except Failure as failure:
                self._note_refusal(str(destination), failure)
                raise

        with ExitStack() as wrapped:
            if secure:
                try:
                    server = wrapped.enter_context(
                        self._outward.wrap_socket(server, server_hostname=destination.host)
                    )
                except ssl.SSLError as error:
                    raise untrusted(str(destination), error) from None
                client = wrapped.enter_context(self._inward.wrap_socket(client, server_side=True))
            Exchange(client, server, count, self._secrets).run(amend, head)

    def _amendment(self, destination: Destination, secure: bool, request: h11.Request) -> Amendment:
        usual_port, target = 443 if secure else 80, request.target.decode()
        named = parse(dict(request.headers).get(b"host", b"").decode("latin-1"))
        if Destination(named.host, named.port or usual_port) != destination or not target.startswith("/"):
            raise Failure(
                "destination_host_mismatch",
                f"A request in a tunnel to {destination} was for another host.",
                "Open a tunnel to that host.",
            )
        origin = destination._replace(port=None) if destination.port == usual_port else destination
        asked = (
            f"http.{request.method.decode().lower()}:http{'s' * secure}://{origin}{target.partition('?')[0]}"
        )
        own = {each["name"]: each for each in self.credentials_for(destination)}
        names = covering({name: (each["capability"], each["header"]) for name, each in own.items()}, asked)
        replaced = {plain_name(each["header"].encode()) for each in own.values()}
        return _OVERRIDES | replaced, [(own[name]["header"], own[name]["value"]) for name in names]
