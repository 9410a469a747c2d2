"""Process 1 of a container. It starts bubblewrap there, and ends everything when its lifeline closes.

It runs on the image's Python, which may be too old for the rest, so it imports nothing of MELRA.
"""

from __future__ import annotations

import fcntl
import json
import os
import select
import socket
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

DOOR = "/.melra-door"
SOCKET, CODE, ORDER, SECCOMP = "socket", "code.zip", "order.json", "seccomp.json"
# Where the engine mounts the host's paths, each under a number.
HOST = "/.melra-host"
# Stands, among bubblewrap's arguments, for the image's Python.
PYTHON = "{python}"
UNFIT = "the image has no "
# The kernel passes at most 253 descriptors at a time.
BATCH = 200
_OLDEST_PYTHON = (3, 11)


def main() -> None:
    if sys.version_info < _OLDEST_PYTHON:
        sys.exit(f"{UNFIT}Python 3.11 or later")
    if os.getpid() != 1:
        sys.exit("the engine gave the container no processes of its own")
    folders = filter(os.path.isabs, os.get_exec_path())
    bwrap = next((f"{each}/bwrap" for each in folders if os.access(f"{each}/bwrap", os.X_OK)), None)
    if bwrap is None:
        sys.exit(f"{UNFIT}bwrap on its PATH")
    with open(f"{DOOR}/{ORDER}", "rb") as file:
        order = json.load(file)
    python = os.path.realpath(sys.executable)
    arguments = [python if word == PYTHON else word for word in order["arguments"]]
    image = _showing("", {*order["placed"], *_mount_points()})

    lifeline = socket.socket(socket.AF_UNIX)
    lifeline.connect(f"{DOOR}/{SOCKET}")
    received: list[int] = []
    while len(received) < len(order["fds"]):
        if not (fds := socket.recv_fds(lifeline, 1, BATCH)[1]):
            sys.exit(1)
        received += fds
    os.umask(order["umask"])
    argv = [bwrap, *image, *arguments]
    if (pid := os.fork()) == 0:
        _renumber(received, order["fds"])
        os.execve(bwrap, argv, {})
    for fd in received:
        os.close(fd)
    select.select([lifeline.fileno(), os.pidfd_open(pid)], [], [])
    # The kernel kills all else in the container when its process 1 ends.
    os._exit(0)


def _mount_points() -> Iterator[str]:
    """What the engine has added to the image: the host's paths, and whatever its own settings ask for."""
    with open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            yield os.fsdecode(line.split(b" ")[4].decode("unicode_escape").encode("latin-1"))


def _showing(folder: str, left_out: set[str]) -> Iterator[str]:
    """Arguments that show the image read-only. A folder in which something is left out is shown by parts."""
    try:
        names = sorted(os.listdir(f"{folder}/"))
    except OSError:
        return
    for path in (f"{folder}/{name}" for name in names):
        if path in left_out:
            continue
        if any(each.startswith(f"{path}/") for each in left_out):
            # Or bubblewrap would make it with a mode that only its owner can enter.
            yield from ("--dir", path) if os.path.isdir(path) else ()
            yield from _showing(path, left_out)
        elif os.path.islink(path):
            yield from ("--symlink", os.readlink(path), path)
        elif os.path.isdir(path) or os.path.isfile(path):
            yield from ("--ro-bind", path, path)


def _renumber(fds: list[int], numbers: list[int]) -> None:
    """Bubblewrap's arguments name descriptors by the numbers that they had in the supervisor."""
    aside = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for fd in fds]
    for fd in fds:
        os.close(fd)
    for fd, number in zip(aside, numbers, strict=True):
        os.dup2(fd, number)
