"""Where MELRA keeps its store and its keys."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from melra.contract.errors import MelraError


def find_home(environment: Mapping[str, str]) -> Path:
    return Path(os.path.realpath(home_as_spelt(environment)))


def home_as_spelt(environment: Mapping[str, str]) -> str:
    return os.path.expanduser(environment.get("MELRA_HOME") or "~/.melra")


def home_unwritable(cause: str) -> MelraError:
    fix = "Free some disk space, and check the permissions of MELRA_HOME."
    return MelraError("home_unwritable", cause, fix)


def database_path(home: Path) -> Path:
    return home / "melra.sqlite"


def make_workspace_folder(folder: Path) -> None:
    """It, the home and the folder between them are for their owner alone."""
    for each in (folder.parents[1], folder.parent, folder):
        each.mkdir(0o700, parents=True, exist_ok=True)


def workspace_folder(home: Path, workspace: Path) -> Path:
    """Holds one workspace's own policy and caches. The name is for people, and the digest tells it apart."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", workspace.name).strip("-")[:40] or "workspace"
    return home / "workspaces" / f"{name}-{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]}"
