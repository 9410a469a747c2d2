"""A standing approval: an operator's yes to one task, and to those like it for a while."""

from melra.contract.canonical import JsonObject, digest
from melra.contract.effect import Effect
from melra.contract.task import Boundary, Mode, Plan, Task
from melra.contract.wire import Record
from melra_executors.globs import glob_matches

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
        if plan.request.operation.carries_files and not _carries_no_more(asked, shown):
            return False
        if self.target is None:
            return likeness(plan) == self.likeness
        return all(glob_matches(self.target, each) for each in plan.request.operation.targets_of(asked))

    def present(self, uses: int) -> JsonObject:
        shown = self.to_json()
        del shown["effect"], shown["likeness"]
        return shown | {"capability": self.effect.capability, "like": self.effect.target, "uses": uses}


def likeness(plan: Plan) -> str:
    operation = plan.request.operation
    fixed = {name: value for name, value in operation.to_json().items() if name not in operation.free_fields}
    # With where its paths really lead, since a link can change.
    return digest({"operation": fixed, "targets": operation.targets_of(plan.effect)})


def _carries_no_more(asked: Effect, shown: Effect) -> bool:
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
