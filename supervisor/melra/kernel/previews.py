"""What a file write or edit would do to the file as it is now, for the person who decides on it."""

import hashlib
from contextlib import closing, suppress
from typing import NamedTuple

from melra.contract.operations import FileOperation
from melra.contract.task import ABSENT, Plan
from melra.effects.files.planning import content_of
from melra.workspace.diffs import diff_of_contents
from melra_executors.editing import edited
from melra_executors.failure import Failure
from melra_executors.tree import Tree

_MAX_BYTES = 16 << 20


class Preview(NamedTuple):
    diff: str
    # The content that the diff was made against, if it would be another diff against any other.
    base: str | None


def preview(workspace: str, plan: Plan) -> Preview | None:
    """None where there is no diff to make. The request itself is then all that is shown."""
    operation, paths = plan.request.operation, plan.effect.footprint.write
    if not (isinstance(operation, FileOperation) and operation.action in ("write", "edit") and paths):
        return None
    with suppress(OSError, Failure), closing(Tree(workspace, workspace)) as tree:
        exists = tree.status(paths[0]) is not None
        if (old := tree.read(paths[0], _MAX_BYTES) if exists else b"") is None:
            return None
        base = hashlib.sha256(old).hexdigest() if exists else ABSENT
        if operation.action == "write":
            return Preview(diff_of_contents(paths[0], old if exists else None, content_of(operation)), base)
        edits = [edit.to_json() for edit in operation.edits or ()]
        new, _ = edited(paths[0], old, edits, _MAX_BYTES, lambda: None)
        return Preview(diff_of_contents(paths[0], old, new), base if any(e["all"] for e in edits) else None)
    return None
