"""Where commands' overlay layers live: `run/<supervisor>/<sandbox>` in the home."""

import fcntl
import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from melra.sandbox.backend import SandboxUnavailable
from melra_executors.removal import remove_tree


class Layers:
    """A supervisor holds a lock on its folder for as long as it lives. An unlocked folder is litter."""

    def __init__(self, home: Path) -> None:
        self._all = home / "run"
        self.folder = self._all / uuid.uuid4().hex
        self._numbers = itertools.count()
        with _home_errors(self._all):
            self._all.mkdir(mode=0o700, exist_ok=True)
            # Held so that nobody sweeps the new folder between its making and its locking.
            with _locked(self._all, fcntl.LOCK_SH):
                self.folder.mkdir(mode=0o700)
                self._lock = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
                fcntl.flock(self._lock, fcntl.LOCK_EX)

    def new(self) -> Path:
        layer = self.folder / str(next(self._numbers))
        with _home_errors(layer):
            for folder in (layer, layer / "upper", layer / "work"):
                folder.mkdir(mode=0o700)
        return layer

    def sweep(self) -> None:
        """Remove what killed supervisors left."""
        with suppress(OSError):
            with _locked(self._all, fcntl.LOCK_EX):
                folders = list(self._all.iterdir())
            for folder in folders:
                with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    remove_tree(str(folder))

    def close(self) -> None:
        discard(self.folder)
        os.close(self._lock)


def is_in_use(folder: Path) -> bool:
    """Whether the supervisor that made this folder of layers still lives."""
    try:
        with _locked(folder, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def discard(folder: Path) -> None:
    # What stays is swept when a supervisor next starts.
    with suppress(OSError):
        remove_tree(str(folder))


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        os.close(fd)


@contextmanager
def _home_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxUnavailable(
            "home_unwritable",
            f"{path} could not be made ({error.strerror}), so nothing ran.",
            "Free some disk space, and check the permissions of MELRA_HOME.",
        ) from None
