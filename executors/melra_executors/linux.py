"""The system calls that Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

# Calls added since Linux 5.1 have one number on every architecture that MELRA runs on.
_OPENAT2, _MOUNT_SETATTR = 437, 442

MS_RDONLY, MS_NOSUID, MS_NODEV = 1, 2, 4
MS_BIND, MS_REC = 0x1000, 0x4000
RENAME_NOREPLACE = 1
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38

_PR_CAPBSET_DROP = 24
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MOUNT_ATTR_RDONLY = 1
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_RESOLVE_NO_SYMLINKS, _RESOLVE_BENEATH = 0x04, 0x08
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_CAPABILITY_VERSION_3 = 0x20080522


def words(*values: int) -> bytes:
    """A C struct of 64-bit fields."""
    return b"".join(value.to_bytes(8, "little") for value in values)


def _checked(result: int, path: str | None = None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
    return result


def syscall(number: int, *arguments: int | bytes | None, path: str | None = None) -> int:
    typed = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    return _checked(_libc.syscall(*typed), path)


def prctl(option: int, value: int) -> int:
    return _checked(_libc.prctl(option, *(ctypes.c_ulong(each) for each in (value, 0, 0, 0))))


def open_beneath(root: int, path: str, flags: int) -> int:
    """Open a path under `root`. The kernel refuses `..` and every link on the way, with no race."""
    how = words(flags | os.O_CLOEXEC, 0, _RESOLVE_BENEATH | _RESOLVE_NO_SYMLINKS)
    return syscall(_OPENAT2, root, os.fsencode(path), how, len(how), path=path)


def rename(source_folder: int, source: str, folder: int, name: str, flags: int) -> None:
    _checked(_libc.renameat2(source_folder, os.fsencode(source), folder, os.fsencode(name), flags), name)


def sync_filesystem(fd: int) -> None:
    _checked(_libc.syncfs(fd))


def filesystem_type(path: str) -> int:
    facts = ctypes.create_string_buffer(256)
    _checked(_libc.statfs(os.fsencode(path), facts), path)
    return int.from_bytes(facts.raw[:4], "little")


def inotify() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def watch(fd: int, path: str, events: int) -> int:
    return _checked(_libc.inotify_add_watch(fd, os.fsencode(path), events), path)


def unwatch(fd: int, watch: int) -> None:
    # It fails only if the kernel has dropped the watch already.
    _libc.inotify_rm_watch(fd, watch)


def ioctl(fd: int, request: int, argument: int | bytes) -> bytes:
    """Returns what the kernel left in the argument. `fcntl` is slow to import."""
    if isinstance(argument, int):
        _checked(_libc.ioctl(fd, ctypes.c_ulong(request), ctypes.c_ulong(argument)))
        return b""
    buffer = ctypes.create_string_buffer(argument, len(argument))
    _checked(_libc.ioctl(fd, ctypes.c_ulong(request), buffer))
    return buffer.raw


def listen_to_calls(seccomp: int, program: bytes) -> int:
    """Add a filter, and return the descriptor on which the calls that it stops arrive."""
    code = ctypes.create_string_buffer(program, len(program))
    header = words(len(program) // 8, ctypes.addressof(code))
    try:
        return syscall(seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, header)
    except OSError:
        # Before Linux 5.19, a signal can interrupt a call that is being attended to.
        return syscall(seccomp, _SET_MODE_FILTER, _NEW_LISTENER, header)


def own_mount_namespace() -> None:
    _checked(_libc.unshare(_CLONE_NEWNS))


def own_user_namespace() -> None:
    _checked(_libc.unshare(_CLONE_NEWUSER))


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _checked(_libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), os.fsencode(options)), target)


def cover(folder: str, mode: int = 0o555) -> None:
    """Make a folder look empty."""
    mount("tmpfs", folder, "tmpfs", MS_NOSUID | MS_NODEV | MS_RDONLY, f"size=4k,mode={mode:04o}")


def unmount(target: str) -> None:
    _checked(_libc.umount2(os.fsencode(target), 0), target)


def detach(target: str) -> None:
    """Even while it is in use, and never through a link."""
    _checked(_libc.umount2(os.fsencode(target), _MNT_DETACH | _UMOUNT_NOFOLLOW), target)


def make_read_only(path: str, *, recursive: bool = True) -> None:
    change = words(_MOUNT_ATTR_RDONLY, 0, 0, 0)
    flags = _AT_RECURSIVE if recursive else 0
    syscall(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, change, len(change), path=path)


def empty_bounding_set() -> None:
    capability = 0
    # The kernel answers EINVAL past the last capability that it knows.
    while _libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1
    if capability == 0:
        _checked(-1)


def has_capabilities() -> bool:
    sets = ctypes.create_string_buffer(24)
    _checked(_libc.capget(ctypes.create_string_buffer(words(_CAPABILITY_VERSION_3)), sets))
    return any(sets.raw)


def drop_capabilities() -> None:
    """Empty the effective, permitted and inheritable sets, which empties the ambient set too."""
    _checked(_libc.capset(words(_CAPABILITY_VERSION_3), bytes(24)))
