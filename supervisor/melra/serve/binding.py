"""Open the listening socket: a loopback port, or a file that only the right users can reach or replace."""

import errno
import fcntl
import grp
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from melra.contract.errors import MelraError
from melra.kernel.settings import Settings
from melra.serve.addresses import LOOPBACK, socket_state
from melra_executors.publishing import mark_as_supervisors

_BACKLOG = 1024
_MAX_PATH_BYTES = 107
# Whom a user namespace shows as the owner of what belongs to the host's root.
_OVERFLOW_UID = 65_534
_LOCK_ATTEMPTS, _LOCK_PAUSE_SECONDS = 100, 0.01


@contextmanager
def loopback_listener(port: int) -> Iterator[socket.socket]:
    with ExitStack() as stack:
        # Entered first, so that the mark outlasts the listener.
        mark = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        listener = stack.enter_context(socket.socket())
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((LOOPBACK, port))
            mark_as_supervisors(mark, listener.getsockname()[1])
            listener.listen(_BACKLOG)
        except OSError as error:
            code = "port_in_use" if error.errno == errno.EADDRINUSE else "port_unavailable"
            cause = f"Port {port} cannot be opened: {error.strerror}."
            raise MelraError(code, cause, "Choose another with `--port`.") from None
        yield listener


@contextmanager
def socket_listener(path: Path, group: str | None, settings: Settings) -> Iterator[socket.socket]:
    gid = None if group is None else _group_id(group)
    _check_place(path, settings)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            with _taking_turns(path.parent):
                _clear(path)
                # The file gets the mode that the socket has, so there is no moment with a wider one.
                os.fchmod(listener.fileno(), 0o600)
                listener.bind(str(path))
                # Held open, so that no other file can get its inode number.
                made = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                stack.callback(os.close, made)
                stack.callback(_remove_if_ours, path, made)
                _share(f"/proc/self/fd/{made}", gid)
                listener.listen(_BACKLOG)
        except OSError as error:
            cause = f"A socket cannot be made at {path}: {error.strerror}."
            raise MelraError("socket_unavailable", cause, "Choose a folder that you can write.") from None
        yield listener


def _group_id(group: str) -> int:
    with suppress(KeyError, ValueError):
        return grp.getgrnam(group).gr_gid
    if group.isascii() and group.isdigit() and len(group) <= 10 and int(group) < 2**32 - 1:
        return int(group)
    raise MelraError("socket_group_unknown", f"There is no group {group!r}.", "Give its name or its number.")


def _check_place(path: Path, settings: Settings) -> None:
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        cause = f"{path} is longer than the {_MAX_PATH_BYTES} bytes that a socket's path can have."
        raise MelraError("socket_path_too_long", cause, "Choose a shorter one.")
    folder = Path(os.path.realpath(path.parent))
    # As spelt and as resolved: whoever can change a link on the way can lead callers elsewhere.
    on_the_way = {folder, *folder.parents, *(Path(os.path.realpath(each)) for each in path.parents)}
    if settings.workspace in on_the_way:
        cause = f"{path} is inside the workspace, where a command could reach or replace it."
        raise MelraError("socket_inside_workspace", cause, "Put it elsewhere, such as in $XDG_RUNTIME_DIR.")
    if not os.path.isdir(folder):
        cause = f"{path.parent} is not a folder that this user can reach."
        raise MelraError("socket_unavailable", cause, "Create it first, or choose another.")
    for each in sorted(on_the_way) if settings.mode == "enforced" else ():
        status = each.stat()
        # In a sticky folder others cannot move what is ours, but can take the socket's name while it is free.
        is_shared = status.st_mode & 0o022 and (each == folder or not status.st_mode & stat.S_ISVTX)
        owners = (0, os.geteuid()) if each == folder else (0, os.geteuid(), _OVERFLOW_UID)
        if is_shared or status.st_uid not in owners:
            raise MelraError(
                "socket_folder_unsafe",
                f"Other users can write {each}, so an agent could put its own socket in place of {path}.",
                "Use a folder that only this user can write.",
            )


@contextmanager
def _taking_turns(folder: Path) -> Iterator[None]:
    """Two supervisors that start together must not each take the other's socket for a stale one."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # Not for ever: anyone who can read the folder can hold its lock.
        for _ in range(_LOCK_ATTEMPTS):
            with suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_LOCK_PAUSE_SECONDS)
        yield
    finally:
        os.close(fd)


def _clear(path: Path) -> None:
    state = socket_state(path)
    if state == "stale":
        path.unlink()
    elif state == "not_a_socket":
        cause = f"{path} exists and is not a socket, so it was left alone."
        raise MelraError("socket_path_exists", cause, "Remove it, or choose another path.")
    elif state != "absent" and os.path.lexists(path):
        raise MelraError("socket_in_use", f"Another program has {path}.", "Stop it, or choose another path.")


def _share(path: str, gid: int | None) -> None:
    if not stat.S_ISSOCK(os.stat(path).st_mode):
        raise OSError(errno.EEXIST, "it was replaced as it was made")
    if gid is not None:
        try:
            os.chown(path, -1, gid)
        except OSError as error:
            cause = f"The socket cannot be given to group {gid}: {error.strerror}."
            raise MelraError("socket_group_refused", cause, "Put this user in that group.") from None
    os.chmod(path, 0o600 if gid is None else 0o660)


def _remove_if_ours(path: Path, made: int) -> None:
    with suppress(OSError):
        if os.path.samestat(os.lstat(path), os.fstat(made)):
            path.unlink()
