"""Which of the host's programs a command can run, and the environment that it starts with."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from melra.contract.errors import MelraError
from melra.sandbox.bubblewrap import PRIVATE_HOME

# Besides PATH, all that a command gets of the supervisor's environment.
PASSED_ON = ("CI", "LANG", "LC_ALL", "NO_COLOR", "TERM")
_SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/nix/store")))


@dataclass(frozen=True)
class Toolchains:
    environment: dict[str, str]
    # Host folders to show read-only, besides the system's.
    read_only: tuple[Path, ...]
    _visible: tuple[Path, ...]
    _host_path: str

    def require(self, command: str, cwd: str) -> None:
        """Refuse a program that the sandbox is sure not to have."""
        name = os.path.join(cwd, command) if "/" in command else command
        if "/" in command and os.path.exists(name):
            found: str | None = name
        else:
            found = shutil.which(name, path=self.environment["PATH"]) or shutil.which(
                name, path=self._host_path
            )
        code = f"terminal_command_not_found:{command}"
        if found is None:
            raise MelraError(code, f"There is no program {command!r}.", "Check its name, or install it.")
        real = Path(found).resolve()
        if not any(real.is_relative_to(folder) for folder in self._visible):
            raise MelraError(
                code,
                f"{command!r} is {real}, which the sandbox does not show.",
                "The operator can add its installation folder to `sandbox.readOnly` in the policy.",
            )


def find_toolchains(
    host: Mapping[str, str], workspace: Path, read_only: Sequence[Path], *, confined: bool
) -> Toolchains:
    tools = (Path(os.path.realpath(folder)) for folder in read_only)
    visible = (*_SYSTEM, workspace, *tools) if confined else (Path("/"),)
    host_path = host.get("PATH", os.defpath)
    # A link outside what is shown is not there in the sandbox, so such a folder goes by its real name.
    folders = dict.fromkeys(
        folder if any(map(Path(folder).is_relative_to, visible)) else os.path.realpath(folder)
        for folder in host_path.split(os.pathsep)
        if os.path.isabs(folder) and any(map(Path(os.path.realpath(folder)).is_relative_to, visible))
    )
    environment = {name: host[name] for name in PASSED_ON if name in host}
    environment["PATH"] = os.pathsep.join(folders) or os.defpath
    environment["HOME"] = PRIVATE_HOME if confined else host.get("HOME", "/")
    return Toolchains(environment, tuple(read_only), visible, host_path)
