"""Who is at the other end of a Unix socket, and what stands between it and what MELRA guards."""

import array
import errno
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from melra.contract.task import Boundary
from melra.kernel.settings import Settings

_SO_PEERGROUPS = 59
# The most that Python asks the kernel for, which is 256 groups.
_GROUPS_BYTES = 1024


class Peer(NamedTuple):
    # 0 for a process that cannot be seen from our PID namespace.
    pid: int
    uid: int
    # None if they could not be read, and then it may be in any.
    groups: frozenset[int] | None

    @classmethod
    def of(cls, connection: socket.socket) -> Self:
        """As the kernel recorded them when it connected."""
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        pid, uid, gid = struct.unpack("iII", credentials)
        try:
            others = array.array("I", connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _GROUPS_BYTES))
        except OSError:
            return cls(pid, uid, None)
        return cls(pid, uid, frozenset([gid, *others]))

    def may(self, path: Path, permission: int) -> bool:
        """Where that cannot be told, it may. `permission` is os.W_OK or os.X_OK."""
        try:
            status = os.stat(path)
        except OSError as error:
            return error.errno != errno.ENOENT
        # An owner can change the mode.
        if status.st_uid == self.uid:
            return True
        as_group, as_other = bool(status.st_mode >> 3 & permission), bool(status.st_mode & permission)
        # Under an ACL the group's bits are its mask: the most that any entry gives.
        if self.groups is None or _has_acl(path):
            return as_group or as_other
        return as_group if status.st_gid in self.groups else as_other


def observe(peer: Peer, settings: Settings) -> tuple[Boundary, str | None]:
    """The boundary, and if there is none, why not."""
    if reason := _way_round(peer, settings):
        return "none", reason
    return "container" if peer.pid == 0 or _pid_depth(peer.pid) > _pid_depth("self") else "user", None


def _way_round(peer: Peer, settings: Settings) -> str | None:
    if peer.uid == os.geteuid():
        return "it runs as the same user as the supervisor"
    if peer.uid == 0:
        return "it runs as root"
    if not _is_mapped(peer.uid):
        return "its user has no id in the supervisor's user namespace, so its rights are unknown"
    guarded = {settings.workspace: "the workspace"}
    if policy := settings.policy_path:
        real = Path(os.path.realpath(policy))
        guarded |= {real: "the policy"} | dict.fromkeys((policy.parent, real.parent), "the policy's folder")
    for path, name in guarded.items():
        if peer.may(path, os.W_OK):
            return f"it can write {name}, {path}"
    return f"it can enter MELRA's home, {settings.home}" if peer.may(settings.home, os.X_OK) else None


def _has_acl(path: Path) -> bool:
    try:
        return bool(os.getxattr(path, "system.posix_acl_access"))
    except OSError as error:
        return error.errno not in (errno.ENODATA, errno.ENOTSUP)


def _is_mapped(uid: int) -> bool:
    try:
        ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    except FileNotFoundError:
        # A kernel without user namespaces.
        return True
    return any(0 <= uid - int(first) < int(count) for first, _, count in ranges)


def _pid_depth(pid: int | str) -> int:
    """How many PID namespaces it is in, or 0 where /proc hides that."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_bytes().split(b"\n"):
            if line.startswith(b"NSpid:"):
                return len(line.split()) - 1
    return 0
