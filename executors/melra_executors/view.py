"""Build a command's view of the workspace.

The real workspace and the layer folder wait under a backstage mount, which is covered before the
command starts. Mounting only now, and not when the sandbox started, means that nothing is stale.
"""

from __future__ import annotations

import errno
import os
import time

from melra_executors import linux
from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

BACKSTAGE = "/.melra"
LOWER = f"{BACKSTAGE}/workspace"
LAYER = f"{BACKSTAGE}/layer"
EMPTY = f"{BACKSTAGE}/empty"
_INERT = linux.MS_NOSUID | linux.MS_NODEV
_CLOCK_TICK_NS = 20_000_000
_PASSING_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def prepare(setup: Message) -> None:
    linux.own_mount_namespace()
    # When memory runs out, the kernel should pick a command and not the user's editor.
    adjustment = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
    os.write(adjustment, b"900")
    os.close(adjustment)
    for path in setup["sealed"]:
        linux.make_read_only(path, recursive=False)


def overlay_works() -> bool:
    # A volatile overlay's folders cannot be used twice.
    prefix = f"probe-{time.monotonic_ns()}-"
    for name in ("upper", "work"):
        os.mkdir(f"{LAYER}/{prefix}{name}")
    try:
        # Without extended attributes an overlay mounts, but cannot record a replaced folder.
        os.setxattr(f"{LAYER}/{prefix}upper", "user.melra", b"")
        _overlay(EMPTY, _writable_layers(prefix))
        linux.unmount(EMPTY)
    except OSError as error:
        if error.errno in _PASSING_SHORTAGES:
            raise
        return False
    return True


def mount_footprint(setup: Message, request: Message, pipe: Pipe) -> Message:
    """Returns what the supervisor must know of the view.

    That is whether it is the real workspace, bound, and the time from which a change in the real
    workspace is one that the command missed.
    """
    workspace, started_ns, bound = setup["workspace"], 0, False
    if request["view"] == "overlay":
        os.chmod(f"{LAYER}/upper", os.stat(LOWER).st_mode & 0o777 | 0o700)
        started_ns = _fresh_stamp(f"{LAYER}/upper")
        try:
            _overlay(workspace, _writable_layers(""))
        except OSError as error:
            raise Failure(
                "overlay_unavailable",
                f"The workspace can no longer be given an overlay ({error.strerror}), so nothing ran.",
                "Plan the command again; it will then write directly.",
            ) from None
    elif request["view"] == "direct" or not _read_only_overlay(workspace):
        # Imported here because it is slow to load, and most commands never need it.
        from melra_executors.guards import bind_guarded

        bind_guarded(LOWER, workspace, request, pipe)
        bound = True
    for folder in (*setup["masked"], BACKSTAGE):
        linux.cover(folder)
    return {"startedNs": started_ns, "bound": bound}


def _read_only_overlay(workspace: str) -> bool:
    # Through a read-only bind a host's socket or FIFO still works. Through an overlay neither does.
    try:
        _overlay(workspace, f"lowerdir={LOWER}:{EMPTY}", linux.MS_RDONLY)
    except OSError:
        return False
    return True


def _writable_layers(prefix: str) -> str:
    # Volatile: the layer is thrown away after a crash, so syncing it would be wasted.
    return f"lowerdir={LOWER},upperdir={LAYER}/{prefix}upper,workdir={LAYER}/{prefix}work,volatile"


def _overlay(target: str, layers: str, flags: int = 0) -> None:
    linux.mount("overlay", target, "overlay", _INERT | flags, f"{layers},userxattr")


def _fresh_stamp(path: str) -> int:
    """A file time later than every earlier change, and no later than any coming one.

    Files are stamped from a clock that lags the real one by up to a tick, so neither clock would do.
    """
    now = time.time_ns()
    while True:
        os.stat(path)
        os.utime(path)
        stamp = os.stat(path).st_ctime_ns
        if stamp > now or time.time_ns() - now > _CLOCK_TICK_NS:
            return stamp
        time.sleep(0.0003)
