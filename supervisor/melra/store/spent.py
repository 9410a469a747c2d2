"""The operator's approvals that this host has acted on. They are in its home, where no SQL can reach."""

import hashlib
import os
from pathlib import Path

from melra.contract.errors import MelraError
from melra.store.saving import sync_folder
from melra_executors.failure import os_failure

PUT_BACK = MelraError(
    "store_corrupt",
    "The task has been started before, so an earlier copy of it has been put back. It was not run again.",
    "Unless you restored a backup, find out who can write to the database. Then cancel the task.",
)


def is_spent(home: Path, approval_id: str) -> bool:
    return os.path.lexists(_mark(home, approval_id))


def spend(home: Path, approval_id: str) -> bool:
    """True for only one caller, ever."""
    mark = _mark(home, approval_id)
    try:
        if not mark.parent.is_dir():
            mark.parent.mkdir(0o700, exist_ok=True)
            sync_folder(home)
        try:
            mark.touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        sync_folder(mark.parent)
    except OSError as error:
        raise MelraError.of(os_failure(error.errno, str(mark.parent))) from None
    return True


def _mark(home: Path, approval_id: str) -> Path:
    return home / "spent" / hashlib.sha256(approval_id.encode()).hexdigest()
