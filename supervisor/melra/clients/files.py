"""Reading, backing up and replacing a file that is somebody else's."""

import itertools
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from melra.clients.formats.document import BY_HAND
from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError

PRIVATE = 0o600


def read(path: Path) -> bytes | None:
    """None if there is no such file."""
    try:
        # A pipe in its place would wait for a writer.
        if not stat.S_ISREG(path.stat().st_mode):
            raise _unreadable(path, "it is not a regular file")
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unreadable(path, error.strerror) from None
    if len(content) > MAX_DOCUMENT_BYTES:
        raise _unreadable(path, f"it is larger than {MAX_DOCUMENT_BYTES:,} bytes")
    return content


def _unreadable(path: Path, reason: str | None) -> MelraError:
    return MelraError(
        "client_config_unreadable",
        f"{path} could not be read ({reason}).",
        "Mend that, then run the command again.",
    )


def unwritable(path: Path, reason: str | None) -> MelraError:
    return MelraError("client_config_unwritable", f"{path} was left alone ({reason}).", BY_HAND)


def target_of(path: Path) -> Path:
    """Writing here keeps the link that a dotfile manager put in the file's place."""
    return Path(os.path.realpath(path))


def missing_folders(path: Path) -> list[Path]:
    return [folder for folder in reversed(target_of(path).parents) if not os.path.lexists(folder)]


def check_writable(path: Path) -> None:
    target = target_of(path)
    if target.exists():
        status = target.stat()
        # Renaming over it would work, but somebody meant it to stay as it is.
        if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
            raise unwritable(path, "it is read-only")
        if status.st_nlink > 1:
            raise unwritable(path, "replacing it would part it from its other hard links")
    folder = next(filter(os.path.lexists, target.parents))
    if not os.access(folder, os.W_OK | os.X_OK):
        raise unwritable(path, f"{folder} is read-only")


def free_backup_name(path: Path) -> Path:
    suffixes = itertools.chain([".bak"], (f".bak.{number}" for number in itertools.count(1)))
    return next(name for suffix in suffixes if not os.path.lexists(name := Path(f"{path}{suffix}")))


def back_up(path: Path, content: bytes, backup: Path) -> None:
    """Only the owner can read it, since the folder that it is in may be less private than the original's."""
    _create(backup, content, PRIVATE, owner_of=path)
    _sync(backup.parent)


def replace(path: Path, content: bytes, *, new_mode: int) -> None:
    """Atomically, keeping the owner, mode and extended attributes of what is there."""
    target = target_of(path)
    temporary = target.with_name(f".melra-{secrets.token_hex(8)}.tmp")
    exists = target.exists()
    _create(temporary, content, PRIVATE if exists else new_mode, owner_of=target if exists else None)
    try:
        if exists:
            _copy_attributes(target, temporary)
        temporary.replace(target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    _sync(target.parent)


def _create(path: Path, content: bytes, mode: int, *, owner_of: Path | None) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            if owner_of is not None:
                wanted, ours = owner_of.stat(), os.fstat(descriptor)
                if (wanted.st_uid, wanted.st_gid) != (ours.st_uid, ours.st_gid):
                    os.fchown(descriptor, wanted.st_uid, wanted.st_gid)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
    except BaseException:
        path.unlink()
        raise


def _copy_attributes(source: Path, copy: Path) -> None:
    theirs, inherited = _attributes(source), _attributes(copy)
    # A folder's default ACL must not open up a file that was closed.
    for name in inherited.keys() - theirs.keys():
        os.removexattr(copy, name)
    for name, value in theirs.items() - inherited.items():
        os.setxattr(copy, name, value)
    copy.chmod(stat.S_IMODE(source.stat().st_mode))


def _attributes(path: Path) -> dict[str, bytes]:
    with suppress(OSError):
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return {}


def _sync(folder: Path) -> None:
    # Not every file system can, and the change has been made by now.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
