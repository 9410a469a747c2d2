"""Connect to the operator's real display, for one action. The sandbox gets the connections, and no path."""

import io
import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from melra.contract.errors import MelraError
from melra.effects.desktop.host import socket_of
from melra_executors.desktop.x11 import Display
from melra_executors.failure import Failure

_TIMEOUT_SECONDS = 10.0
_MAX_AUTHORITY_BYTES = 1 << 20
_THIS_HOST, _ANY_HOST = b"\x01\x00", b"\xff\xff"


@dataclass
class Connections:
    cookie: bytes = b""
    lines: dict[str, socket.socket] = field(default_factory=dict)


def connect(display: str, environment: Mapping[str, str], closing: ExitStack) -> Connections:
    """It blocks. The bus is the one that the display names: the session's may be another screen's."""
    from jeepney.bus import get_connectable_addresses

    def line_to(address: str) -> socket.socket:
        line = closing.enter_context(socket.socket(socket.AF_UNIX))
        line.settimeout(_TIMEOUT_SECONDS)
        line.connect(address)
        return line

    found, path = Connections(_cookie(display, environment)), str(socket_of(display))
    try:
        found.lines["x"] = line_to(path)
        server = Display(line_to(path), found.cookie)
        bus = server.property_of(server.root, "AT_SPI_BUS")
    except Failure as refusal:
        raise MelraError.of(refusal) from None
    except OSError:
        cause = f"The X display {display} does not answer."
        raise MelraError("computer_display_lost", cause, "Check that its session is running.") from None
    # With no bus there are still pixels.
    with suppress(OSError, ValueError, RuntimeError):
        found.lines["bus"] = line_to(next(get_connectable_addresses(bus.rstrip(b"\0").decode())))
    return found


def _cookie(display: str, environment: Mapping[str, str]) -> bytes:
    """From the user's authority file, whose entries are a family and four counted strings."""
    path = environment.get("XAUTHORITY") or f"{environment.get('HOME', '')}/.Xauthority"
    entries = io.BytesIO()
    with suppress(OSError), open(path, "rb") as file:
        entries = io.BytesIO(file.read(_MAX_AUTHORITY_BYTES))
    while family := entries.read(2):
        host, number, scheme, cookie = (entries.read(int.from_bytes(entries.read(2))) for _ in range(4))
        is_here = family == _ANY_HOST or (family, host) == (_THIS_HOST, os.fsencode(socket.gethostname()))
        if (
            is_here
            and number in (b"", display.removeprefix(":").encode())
            and scheme == b"MIT-MAGIC-COOKIE-1"
        ):
            return cookie
    return b""
