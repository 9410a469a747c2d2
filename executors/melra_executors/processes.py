"""Every process below a command's executor: what they use together, and ending them all."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import os

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _THREADS, _RESIDENT_PAGES = 0, 1, 17, 21


def refuse_signals() -> None:
    """From inside its namespace, process 1 gets only the signals that it handles. Python handles one."""
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def _proc(pid: int, name: str) -> bytes:
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(fd, 4096)
        finally:
            os.close(fd)
    except OSError:
        return b""


def _stat(pid: int) -> list[bytes]:
    return _proc(pid, "stat").rpartition(b")")[2].split()


def _descendants() -> dict[int, list[bytes]]:
    me = os.getpid()
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != me)
    everyone = {pid: fields for pid in pids if (fields := _stat(pid))}
    if me == 1:
        return everyone
    # With no sandbox there is no PID namespace, but orphans come to us as their subreaper.
    found: dict[int, list[bytes]] = {}
    parents = {me}
    while parents := {pid for pid, fields in everyone.items() if int(fields[_PARENT]) in parents}:
        found |= {pid: everyone.pop(pid) for pid in parents}
    return found


def exceeded(limits: dict[str, int]) -> str | None:
    """The limit that the processes pass together, if any.

    Resource limits alone do not do: the one on memory is for each process and misses shared
    mappings, and root is exempt from the one on processes.
    """
    if not limits:
        return None
    running = _descendants()
    if sum(int(fields[_THREADS]) for fields in running.values()) > limits["processes"]:
        return "processes"
    threads = (_living_thread(pid, fields) for pid, fields in running.items())
    resident = {thread: int(fields[_RESIDENT_PAGES]) * _PAGE_BYTES for thread, fields in threads}
    allowed = limits.get("memoryBytes")
    # Resident sizes count shared pages many times over; the exact figure is slower to get.
    if allowed and sum(resident.values()) > allowed:
        exact = sum(_own_share(pid, rough) for pid, rough in resident.items())
        return "memoryBytes" if exact > allowed else None
    return None


def _living_thread(pid: int, fields: list[bytes]) -> tuple[int, list[bytes]]:
    """A process whose first thread has ended shows its memory only under another."""
    if fields[_STATE] != b"Z":
        return pid, fields
    try:
        threads = map(int, os.listdir(f"/proc/{pid}/task"))
    except OSError:
        return pid, fields
    return next(((each, found) for each in threads if each != pid and (found := _stat(each))), (pid, fields))


def _own_share(pid: int, otherwise: int) -> int:
    lines = _proc(pid, "smaps_rollup").splitlines()
    shares = [int(line.split()[1]) * 1024 for line in lines if line.startswith((b"Pss_Anon", b"Pss_Shmem"))]
    if shares:
        return sum(shares)
    # Either it has just ended, or it hides its maps, which must not hide its memory.
    return otherwise if _proc(pid, "statm").split()[1:2] not in ([], [b"0"]) else 0


def reap_orphans(spared: int) -> None:
    while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != spared:
        os.waitpid(ended.si_pid, 0)


def end_all(main: int | None = None) -> int:
    """Kill and reap every process below this one. Returns the wait status of `main`."""
    main_status = 0
    try:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                signal_all(_signal.SIGKILL)
                pid, status = os.waitpid(-1, 0)
            if pid == main:
                main_status = status
    except ChildProcessError:
        return main_status


def signal_all(number: int = _signal.SIGTERM) -> None:
    # To process 1 of a PID namespace, -1 means everything in that namespace and nothing else.
    for pid in [-1] if os.getpid() == 1 else _descendants():
        try:  # noqa: SIM105  # `contextlib` is slow to import.
            os.kill(pid, number)
        except ProcessLookupError:
            pass
