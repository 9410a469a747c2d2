"""Where a supervisor listens, and whether one does. Light, since `melra status` asks."""

import errno
import os
import re
import socket
import stat
from collections.abc import Mapping
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra_executors.publishing import is_a_supervisors

LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 7457


def http_port(environment: Mapping[str, str], flag: str | None = None) -> int:
    given = (flag or environment.get("MELRA_HTTP_PORT", "")).strip() or str(_DEFAULT_PORT)
    if not re.fullmatch(r"[0-9]{1,5}", given) or int(given) > 65_535:
        code, name = ("usage", "--port") if flag else ("setting_invalid:MELRA_HTTP_PORT", "MELRA_HTTP_PORT")
        raise MelraError(code, f"{name} is {given[:40]!r}.", "Give a port, or 0 for any that is free.")
    return int(given)


def socket_path(environment: Mapping[str, str], flag: str | None = None) -> Path | None:
    given = flag or environment.get("MELRA_SOCKET")
    return Path(os.path.expanduser(given)).absolute() if given else None


def socket_state(path: Path) -> str:
    """`listening`, `stale`, `absent`, `not_a_socket` or `inaccessible`."""
    try:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            return "not_a_socket"
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            outcome = probe.connect_ex(str(path))
    except OSError as error:
        outcome = error.errno or errno.EINVAL
    states = {0: "listening", errno.EAGAIN: "listening", errno.ECONNREFUSED: "stale", errno.ENOENT: "absent"}
    return states.get(outcome, "inaccessible")


def listeners(environment: Mapping[str, str]) -> JsonObject:
    """Of the port and the socket that the environment names. Nothing is sent to either."""
    try:
        port = http_port(environment)
        state = "listening" if is_a_supervisors(port) else "absent"
        found: JsonObject = {"http": {"address": f"{LOOPBACK}:{port}", "state": state}}
    except MelraError:
        found = {"http": {"address": None, "state": "invalid"}}
    if path := socket_path(environment):
        found["socket"] = {"address": str(path), "state": socket_state(path)}
    return found
