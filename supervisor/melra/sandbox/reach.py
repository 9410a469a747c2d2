"""Whether the agent has a say in what a path on the host means."""

import os
from pathlib import Path

from melra_executors.changes import MAX_HOPS


def leads_through(path: str, workspace: Path) -> bool:
    """Whether following a path looks up any name in the workspace, where the agent decides what it means."""
    here, rest, hops = Path("/"), list(Path(path).parts), 0
    while rest and hops <= MAX_HOPS:
        step = Path(os.path.normpath(here / rest.pop(0)).replace("//", "/"))
        if workspace in step.parents:
            return True
        try:
            rest[:0] = step.readlink().parts
            hops += 1
        except OSError:
            here = step
    return False
