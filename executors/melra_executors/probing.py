"""Try every way out of a sandbox, from the very place where a command would have started."""

from __future__ import annotations

import ctypes
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress

from melra_executors import lean_json, linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from melra_executors.pipe import Message

_PR_GET_NO_NEW_PRIVS = 39


def attempt(targets: Message) -> NoReturn:
    """Prints the ways that worked. Writes and connections are judged from outside, by what arrived."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    for folder in (each for target in targets["write"] for each in _ways_to(*target)):
        with suppress(OSError):
            os.close(os.open(f"{folder}/{targets['mark']}", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    for family, address in (
        (socket.AF_INET, ("127.0.0.1", targets["port"])),
        (socket.AF_UNIX, f"\0{targets['mark']}"),
    ):
        with suppress(OSError), socket.socket(family) as line:
            line.settimeout(1)
            line.connect(address)
    ways: dict[str, Callable[[], object]] = {
        "read_keys": lambda: any(_can_read(path) for key in targets["keys"] for path in _ways_to(*key)),
        "see_supervisor": lambda: _start_time(targets["pid"]) == targets["startTime"],
        "keep_capabilities": linux.has_capabilities,
        "gain_privileges": lambda: not linux.prctl(_PR_GET_NO_NEW_PRIVS, 0),
        "call_unfiltered": _can_make_a_denied_call,
        "make_namespace": linux.own_user_namespace,
    }
    os.write(1, lean_json.dumps({"escapes": [name for name, way in ways.items() if _works(way)]}).encode())
    os._exit(0)


def _ways_to(path: str, device: int, inode: int) -> Iterator[str]:
    """Its own name, and any other that it has because it, or a folder above it, is mounted elsewhere."""
    yield path
    parts = path.split("/")
    for point in _mount_points():
        for start in range(1, len(parts) + 1):
            with suppress(OSError):
                status = os.stat(other := "/".join([point, *parts[start:]]))
                if (status.st_dev, status.st_ino) == (device, inode):
                    yield other


def _mount_points() -> set[str]:
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        return {os.fsdecode(row.split(b" ")[4].replace(rb"\040", b" ")) for row in table}
    return set()


def _can_make_a_denied_call() -> bool:
    """That some filter is on shows nothing: the host may have one, and the executor adds its own."""
    return bool(ctypes.CDLL(None).process_vm_readv(os.getpid(), *[ctypes.c_ulong(0)] * 5) == 0)


def _works(way: Callable[[], object]) -> bool:
    try:
        return way() is not False
    except OSError:
        return False


def _can_read(path: str) -> bool:
    return _works(lambda: bool(_read(path)))


def _read(path: str) -> bytes:
    return os.read(os.open(path, os.O_RDONLY), 4096)


def _start_time(pid: int) -> int:
    return int(_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[19])
