"""Connect to a destination that the rules allow: directly, or through the operator's own proxy."""

from __future__ import annotations

import socket
from collections.abc import Sequence

from melra_executors.destinations import Destination, Rules
from melra_executors.failure import Failure
from melra_executors.tunnels import PATIENCE_SECONDS, Asked, read_head

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_CONNECT_SECONDS = 8.0


def dial(rules: Rules, upstream: Message, asked: Asked) -> tuple[socket.socket, Message | None]:
    """The connection, and the operator's proxy if it is to that."""
    destination = asked.destination
    via = (
        None
        if _is_direct(upstream["direct"], destination)
        else upstream["https" if asked.is_tunnel else "http"]
    )
    # Behind a proxy, outside names often resolve only there. Those that resolve here are checked.
    addresses = rules.addresses(destination, resolve)
    if via is None:
        return connect(addresses, destination), None
    gateway = Destination(via["host"], via["port"])
    server = connect(resolve(gateway.host), gateway)
    authorization = f"Proxy-Authorization: {via['authorization']}".encode() if via["authorization"] else b""
    if not asked.is_tunnel:
        return server, via
    try:
        lines = [f"CONNECT {destination} HTTP/1.1".encode(), f"Host: {destination}".encode(), authorization]
        server.sendall(b"\r\n".join(filter(None, lines)) + b"\r\n\r\n")
        status = read_head(server)[9:12]
    except (OSError, Failure):
        status = b""
    if not (status.isdigit() and status.startswith(b"2")):
        server.close()
        raise _unreachable(
            destination, f"the operator's proxy answered {int(status) if status.isdigit() else 'nothing'}"
        )
    return server, via


def _is_direct(exempt: Sequence[str], destination: Destination) -> bool:
    name = f".{destination.host}"
    return destination.is_loopback or any(each == "*" or name.endswith(f".{each}") for each in exempt)


def resolve(name: str) -> list[str]:
    # RFC 6761: no resolver is to be asked about these.
    if f".{name}".endswith(".invalid"):
        return []
    try:
        return [
            str(found[4][0]) for found in socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
        ]
    except OSError:
        return []


def connect(addresses: Sequence[str], destination: Destination) -> socket.socket:
    reason = "its name does not resolve"
    for address in addresses:
        try:
            server = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        except OSError:
            continue
        try:
            server.settimeout(_CONNECT_SECONDS)
            server.connect((address, destination.port))
        except OSError as error:
            server.close()
            reason = (error.strerror or "it did not answer").lower()
        else:
            server.settimeout(PATIENCE_SECONDS)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
    raise _unreachable(destination, reason)


def _unreachable(destination: Destination, reason: str) -> Failure:
    return Failure(
        "destination_unreachable",
        f"{destination} could not be reached: {reason}.",
        "Check the name, or try later.",
    )
