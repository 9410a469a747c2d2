"""Who is calling the mesh, as the kernel of the operating system tells it."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from melra.mesh.records import Controller, Process
from melra.serve.web import peers
from melra.store.holder import Holder, start_time_of

_MAX_ANCESTORS = 256


class Peer(NamedTuple):
    uid: int
    # The coordinator is the first of these, or for a command that it has run, any.
    processes: tuple[Process, ...]
    # As its environment says.
    pane_id: str

    @classmethod
    def at_stdin(cls, pane_id: str) -> Self:
        """A socket names whoever made it. A pipe names nobody, and is the parent's."""
        pid, uid = os.getppid(), os.geteuid()
        if stat.S_ISSOCK(os.fstat(0).st_mode):
            with socket.socket(fileno=os.dup(0)) as connection:
                if connection.family == socket.AF_UNIX:
                    pid, uid, _ = peers.Peer.of(connection)
        # A caller from another PID namespace has no number here.
        return cls(uid, (_process(pid or os.getpid()),), pane_id)

    @classmethod
    def by_descent(cls, pane_id: str) -> Self:
        return cls(os.geteuid(), tuple(map(_process, islice(_ancestors(), _MAX_ANCESTORS))), pane_id)


def own_pid_namespace() -> int:
    return Holder.of_this_process("").pid_namespace


def still_runs(controller: Controller) -> bool | None:
    """None if it cannot be seen from here."""
    process = controller.controller_process
    holder = Holder("", process.boot_id, controller.pid_namespace, process.pid, process.start_ticks)
    return Holder.of_this_process("").sees_alive(holder)


def _process(pid: int) -> Process:
    boot_id = Holder.of_this_process("").boot_id
    return Process(pid=pid, boot_id=boot_id, start_ticks=start_time_of(str(pid)) or 0)


def _ancestors() -> Iterator[int]:
    pid = os.getppid()
    with suppress(OSError):
        while pid:
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
