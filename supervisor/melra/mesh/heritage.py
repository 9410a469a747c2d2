"""What a lane's checkout takes over from its coordinator's: the policy, the hosts, and what is hidden."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from melra.contract.errors import MelraError
from melra.kernel.settings import own_policy_path
from melra.store.home import find_home
from melra.workspace.linked import common_git_folder, primary_checkout, top_of
from melra_executors.failure import Failure
from melra_executors.hiding import IGNORE_FILE, Hiding
from melra_executors.ignoring import lines_of
from melra_executors.tree import Tree


def forebears(environment: Mapping[str, str], checkout: Path) -> list[Path]:
    """The coordinator's checkout if it is of the same repository, and then the primary one."""
    home = find_home(environment)
    found = [primary_checkout(checkout, home)]
    own = Path(os.path.realpath(environment.get("MELRA_WORKSPACE") or checkout))
    if (top := top_of(own)) and common_git_folder(top, home) == common_git_folder(checkout, home):
        found.insert(0, top)
        if own != top and not environment.get("MELRA_POLICY"):
            _refuse_own_policy(home, own, top)
    return [each for each in dict.fromkeys(found) if each and each != checkout]


def _refuse_own_policy(home: Path, folder: Path, top: Path) -> None:
    """Its patterns start at that folder, and would miss in a lane, which is a whole checkout."""
    if os.path.lexists(own_policy_path(home, folder)):
        raise MelraError(
            "mesh_workspace_not_top_level",
            f"{folder} has a policy of its own, which cannot apply to the whole of {top}.",
            f"Start the coordinator in {top}, and give that a policy.",
        )


def hidden_by(checkouts: list[Path], beyond: Path) -> list[str]:
    """Lines of their top `.melraignore` that another checkout's lacks, as when they are not committed."""
    known = _ignored(beyond) if checkouts else []
    lines = (line for each in checkouts for line in _ignored(each) if line not in known)
    return [line for line in lines if line.strip() and not line.startswith(("!", "#"))]


def _ignored(checkout: Path) -> list[str]:
    try:
        with closing(Tree(str(checkout), str(checkout))) as tree:
            (hiding := Hiding(tree, ())).has_rules_for(".")
    except Failure as failure:
        raise MelraError.of(failure) from None
    return lines_of(hiding.sources.get(IGNORE_FILE, b""))
