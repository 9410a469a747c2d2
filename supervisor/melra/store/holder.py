"""The identity of a process that holds leases. A process id alone is reused, and means nothing elsewhere."""

import os
from pathlib import Path
from typing import NamedTuple, Self


class Holder(NamedTuple):
    host: str
    boot_id: str
    pid_namespace: int
    pid: int
    # In clock ticks since boot, which no change of the time of day can move.
    start_time: int

    @classmethod
    def of_this_process(cls, host: str) -> Self:
        return cls(
            host=host,
            boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            pid_namespace=os.stat("/proc/self/ns/pid").st_ino,
            pid=os.getpid(),
            start_time=start_time_of("self") or 0,
        )

    def sees_alive(self, other: "Holder") -> bool | None:
        """Whether another holder lives. None if it is out of sight, and only its expiry can tell."""
        if other.host != self.host:
            return None
        if other.boot_id != self.boot_id:
            return False
        if other.pid_namespace != self.pid_namespace:
            return None
        if other == self:
            return True
        try:
            # This /proc may have been mounted for another namespace, whose numbers are not ours.
            if os.readlink("/proc/self") != str(os.getpid()):
                return None
            return start_time_of(str(other.pid)) == other.start_time
        except PermissionError:
            return None


def start_time_of(pid: str) -> int | None:
    try:
        state, *fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state in (b"Z", b"X") else int(fields[18])
