"""Find bubblewrap, and say why it refused."""

import filecmp
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from melra.contract.errors import MelraError
from melra.sandbox.backend import SandboxUnavailable, start_failed
from melra.sandbox.reach import leads_through

# `melra doctor --fix` puts a copy here, with an AppArmor profile that lets it use user namespaces.
APPARMOR_COPY = "/usr/local/libexec/melra/bwrap"
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


@cache
def find(search_path: str, workspace: Path) -> str:
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        program = shutil.which("bwrap", path=folder)
        # A `bwrap` that the agent could write or choose would be the agent's code, run outside any sandbox.
        if program and not leads_through(program, workspace):
            with suppress(OSError):
                if filecmp.cmp(program, APPARMOR_COPY, shallow=False):
                    return APPARMOR_COPY
            return os.path.realpath(program)
    raise SandboxUnavailable(
        "bwrap_not_found",
        "bwrap is not on PATH outside the workspace, so nothing ran.",
        "Install bubblewrap 0.8 or later (`apt-get install bubblewrap`), or run `melra doctor --fix`.",
    )


def explain(stderr: str) -> MelraError:
    said = stderr.strip().rpartition("\n")[2][:300]
    if "Unknown option" in stderr:
        return SandboxUnavailable(
            "bwrap_too_old",
            f"This bubblewrap lacks a flag ({said}), so nothing ran.",
            "Install 0.8 or later.",
        )
    if "mount proc" in stderr or "max_user_namespaces:" in stderr:
        return SandboxUnavailable(
            "bwrap_proc_refused",
            f"The sandbox could not use /proc ({said}), so nothing ran. Container runtimes mask parts of it.",
            "Start the container with `--security-opt 'unmask=/proc/*'` (podman) or "
            "`--security-opt systempaths=unconfined` (Docker).",
        )
    refused = "ermission" in stderr or "not permitted" in stderr
    if "RTM_NEWADDR" in stderr or "setting up uid map" in stderr or (refused and _apparmor_restricts()):
        return SandboxUnavailable(
            "bwrap_refused_by_apparmor",
            f"The sandbox was refused ({said}), so nothing ran. On Ubuntu 24.04 and later, AppArmor "
            "keeps user namespaces from programs that have no profile for them.",
            "Install MELRA's AppArmor profile: run `melra doctor --fix`.",
        )
    if "namespace" in stderr:
        return SandboxUnavailable(
            "user_namespaces_unavailable",
            f"The kernel refused the sandbox its namespaces ({said}), so nothing ran.",
            "Allow them: `sysctl kernel.unprivileged_userns_clone=1 user.max_user_namespaces=15000`. "
            "In a container, its seccomp profile must allow `unshare` and `mount`.",
        )
    return start_failed(stderr)


def _apparmor_restricts() -> bool:
    with suppress(OSError):
        return _APPARMOR_SWITCH.read_text().strip() == "1"
    return False
