"""How a browser gets in: it trades the token, or a ticket, for a key that only reads the console.

The page keeps the key and never the token. There is no cookie, since every port of localhost would be sent
it. A key ends with this process, so it is of no use to whoever listens on the port next.
"""

import hmac
import os
import secrets
import sys
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path
from socket import AF_INET

import trio

from melra.contract.errors import MelraError
from melra.kernel.caller import Caller

TICKET_SECONDS = 300
_ESTABLISHED = "01"


class Entrance:
    def __init__(self) -> None:
        self._secret = secrets.token_bytes(32)
        self._ticket = ""
        self._ticket_ends = 0.0

    def key_for(self, peer: Caller, *, as_operator: bool) -> str:
        """Good only on a connection that is served as this peer."""
        return hmac.new(self._secret, f"{as_operator} {peer.owner}".encode(), "sha256").hexdigest()

    def is_key(self, offered: str, peer: Caller, *, as_operator: bool) -> bool:
        return _same(offered, self.key_for(peer, as_operator=as_operator))

    def new_ticket(self) -> str:
        self._ticket, self._ticket_ends = secrets.token_urlsafe(24), trio.current_time() + TICKET_SECONDS
        return self._ticket

    async def redeem(self, offered: str, connection: trio.socket.SocketType) -> None:
        """A ticket is in the browser's arguments, which every user can read. So only our own may use it."""
        if self._is_ticket(offered):
            is_ours = connection.family == AF_INET and os.geteuid() == await trio.to_thread.run_sync(
                user_at, connection.getpeername(), connection.getsockname()
            )
            # Asked again, since another request may have spent it meanwhile.
            if is_ours and self._is_ticket(offered):
                self._ticket = ""
                return
        raise MelraError(
            "unauthorized",
            "The link has been used, has expired, or was opened by another user than the supervisor's.",
            "Enter the token, or start `melra serve --http --open` again.",
        )

    def _is_ticket(self, offered: str) -> bool:
        is_open = bool(self._ticket) and trio.current_time() < self._ticket_ends
        return is_open and _same(offered, self._ticket)


def user_at(far: tuple[str, int], near: tuple[str, int]) -> int | None:
    """The user whose socket is the far end of a loopback connection."""
    wanted = [_as_listed(far), _as_listed(near), _ESTABLISHED]
    with suppress(OSError):
        for line in Path("/proc/self/net/tcp").read_text().splitlines():
            # A socket that has been closed is listed as root's, with no inode.
            if (fields := line.split())[1:4] == wanted and fields[9] != "0":
                return int(fields[7])
    return None


def _as_listed(address: tuple[str, int]) -> str:
    return f"{int.from_bytes(IPv4Address(address[0]).packed, sys.byteorder):08X}:{address[1]:04X}"


def _same(offered: str, known: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), known.encode())
