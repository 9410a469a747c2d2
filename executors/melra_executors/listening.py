"""An executor's end of the line to its proxy. A socket stays in the network that it was made in."""

from __future__ import annotations

import socket
from contextlib import suppress

from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

_BACKLOG = 1024


class Line:
    def __init__(self, pipe: Pipe, request: Message) -> None:
        """Hands over a socket that listens for the proxy's clients, and one for each bridged port."""
        self._socket = socket.socket(fileno=pipe.receive_descriptor())
        self.fd = self._socket.fileno()
        try:
            # The fixed ports first, so that the free one is none of them.
            bridged = [
                socket.create_server(("127.0.0.1", port), backlog=_BACKLOG) for port in request["bridged"]
            ]
        except OSError as error:
            cause = f"A port could not be opened in the sandbox ({error.strerror})."
            raise Failure("port_unavailable", cause, "Use one from 1024 up.") from None
        listeners = [socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG), *bridged]
        self.port = listeners[0].getsockname()[1]
        self._send(listeners)
        pipe.send({"type": "found", "port": self.port})

    def serve_one(self) -> bool:
        """Give the proxy a socket with which to connect to a port in here. False once it has gone."""
        with suppress(OSError):
            if family := self._socket.recv(1):
                try:
                    self._send([socket.socket(family[0])])
                except OSError:
                    # This kernel has no IPv6, most likely.
                    self._socket.send(b".")
                return True
        return False

    def _send(self, sockets: list[socket.socket]) -> None:
        try:
            socket.send_fds(self._socket, [b"."], [each.fileno() for each in sockets])
        finally:
            for each in sockets:
                each.close()
