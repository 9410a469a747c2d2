"""Every process below a command's executor: what they use together, and ending them all."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import os

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _THREADS, _RESIDENT_PAGES = 0, 1, 17, 21
# Columns of /proc/sysvipc/shm.
_SEGMENT_RESIDENT_BYTES = 14
# About what the kernel spends on a file in memory, however empty.
_INODE_BYTES = 1024


def refuse_signals() -> None:
    """From inside its namespace, process 1 gets only the signals that it handles. Python handles one."""
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def _proc(owner: int | str, name: str) -> bytes:
    try:
        fd = os.open(f"/proc/{owner}/{name}", os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(fd, 4096), b""))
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


def exceeded(limits: dict[str, int], private: list[str]) -> str | None:
    """The limit that the processes pass together, if any. The `private` folders live in memory.

    Resource limits alone do not do: the one on memory is for each process and misses shared
    memory, and root is exempt from the one on processes.
    """
    if not limits:
        return None
    running = _descendants()
    if sum(int(fields[_THREADS]) for fields in running.values()) > limits["processes"]:
        return "processes"
    threads = (_living_thread(pid, fields) for pid, fields in running.items())
    resident = {thread: int(fields[_RESIDENT_PAGES]) * _PAGE_BYTES for thread, fields in threads}
    allowed = limits.get("memoryBytes")
    return "memoryBytes" if allowed and _uses_more(allowed, resident, private) else None


def _uses_more(allowed: int, resident: dict[int, int], private: list[str]) -> bool:
    """Each figure is smaller than the one before it, and slower to get."""
    rough = sum(resident.values())
    in_folders = sum(map(_used_bytes, private))
    # Nothing here can hold more shared memory than the whole machine does.
    if rough + in_folders + _kib_fields(_proc(".", "meminfo"), b"Shmem:") <= allowed:
        return False
    memfds = {file: size for pid in resident for file, size in _open_memfds(pid).items()}
    segments = _proc("sysvipc", "shm").splitlines()[1:]
    held = in_folders + sum(memfds.values())
    held += sum(int(row.split()[_SEGMENT_RESIDENT_BYTES]) for row in segments)
    if rough + held <= allowed:
        return False
    # Resident sizes count shared pages many times over.
    if held + sum(_own_share(pid, size) for pid, size in resident.items()) <= allowed:
        return False
    devices = {os.stat(folder).st_dev for folder in private}
    return held + sum(_share_beyond_held(*each, devices, memfds) for each in resident.items()) > allowed


def _used_bytes(folder: str) -> int:
    space = os.statvfs(folder)
    return (space.f_blocks - space.f_bfree) * space.f_frsize + (space.f_files - space.f_ffree) * _INODE_BYTES


def _open_memfds(pid: int) -> dict[tuple[int, int], int]:
    """The bytes in each, by device and inode."""
    found = {}
    try:
        paths = [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return {}
    for path in paths:
        try:
            if os.readlink(path).startswith("/memfd:"):
                status = os.stat(path)
                found[status.st_dev, status.st_ino] = status.st_blocks * 512
        except OSError:
            continue
    return found


def _share_beyond_held(pid: int, size: int, devices: set[int], memfds: dict[tuple[int, int], int]) -> int:
    """A process's share, less what it has mapped of the memory that was counted whole."""
    maps, own = _proc(pid, "smaps"), _own_share(pid, size)
    if not maps:
        return own
    of_held, of_the_rest, is_held = 0, 0, False
    for words in map(bytes.split, maps.splitlines()):
        if words[0] == b"Pss:" and is_held:
            of_held += int(words[1]) * 1024
        elif words[0] == b"Pss:":
            of_the_rest += int(words[1]) * 1024
        elif not words[0].endswith(b":"):
            device = os.makedev(*(int(part, 16) for part in words[3].split(b":")))
            is_segment = b"".join(words[5:6]).startswith(b"/SYSV")
            is_counted = is_segment or device in devices or (device, int(words[4])) in memfds
            is_held = is_counted and words[1].endswith(b"s")
    # It may map, unmap or fork between the two reads. The second figure is of one read, but includes files.
    return max(0, min(own - of_held, of_the_rest))


def _kib_fields(text: bytes, *names: bytes) -> int:
    return sum(int(line.split()[1]) * 1024 for line in text.splitlines() if line.startswith(names))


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
    if share := _kib_fields(_proc(pid, "smaps_rollup"), b"Pss_Anon:", b"Pss_Shmem:"):
        return share
    # Either it has just ended, or it hides its maps, which must not hide its memory.
    return otherwise if _proc(pid, "statm").split()[1:2] not in ([], [b"0"]) else 0


def any_alive() -> bool:
    return any(fields[_STATE] != b"Z" for fields in _descendants().values())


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
