"""End the bubblewrap processes that a killed supervisor left waiting.

Bubblewrap forks, asks to die with its parent, and only then lets its child go on. If the supervisor is killed
between the last two, the child waits for ever. It has run nothing, and holds no mount of ours.
"""

import hashlib
import os
import signal
from contextlib import suppress
from pathlib import Path


def mark(home: Path) -> list[str]:
    """Arguments that change nothing, and show in /proc whose bubblewrap this is."""
    return ["--unsetenv", f"MELRA_OF_{hashlib.sha256(os.fsencode(home)).hexdigest()[:32]}"]


def end_stranded(home: Path) -> None:
    marked = "\0".join(["", *mark(home), ""]).encode()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, KeyError):
            if _is_stranded(pid, marked):
                pidfd = os.pidfd_open(int(pid))
                try:
                    # The number may have passed to another process since the first look.
                    if _is_stranded(pid, marked):
                        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                finally:
                    os.close(pidfd)


def _is_stranded(pid: str, marked: bytes) -> bool:
    # Unlike a command line, this can be read of a process that is stuck.
    lines = Path("/proc", pid, "status").read_bytes().split(b"\n")
    status = {name: value.split() for name, _, value in (line.partition(b":") for line in lines)}
    pids, session = status[b"NSpid"], status[b"NSsid"][0]
    # A sandbox's first process is in its parent's session until it starts one of its own.
    is_orphan = len(pids) > 1 and pids[-1] == b"1" and session not in (pids[0], status[b"PPid"][0])
    return is_orphan and marked in Path("/proc", pid, "cmdline").read_bytes()
