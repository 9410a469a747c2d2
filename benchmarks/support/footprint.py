"""What a process and all its descendants hold of the machine."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Footprint(NamedTuple):
    # Proportional set size: a page that several processes share is divided among them.
    memory_mb: float
    own_memory_mb: float
    descriptors: int
    processes: int
    threads: int
    scratch_files: int
    scratch_mb: float
    log_mb: float


def footprint_of(root: psutil.Process, home: Path, temporary: Path) -> Footprint:
    held = {}
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            held[process.pid] = _holdings(process)
    memory_mb, descriptors, threads = map(sum, zip(*held.values(), strict=True))
    # All but the database, which is the record and must grow.
    sizes = [size for path, size in _sizes(home, temporary) if "/melra.sqlite" not in path]
    log_mb = (home / "melra.sqlite-wal").stat().st_size / 1e6
    scratch = len(sizes), sum(sizes) / 1e6
    return Footprint(memory_mb, held[root.pid][0], descriptors, len(held), threads, *scratch, log_mb)


def processor_seconds(root: psutil.Process) -> float:
    """With that of descendants which have ended and been waited for."""
    total = 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _holdings(process: psutil.Process) -> tuple[float, int, int]:
    try:
        return process.memory_full_info().pss / 1e6, process.num_fds(), process.num_threads()
    except psutil.AccessDenied:
        # Executors keep others from looking into them, unless root does. The resident size is never less.
        return process.memory_info().rss / 1e6, 0, process.num_threads()


def _sizes(*roots: Path) -> list[tuple[str, int]]:
    found = []
    for folder, folders, files in (each for root in roots for each in os.walk(root)):
        for path in (os.path.join(folder, name) for name in folders + files):
            with suppress(OSError):
                found.append((path, os.lstat(path).st_blocks * 512))
    return found
