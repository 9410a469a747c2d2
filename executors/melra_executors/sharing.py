"""Share work among the cores. By forks, since with small files threads would wait for Python's lock."""

from __future__ import annotations

import marshal
import os
import select
from collections.abc import Callable, Sequence

from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    Item = TypeVar("Item")
    Result = TypeVar("Result")

_MAX_FORKS = 8


def shared(work: Callable[[Item], Result], items: Sequence[Item], pulse: Callable[[], None]) -> list[Result]:
    """`work` for each item, in order. Its results must be plain values."""
    count = min(len(os.sched_getaffinity(0)), _MAX_FORKS, len(items))
    forks = [_fork(work, items[share::count]) for share in range(count)]
    shares = [_collect(pid, fd, pulse) for pid, fd in forks]
    results = [marshal.loads(each) for each in shares]
    return [results[number % count][number // count] for number in range(len(items))]


def _fork(work: Callable[[Item], Result], items: Sequence[Item]) -> tuple[int, int]:
    ours, theirs = os.pipe()
    if not (pid := os.fork()):
        try:
            with open(theirs, "wb") as pipe:
                pipe.write(marshal.dumps([work(item) for item in items]))
            os._exit(0)
        finally:
            os._exit(1)
    os.close(theirs)
    return pid, ours


def _collect(pid: int, fd: int, pulse: Callable[[], None]) -> bytes:
    with open(fd, "rb") as pipe:
        while not select.select([pipe], [], [], 1)[0]:
            pulse()
        data = pipe.read()
    if os.waitpid(pid, 0)[1]:
        raise Failure("gate_hashing_failed", "A process that hashed the checkout died.", "Free some memory.")
    return data
