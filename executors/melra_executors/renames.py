"""Let a command rename a folder, as `git mv` does.

An unprivileged overlay refuses to rename a folder that its lower layer has. So each rename stops
here first (seccomp_unotify(2)); such a folder is made anew in the upper layer, and the call goes on.
This decides nothing: the executor has no more rights by now than the command has.
"""

from __future__ import annotations

import errno
import os
import stat

from melra_executors import linux

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE, _SYNC_WAKE_UP = 1, 1
_NOTIFICATION_BYTES = 80
_AT_FDCWD = -100
# A sixth argument, which the call ignores and the filter lets pass. A command gains nothing by it.
UNHEARD = 0x4D454C5241
_PATH_BYTES = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from melra_executors.pipe import Message


class Renames:
    def __init__(self, setup: Message, overlays: list[str], pulse: Callable[[], None]) -> None:
        """Raises OSError where MELRA itself runs under such a filter, since there can be only one."""
        calls = setup["renames"]
        self._without_folder, self._renameat2 = calls["rename"], calls["renameat2"]
        self._devices = {os.stat(path).st_dev for path in overlays}
        self._pulse = pulse
        self.fd = linux.listen_to_calls(calls["seccomp"], bytes.fromhex(calls["filter"]))
        try:  # noqa: SIM105  # Linux 6.6 and later hand over without a trip through the scheduler.
            linux.ioctl(self.fd, _SET_FLAGS, _SYNC_WAKE_UP)
        except OSError:
            pass

    def serve_one(self) -> None:
        try:
            asked = linux.ioctl(self.fd, _RECEIVE, bytes(_NOTIFICATION_BYTES))
        except OSError:
            return
        pid, call = (int.from_bytes(asked[at : at + 4], "little") for at in (8, 16))
        first, second = (int.from_bytes(asked[at : at + 8], "little") for at in (32, 40))
        folder, address = (_AT_FDCWD, first) if call == self._without_folder else (_signed(first), second)
        try:  # noqa: SIM105
            self._prepare(_path_at(pid, folder, address))
        except (OSError, OverflowError, ValueError, RecursionError):
            # The call itself will say what is wrong.
            pass
        try:  # noqa: SIM105
            linux.ioctl(self.fd, _SEND, asked[:8] + bytes(12) + _CONTINUE.to_bytes(4, "little"))
        except OSError:
            pass

    def _prepare(self, path: bytes) -> None:
        status = os.lstat(path)
        if not stat.S_ISDIR(status.st_mode) or status.st_dev not in self._devices:
            return
        above, _, name = path.rpartition(b"/")
        folder = os.open(above or b"/", os.O_PATH | os.O_DIRECTORY)
        try:
            spare = b".melra-%s" % os.urandom(6).hex().encode()
            try:
                self._rename(folder, name, folder, spare)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                self._remake(folder, name, folder, spare)
            self._rename(folder, spare, folder, name)
        finally:
            os.close(folder)

    def _remake(self, source: int, name: bytes, target: int, new_name: bytes) -> None:
        """Move a folder by moving what it holds. If that fails, all that had moved goes back."""
        status = os.lstat(name, dir_fd=source)
        if not status.st_mode & stat.S_IWUSR:
            os.chmod(name, status.st_mode | stat.S_IRWXU, dir_fd=source)
        os.mkdir(new_name, 0o700, dir_fd=target)
        old, new = os.open(name, _FOLDER, dir_fd=source), os.open(new_name, _FOLDER, dir_fd=target)
        try:
            try:
                self._move_all(old, new)
                os.rmdir(name, dir_fd=source)
            except BaseException:
                self._move_all(new, old)
                os.rmdir(new_name, dir_fd=target)
                os.fchmod(old, stat.S_IMODE(status.st_mode))
                raise
            os.fchmod(new, stat.S_IMODE(status.st_mode))
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
        finally:
            os.close(old)
            os.close(new)

    def _move_all(self, old: int, new: int) -> None:
        for name in map(os.fsencode, os.listdir(old)):
            self._pulse()
            try:
                self._rename(old, name, new, name)
            except OSError as error:
                if error.errno not in (errno.EXDEV, errno.EACCES):
                    raise
                if not stat.S_ISDIR(os.lstat(name, dir_fd=old).st_mode):
                    raise
                self._remake(old, name, new, name)

    def _rename(self, source: int, name: bytes, target: int, new_name: bytes) -> None:
        linux.syscall(self._renameat2, source, name, target, new_name, linux.RENAME_NOREPLACE, UNHEARD)


def _signed(argument: int) -> int:
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


def _path_at(pid: int, folder: int, address: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        path = os.pread(memory, _PATH_BYTES, address).partition(b"\0")[0].rstrip(b"/")
    finally:
        os.close(memory)
    if path.startswith(b"/"):
        return path
    return b"/proc/%d/%s/%s" % (pid, b"cwd" if folder == _AT_FDCWD else b"fd/%d" % folder, path)
