"""Wake the processes that wait on the mesh. Each has a FIFO in the home. A ring says only: look again."""

import errno
import os
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio


def _folder(home: Path) -> Path:
    return home / "mesh" / "bells"


def ring(home: Path) -> None:
    """A ring that fails costs only time, since waiters also look by the clock."""
    with suppress(OSError):
        for path in _folder(home).glob("[!.]*"):
            try:
                with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as fifo:
                    fifo.write(b".")
            except OSError as error:
                # Its reader has died.
                if error.errno == errno.ENXIO:
                    path.unlink(missing_ok=True)


@contextmanager
def listening(home: Path) -> Iterator[Callable[[], Awaitable[None]]]:
    """Gives what waits for the next ring, or returns at once if one has come since the last."""
    folder, name = _folder(home), uuid.uuid4().hex
    for each in (folder.parent, folder):
        each.mkdir(0o700, exist_ok=True)
    # Under another name until it is open, or a ring would take it for a dead one.
    os.mkfifo(folder / f".{name}", 0o600)
    fd = os.open(folder / f".{name}", os.O_RDWR | os.O_NONBLOCK)

    async def rung() -> None:
        await trio.lowlevel.wait_readable(fd)
        os.read(fd, 1 << 16)

    try:
        (folder / f".{name}").rename(folder / name)
        yield rung
    finally:
        (folder / name).unlink(missing_ok=True)
        os.close(fd)
