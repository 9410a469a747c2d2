"""A standing approval: an operator's yes to one task, and to those like it for a while."""

from melra.contract.browser import BrowserOperation
from melra.contract.canonical import JsonObject, digest
from melra.contract.effect import Effect
from melra.contract.operations import FileOperation, HttpOperation, MemoryOperation, TerminalOperation
from melra.contract.task import Boundary, Mode, Plan, Task
from melra.contract.wire import Record
from melra_executors.globs import glob_matches

# What may differ between tasks that are alike.
_FREE_FIELDS: dict[type, set[str]] = {
    FileOperation: {"content", "encoding", "edits", "expectedSha256"},
    MemoryOperation: {"value"},
    TerminalOperation: {"timeoutMs", "maxOutputChars"},
    HttpOperation: {"content", "idempotencyKey", "timeoutMs", "maxResponseBytes"},
}
_AUTHORITY = ("hosts", "ports", "credentials", "direct", "reveal", "published", "domains", "origins")


class Standing(Record):
    id: str
    # The task that the operator was shown.
    task_id: str
    workspace: str
    site: str | None = None
    owner: str
    mode: Mode
    boundary: Boundary | None = None
    effect: Effect
    likeness: str
    # A glob that widens it from tasks that are alike to all whose targets match.
    target: str | None = None
    expires_at: str
    # Counts the first task too.
    times: int | None = None
    approver: str
    decided_at: str

    def covers(self, task: Task, plan: Plan) -> bool:
        """Never a held change set, and never more reach than the task that was shown."""
        shown, asked = self.effect, plan.effect
        same_caller = (task.site, task.workspace, task.owner, task.mode, task.boundary) == (
            *(self.site, self.workspace, self.owner, self.mode, self.boundary),
        )
        if task.hold or not same_caller or not _reaches_no_further(asked, shown):
            return False
        if isinstance(plan.request.operation, BrowserOperation) and not _carries_no_more(asked, shown):
            return False
        if self.target is None:
            return likeness(plan) == self.likeness
        return all(glob_matches(self.target, each) for each in _targets(plan))

    def present(self, uses: int) -> JsonObject:
        shown = self.to_json()
        del shown["effect"], shown["likeness"]
        return shown | {"capability": self.effect.capability, "like": self.effect.target, "uses": uses}


def likeness(plan: Plan) -> str:
    operation = plan.request.operation
    free = _FREE_FIELDS.get(type(operation), set())
    fixed = {name: value for name, value in operation.to_json().items() if name not in free}
    # With where its paths really lead, since a link can change.
    return digest({"operation": fixed, "targets": _targets(plan)})


def _targets(plan: Plan) -> list[str]:
    if isinstance(plan.request.operation, MemoryOperation):
        return list(plan.request.operation.targets)
    footprint = plan.effect.footprint
    is_file = isinstance(plan.request.operation, FileOperation)
    return (is_file and (footprint.write or footprint.read)) or [plan.effect.target]


def _carries_no_more(asked: Effect, shown: Effect) -> bool:
    """The target of an upload or a download is on the page, and says nothing of its files."""
    new, old = asked.footprint, shown.footprint
    return set(new.read) <= set(old.read) and set(new.write) <= set(old.write)


def _reaches_no_further(asked: Effect, shown: Effect) -> bool:
    new, old = asked.footprint, shown.footprint
    return (
        (asked.capability, asked.effect, new.unconfined) == (shown.capability, shown.effect, old.unconfined)
        and new.program in (None, old.program)
        and new.display in (None, old.display)
        and old.lane in (None, new.lane)
        and new.checks in (None, old.checks)
        and set(asked.traits) <= set(shown.traits)
        and all(set(getattr(new, name) or ()) <= set(getattr(old, name) or ()) for name in _AUTHORITY)
    )
