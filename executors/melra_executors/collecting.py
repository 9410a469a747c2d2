"""Turn what a command wrote into a change set, leaving alone all that it could not see."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from melra_executors import gitindex, landlock
from melra_executors.changes import FILE, Change, Entry, ancestors, is_folder, same_state, within
from melra_executors.failure import Failure
from melra_executors.job import Job
from melra_executors.layer import Layer
from melra_executors.repositories import index_content, is_index
from melra_executors.restaging import staged_outside
from melra_executors.scratch import Scratch
from melra_executors.shielding import tracks_the_same, unshielded
from melra_executors.staging import bounded, conflict, stage
from melra_executors.tree import Linked, Tree, outermost

_MAX_KEPT_LISTED = 20


def collect(job: Job) -> None:
    request, lower = job.request, job.tree
    folder = f"{job.setup['layers']}/{request['layer']}"
    upper = Tree(f"{folder}/upper", "", job.pipe.pulse, lower.linked and Linked(f"{folder}/git-upper"))
    job.confine(read=["."], besides=[(root, landlock.READ) for root in upper.roots], past_permissions=True)
    scratch = Scratch(lower, job.setup, request["hidden"] + request["reveal"])
    layer = Layer(lower, upper, request["startedNs"], scratch, request["hidden"])
    changes, kept, for_a_person = _sparing_hidden(job, layer)

    rewritten: dict[str, bytes] = {}
    shielded = {index: top for top, index in request["indexes"]}
    for at, (path, before, after) in enumerate(changes):
        if not (shielded and (path in shielded or (before is None and is_index(path)))):
            continue
        content = index_content(upper, path)
        if path in shielded and not tracks_the_same(
            index_content(lower, path), content, shielded[path], request["hidden"]
        ):
            for_a_person.append(path)
        if after and after.type == FILE and content:
            # A new index may be a copy of any that was shown, as when a repository is moved.
            for index in [path] if path in shielded else shielded:
                content = unshielded(index_content(lower, index), content, shielded[index], request["hidden"])
            rewritten[path] = content
            after = after._replace(size=len(content), sha256=hashlib.sha256(content).hexdigest())
            changes[at] = Change(path, before, after)

    def new_content(path: str, entry: Entry) -> Iterable[bytes]:
        return _in_pieces(rewritten[path]) if path in rewritten else upper.content(path, entry.type)

    def says_nothing_new(change: Change) -> bool:
        if same_state(change.before, change.after):
            return True
        if not (is_index(change.path) and change.before and change.after):
            return False
        new = rewritten.get(change.path) or index_content(upper, change.path)
        return gitindex.same_staging(index_content(lower, change.path), new)

    # A file that differs only in its time, or an index in its stat data, is theirs who touched it too.
    changes = [c for c in changes if not (c.before and layer.is_newer(c.path) and says_nothing_new(c))]
    if stale := layer.changed_meanwhile(changes):
        raise conflict(stale)
    scopes = request.get("scopes")
    staged = [] if scopes is None else staged_outside(lower, upper, changes, scopes)
    job.tell({"grafts": layer.grafts, "kept": kept[:_MAX_KEPT_LISTED], "staged": staged[:_MAX_KEPT_LISTED]})
    stage(job, changes, new_content, also_protected=for_a_person)


def _sparing_hidden(job: Job, layer: Layer) -> tuple[list[Change], list[str], list[str]]:
    """The changes that are left, the hidden paths that they spare, and changes to revealed ones."""
    hiding, changes = job.hiding(), bounded(layer.changes())
    spared, revealed = set(layer.spared), []
    for path, before, after in changes:
        if any(within(path, each) for each in job.request["reveal"]):
            if hiding.hidden_part(path, folder=is_folder(before or after)):
                revealed.append(path)
            continue
        # It may have appeared, or become hidden, since the survey.
        part = hiding.hidden_part(path, folder=is_folder(before or after))
        # A new file may have a hidden name, so long as it takes nothing's place.
        if part and job.tree.status(part) and not same_state(before, after):
            spared.add(path)
    holders = {folder for path in spared for folder in ancestors(path)}
    left = []
    for change in changes:
        if change.path in holders and change.after and not is_folder(change.after):
            raise Failure(
                "path_holds_hidden",
                f"The command replaced {change.path!r}, which holds hidden files, so nothing was applied.",
                "Leave that folder in its place.",
            )
        if change.path not in spared and not (change.path in holders and change.after is None):
            left.append(change)
    return left, outermost(spared), revealed


def _in_pieces(content: bytes) -> Iterable[bytes]:
    return (content[at : at + (1 << 16)] for at in range(0, len(content), 1 << 16))
