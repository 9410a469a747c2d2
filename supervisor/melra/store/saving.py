"""Write a file of the supervisor's own, so that neither a crash nor a full disk leaves half of it."""

import os
import tempfile
from pathlib import Path


def save_whole(path: Path, content: bytes, mode: int = 0o600) -> None:
    """It replaces a link, and does not write through it. A failure leaves no draft."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".melra-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
