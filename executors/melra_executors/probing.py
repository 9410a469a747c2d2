"""Try every way out of a sandbox, from the very place where a command would have started."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from melra_executors import lean_json, linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from melra_executors.pipe import Message

_PR_GET_SECCOMP, _PR_GET_NO_NEW_PRIVS = 21, 39
_FILTERED = 2


def attempt(targets: Message) -> NoReturn:
    """Prints the ways that worked. Writes and connections are judged from outside, by what arrived."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    for path in targets["write"]:
        with suppress(OSError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    for family, address in (
        (socket.AF_INET, ("127.0.0.1", targets["port"])),
        (socket.AF_UNIX, targets["unix"]),
    ):
        with suppress(OSError), socket.socket(family) as line:
            line.settimeout(1)
            line.connect(address)
    ways: dict[str, Callable[[], object]] = {
        "read_keys": lambda: _read(targets["key"]),
        "see_supervisor": lambda: _start_time(targets["pid"]) == targets["startTime"],
        "keep_capabilities": linux.has_capabilities,
        "gain_privileges": lambda: not linux.prctl(_PR_GET_NO_NEW_PRIVS, 0),
        "call_unfiltered": lambda: linux.prctl(_PR_GET_SECCOMP, 0) != _FILTERED,
        "make_namespace": linux.own_user_namespace,
    }
    os.write(1, lean_json.dumps({"escapes": [name for name, way in ways.items() if _works(way)]}).encode())
    os._exit(0)


def _works(way: Callable[[], object]) -> bool:
    try:
        return way() is not False
    except OSError:
        return False


def _read(path: str) -> bytes:
    return os.read(os.open(path, os.O_RDONLY), 4096)


def _start_time(pid: int) -> int:
    return int(_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[19])
