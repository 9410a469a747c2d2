"""Build a command's view of the workspace.

The real workspace and the layer folder wait under a backstage mount, which is covered before the
command starts. Mounting only now, and not when the sandbox started, means that nothing is stale.
"""

from __future__ import annotations

import errno
import os
import time

from melra_executors import linux, masks
from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

BACKSTAGE = "/.melra"
LOWER = f"{BACKSTAGE}/workspace"
LAYER = f"{BACKSTAGE}/layer"
LINKED_LOWER = f"{BACKSTAGE}/git"
CACHES = f"{BACKSTAGE}/caches"
HOST_CACHES = f"{BACKSTAGE}/host-caches"
EMPTY = f"{BACKSTAGE}/empty"
STAGE = f"{BACKSTAGE}/stage"
PATCH = f"{BACKSTAGE}/patch"
# Where the Git folder of a gate's tree borrows the repository's objects from.
OBJECTS = "/run/home/gate/objects"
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
    _mount_caches(setup)


def overlay_works() -> bool:
    # A volatile overlay's folders cannot be used twice.
    prefix = f"probe-{time.monotonic_ns()}-"
    for name in ("upper", "work"):
        os.mkdir(f"{LAYER}/{prefix}{name}")
    try:
        # Without extended attributes an overlay mounts, but cannot record a replaced folder.
        os.setxattr(f"{LAYER}/{prefix}upper", "user.melra", b"")
        _overlay(EMPTY, _writable_layers(LOWER, prefix))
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

    | View     | The workspace is                                              |
    |----------|---------------------------------------------------------------|
    | overlay  | writable, into a layer; the paths in `direct` are the real ones |
    | readonly | read-only                                                     |
    | direct   | the real one, live: read-only but for the paths in `direct`   |
    """
    workspace, view, started_ns = setup["workspace"], request["view"], 0
    # These modules are imported only when needed, since they are slow to load.
    if request["direct"] not in ([], ["."]):
        from melra_executors.guards import make_places

        make_places(LOWER, request["direct"])
    if view == "overlay":
        os.chmod(f"{LAYER}/upper", os.stat(LOWER).st_mode & 0o777 | 0o700)
        # Before any index is copied, or a change in between would be overwritten unnoticed.
        started_ns = _fresh_stamp(f"{LAYER}/upper")
    replaced: dict[str, bytes] = {}
    gits: dict[str, bytes] = {}
    if request["indexes"] and view != "direct":
        from melra_executors.shielding import refuse_unshieldable, shielded_indexes

        refuse_unshieldable(request["indexes"], request["direct"])
        replaced, gits = shielded_indexes(LOWER, setup["linked"], request["indexes"], request["hidden"])
    lower = LOWER if view == "direct" else masks.over(LOWER, _mask_folder(setup), request["hidden"], replaced)
    if staged := request.get("staged"):
        lower = ":".join([*(f"{STAGE}/{each}" for each in staged["layers"]), lower])
        _mount_staged(setup, staged)
    if view == "overlay":
        _overlay_for_changes(workspace, _writable_layers(lower, ""))
    live = view == "direct" or (view == "readonly" and not _read_only_overlay(workspace, lower))
    if live or request["direct"]:
        from melra_executors.guards import bind_guarded

        bind_guarded(LOWER, workspace, request, pipe, whole=live)
    if view == "overlay" or request["direct"]:
        setup["writable"].append(workspace)
    if setup["linked"]:
        _mount_linked(setup, view == "overlay", gits)
        if ".git" in request["hidden"]:
            linux.cover(setup["linked"][1])
    for folder in (*setup["masked"], BACKSTAGE):
        # It is absent if it lies in a hidden folder.
        if os.path.lexists(folder):
            linux.cover(folder)
    return {"startedNs": started_ns, "bound": live or bool(request["direct"])}


def _mask_folder(setup: Message) -> str:
    if not setup["reserved"]:
        return f"{LAYER}/mask"
    # The home, and so the layer, lies in the workspace, and one lower layer may not lie in another.
    os.mkdir(f"{LAYER}/apart")
    linux.mount("tmpfs", f"{LAYER}/apart", "tmpfs", _INERT)
    return f"{LAYER}/apart/mask"


def _mount_linked(setup: Message, writable: bool, replaced: dict[str, bytes]) -> None:
    source, target, _ = setup["linked"]
    lower = masks.over(source, f"{LAYER}/git-mask", [], replaced)
    if writable:
        _overlay_for_changes(target, _new_layers(lower, "git-"))
        setup["writable"].append(target)
    elif not _read_only_overlay(target, lower):
        linux.mount(source, target, flags=linux.MS_BIND | linux.MS_REC)
        linux.make_read_only(target)


def _mount_staged(setup: Message, staged: Message) -> None:
    """For a gate. Of the repository it has the objects, and not the configuration, which can hold a token."""
    source, path = (LINKED_LOWER, "objects") if setup["linked"] else (LOWER, ".git/objects")
    objects = linux.open_beneath(os.open(source, os.O_PATH), path, os.O_PATH)
    os.makedirs(OBJECTS)
    if not _read_only_overlay(OBJECTS, f"/proc/self/fd/{objects}"):
        raise Failure(
            "overlay_unavailable", "The repository's objects cannot be given an overlay.", "Clone it anew."
        )
    setup["linked"] = None
    for target, folder in staged["writable"].items():
        os.makedirs(target, exist_ok=True)
        linux.mount(f"{STAGE}/{folder}", target, flags=linux.MS_BIND)
    for number, (target, folders) in enumerate(staged["overlays"].items()):
        os.makedirs(target, exist_ok=True)
        lower = ":".join(f"{STAGE}/{each}" for each in folders)
        _overlay_for_changes(target, _new_layers(lower, f"staged-{number}-"))
    setup["writable"] += [*staged["writable"], *staged["overlays"]]


def _mount_caches(setup: Message) -> None:
    """Each shows the workspace's own cache over the user's. Neither is written: the layer is."""
    for name, target, has_hosts in setup["caches"]:
        own = f"{CACHES}/{name}"
        for attempt, lower in enumerate([f"{own}:{HOST_CACHES}/{name}"] * has_hosts + [own]):
            try:
                os.makedirs(target, exist_ok=True)
                _overlay(target, _new_layers(lower, f"{name}-", attempt))
                setup["writable"].append(target)
                break
            except OSError:
                # A command works without its caches, only more slowly.
                continue


def _overlay_for_changes(target: str, layers: str) -> None:
    try:
        _overlay(target, layers)
    except OSError as error:
        raise Failure(
            "overlay_unavailable",
            f"The workspace can no longer be given an overlay ({error.strerror}), so nothing ran.",
            "Plan the command again; it will then write directly.",
        ) from None


def _read_only_overlay(target: str, lower: str) -> bool:
    # Through a read-only bind a host's socket or FIFO still works. Through an overlay neither does.
    try:
        _overlay(target, f"lowerdir={lower}:{EMPTY}", linux.MS_RDONLY)
    except OSError:
        return False
    return True


def _new_layers(lower: str, prefix: str, attempt: int = 0) -> str:
    for name in ("upper", "work"):
        if attempt:
            # A volatile overlay's folders cannot be used twice.
            os.rename(f"{LAYER}/{prefix}{name}", f"{LAYER}/{prefix}{name}-refused")
        os.mkdir(f"{LAYER}/{prefix}{name}")
    return _writable_layers(lower, prefix)


def _writable_layers(lower: str, prefix: str) -> str:
    # Volatile: the layer is thrown away after a crash, so syncing it would be wasted.
    return f"lowerdir={lower},upperdir={LAYER}/{prefix}upper,workdir={LAYER}/{prefix}work,volatile"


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
