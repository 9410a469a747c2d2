"""The launcher's descendants. No other process is looked at or signalled."""

import os
import re
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import trio

from melra_executors.view import LOWER

_ENTRY = re.compile(r"import melra_executors\.(\w+) as m")
_BUSY = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
_GONE = (psutil.Error, OSError)


class Executor(NamedTuple):
    process: psutil.Process
    role: str
    busy: bool


def descendants(pid: int) -> list[psutil.Process]:
    living = []
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(*_GONE):
                if process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
    return living


def executors(launcher_pid: int, supervisor_pid: int) -> list[Executor]:
    """A supervisor's sandboxes and MELRA's code in them, without the programs that commands run."""
    found = []
    with suppress(*_GONE):
        if psutil.Process(supervisor_pid).ppid() == launcher_pid:
            for process in descendants(supervisor_pid):
                with suppress(*_GONE):
                    if role := _role(process):
                        found.append(Executor(process, role, process.status() in _BUSY))
    return found


def _role(process: psutil.Process) -> str | None:
    if process.name() == "bwrap":
        return "bubblewrap"
    if not (entry := _ENTRY.search(" ".join(process.cmdline()))):
        return None
    if entry[1] != "template":
        return f"{entry[1]} executor"
    writes = f" {LOWER} rw" in Path(f"/proc/{process.pid}/mountinfo").read_text()
    is_first = psutil.Process(process.ppid()).name() == "bwrap"
    return f"{'writer' if writes else 'reader'} {'template' if is_first else 'fork'}"


@contextmanager
def held(process: psutil.Process) -> Iterator[int | None]:
    """A pidfd, unless the process has gone."""
    try:
        pidfd = os.pidfd_open(process.pid)
    except OSError:
        yield None
        return
    try:
        # This compares start times, so a number that has been used again is not taken for ours.
        yield pidfd if process.is_running() else None
    finally:
        os.close(pidfd)


def kill(pidfd: int | None) -> bool:
    """False if there was no longer anything to kill."""
    if pidfd is None or has_exited(pidfd):
        return False
    try:
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    except ProcessLookupError:
        return False
    return True


def has_exited(pidfd: int) -> bool:
    exits = select.poll()
    exits.register(pidfd, select.POLLIN)
    return bool(exits.poll(0))


async def clear_leftovers(launcher_pid: int, patience_s: float) -> list[str]:
    """Once no supervisor runs: describes, and kills, whatever does not end by itself."""
    with trio.move_on_after(patience_s):
        while descendants(launcher_pid):  # noqa: ASYNC110  # They are not our children.
            await trio.sleep(0.05)
    described = [_describe(process) for process in descendants(launcher_pid)]
    while left := descendants(launcher_pid):
        for process in left:
            with held(process) as pidfd:
                kill(pidfd)
        await trio.sleep(0.05)
    return described


def _describe(process: psutil.Process) -> str:
    try:
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        facts = [line for line in status if line.startswith(("Name", "State", "PPid", "NSpid"))]
        facts.append(f"wchan: {Path(f'/proc/{process.pid}/wchan').read_text()}")
    except OSError:
        return f"process {process.pid}, which ended only as it was being counted"
    return ", ".join(" ".join(fact.split()) for fact in facts)
