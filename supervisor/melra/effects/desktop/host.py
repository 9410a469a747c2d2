"""What this machine and its policy offer for a desktop. Nothing here starts or connects to anything."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from melra.contract.effect import PRIVATE_DISPLAY
from melra.contract.errors import MelraError
from melra.effects.extras import lacking
from melra.policy.model import Policy

X_SOCKETS = Path("/tmp/.X11-unix")
# A sandbox has nothing of the host but the system, so PATH is not searched.
FOLDERS = ("/usr/local/bin", "/usr/bin", "/usr/libexec", "/usr/lib", "/usr/lib/at-spi2-core")
# By what the executor calls each: the program, and Debian's package.
_SERVERS = {
    "x": ("Xvfb", "xvfb"),
    "bus": ("dbus-daemon", "dbus-daemon"),
    "registry": ("at-spi2-registryd", "at-spi2-core"),
}
_USE_THE_PRIVATE_ONE = "Without `unsafeRealDisplay` in the policy, there is a private desktop."


def _find(program: str) -> str | None:
    paths = (f"{folder}/{program}" for folder in FOLDERS)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def servers() -> dict[str, str | None]:
    return {name: _find(program) for name, (program, _) in _SERVERS.items()}


def ocr_program() -> str | None:
    return _find("tesseract")


def display_of(policy: Policy) -> str:
    """As a footprint spells it."""
    return policy.unsafe_real_display or PRIVATE_DISPLAY


def socket_of(display: str) -> Path:
    return X_SOCKETS / f"X{display.removeprefix(':')}"


def why_unavailable(policy: Policy, environment: Mapping[str, str], capability: str) -> MelraError | None:
    code, display = f"computer_{capability}_unavailable", display_of(policy)
    if sys.platform != "linux":
        return MelraError(code, f"Desktops need X11 on Linux, and this is {sys.platform}.", "Use a Linux VM.")
    if (backend := policy.sandbox.backend) != "bubblewrap":
        cause = f"A desktop runs only under the backend `bubblewrap`, and this is `{backend}`."
        return MelraError(code, cause, "The operator can change `sandbox.backend`.")
    if display == PRIVATE_DISPLAY:
        absent = [_SERVERS[name][1] for name, path in servers().items() if path is None]
        return lacking(code, "desktop", ["jeepney"], absent)
    if policy.mode == "enforced":
        cause = (
            "Enforced mode has no real display: an agent could type its own approvals into a terminal there."
        )
        return MelraError(code, cause, _USE_THE_PRIVATE_ONE)
    if _is_waylands(display, environment):
        cause = "This is a Wayland session, which shows its windows to no other program and takes no input."
        return MelraError(code, cause, _USE_THE_PRIVATE_ONE)
    if not socket_of(display).is_socket():
        return MelraError(code, f"This machine has no X display {display}.", _USE_THE_PRIVATE_ONE)
    return lacking(code, "desktop", ["jeepney"])


def _is_waylands(display: str, environment: Mapping[str, str]) -> bool:
    """An X server that the operator has started beside the session's is none of Wayland's."""
    is_wayland = environment.get("XDG_SESSION_TYPE") == "wayland" or bool(environment.get("WAYLAND_DISPLAY"))
    return is_wayland and environment.get("DISPLAY", "").partition(".")[0] in ("", display)
