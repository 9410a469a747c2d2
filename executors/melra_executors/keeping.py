"""The keeper of one container. It runs on the host, and to the supervisor it is the sandbox.

An engine cannot carry descriptors. So the keeper mounts a private folder, the door, with a socket
in it, and hands them to the container's first process when that connects. The connection is also
a lifeline: the container ends when it closes, and it closes when the supervisor dies.
"""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from melra_executors import linux
from melra_executors.entering import BATCH, CODE, ORDER, SECCOMP, SOCKET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_PIPE, _STDERR = 0, 2


def main() -> None:
    """The arguments are a descriptor that holds the order, and then those of the bubblewrap inside."""
    with open(int(sys.argv[1]), "rb") as file:
        order = json.load(file)
    try:
        lifeline, pid = _start(order)
    except OSError as error:
        sys.exit(str(error))
    finally:
        _remove_door(order["door"])
    first = os.pidfd_open(pid)
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    # The supervisor may have died before that was set.
    if _wait(0) == _PIPE:
        return
    os.pwrite(order["info"], b'{"child-pid": %d}' % pid, 0)
    given = [_PIPE, _STDERR, *order["fds"]]
    for start in range(0, len(given), BATCH):
        socket.send_fds(lifeline, [b"."], given[start : start + BATCH])
    for fd in (_PIPE, *order["fds"]):
        os.close(fd)
    _wait(None, first, pipe=False)
    # The number may now become another process's. The engine removes the container by itself.
    os.ftruncate(order["info"], 0)
    os._exit(0)


def _start(order: Message) -> tuple[socket.socket, int]:
    """Returns the connection from the container's first process, and that process's id on the host."""
    os.mkdir(order["door"], 0o700)
    # A socket's path may be only 107 bytes long.
    os.chdir(order["door"])
    umask = os.umask(0o077)
    inside = {**order["inside"], "fds": [_PIPE, _STDERR, *order["fds"]], "umask": umask}
    with open(sys.path[0], "rb") as code:
        files = {
            CODE: code.read(),
            ORDER: json.dumps({**inside, "arguments": sys.argv[2:]}).encode(),
            SECCOMP: json.dumps(order["seccomp"]).encode(),
        }
    for name, content in files.items():
        with open(name, "xb") as file:
            file.write(content)
    with socket.create_server(SOCKET, family=socket.AF_UNIX) as listener:
        engine = subprocess.Popen(
            order["engine"], stdin=subprocess.DEVNULL, env=order["environment"], cwd="/", umask=umask
        )
        if _wait(None, os.pidfd_open(engine.pid), listener.fileno()) != listener.fileno():
            # Killing an engine would strand a half-made container. One that finds no door ends by itself.
            sys.exit(1)
        lifeline, _ = listener.accept()
    credentials = lifeline.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = memoryview(credentials).cast("I")
    if not pid or uid != os.geteuid():
        sys.exit("the container runs as another user, or where the supervisor cannot see its processes")
    return lifeline, pid


def _wait(timeout_ms: int | None, *readable: int, pipe: bool = True) -> int | None:
    """The lowest descriptor that is ready. The pipe is so only when the supervisor has closed it."""
    events = select.poll()
    for fd in readable:
        events.register(fd, select.POLLIN)
    if pipe:
        events.register(_PIPE, select.POLLRDHUP)
    return min((fd for fd, _ in events.poll(timeout_ms)), default=None)


def _remove_door(door: str) -> None:
    for name in (SOCKET, CODE, ORDER, SECCOMP):
        with suppress(OSError):
            os.unlink(f"{door}/{name}")
    with suppress(OSError):
        os.rmdir(door)
