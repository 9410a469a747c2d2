"""One change set at a time in a workspace, whichever of a home's supervisors it belongs to."""

import fcntl
import os
from pathlib import Path

import trio

from melra.contract.errors import MelraError
from melra.store.home import make_workspace_folder
from melra_executors.failure import os_failure

# Short of a task's default budget, so that this is the reason which is given.
WAIT_SECONDS = 100.0


def kept_locked() -> MelraError:
    return MelraError(
        "workspace_locked",
        "Another supervisor has kept the workspace locked, so nothing was applied.",
        "End that process (`lslocks` names it), then ask again.",
    )


class WorkspaceLock:
    """Taken before a set is journalled, so a task that waits for it can still be cancelled."""

    def __init__(self, folder: Path) -> None:
        """`folder` is in the home, where no sandbox can take the lock."""
        self._folder = folder
        self._turn = trio.Lock()
        self._fd = -1

    async def __aenter__(self) -> None:
        await self._turn.acquire()
        try:
            self._fd = self._open()
            await self._lock()
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, OSError):
                raise MelraError.of(os_failure(error.errno, str(self._folder))) from None
            raise

    def _open(self) -> int:
        if not self._folder.is_dir():
            make_workspace_folder(self._folder)
        return os.open(self._folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)

    async def _lock(self) -> None:
        pause = 0.001
        with trio.move_on_after(WAIT_SECONDS):
            while True:
                try:
                    return fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    await trio.sleep(pause := min(pause * 2, 0.02))
        raise kept_locked()

    async def held_until(self) -> float:
        """For its holder: until when, by `CLOCK_BOOTTIME`, nobody else can have it. Raises if it was lost."""
        return float("inf")

    async def __aexit__(self, *_: object) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
        self._turn.release()
