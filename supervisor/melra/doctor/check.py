"""What one check found, and the commands that mend faults."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

# Commands that run as root are never looked for on the user's PATH, which an agent may be able to write.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_INSTALLERS = {
    "apt-get": ("install", "-y"),
    "dnf": ("install", "-y"),
    "zypper": ("install", "-y"),
    "pacman": ("-S", "--noconfirm"),
    "apk": ("add",),
}


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["pass", "warn", "fail"]
    detail: str
    # The one command that mends it.
    fix: Sequence[str] | None = None
    # Whether `--fix` may run that. If not, it takes a person's judgement, or loses something.
    automatic: bool = True

    @classmethod
    def failed(
        cls, name: str, error: MelraError, fix: Sequence[str] | None = None, *, automatic: bool = True
    ) -> Self:
        return cls(
            name, "fail", f"{error.code}: {error.cause}" if fix and automatic else str(error), fix, automatic
        )

    def to_json(self) -> JsonObject:
        fix = {"fix": shlex.join(self.fix), "automatic": self.automatic} if self.fix else {}
        return {"name": self.name, "status": self.status, "detail": self.detail, **fix}


def as_root(*argv: str) -> list[str]:
    return [*([] if os.geteuid() == 0 else [shutil.which("sudo", path=SYSTEM_PATH) or "sudo"]), *argv]


def install(package: str, *, on_debian: str | None = None) -> list[str] | None:
    for manager, arguments in _INSTALLERS.items():
        if program := shutil.which(manager, path=SYSTEM_PATH):
            return as_root(program, *arguments, (manager == "apt-get" and on_debian) or package)
    return None


def melra(*arguments: str) -> list[str]:
    """This very program, by its short name if that finds it."""
    program = os.path.realpath(sys.argv[0])
    return ["melra" if os.path.realpath(shutil.which("melra") or "") == program else program, *arguments]
