"""Whose work a reader of the console is shown."""

from dataclasses import dataclass

from melra.contract.task import Task
from melra.contract.workflow_run import WorkflowRun
from melra.store.sharing import place
from melra.store.task_terms import label


@dataclass(frozen=True)
class Viewer:
    # In a fleet, the same path at another site is another workspace.
    site: str | None
    workspace: str
    # None for the operator, who sees every owner's work.
    owner: str | None

    @property
    def is_operator(self) -> bool:
        return self.owner is None

    @property
    def terms(self) -> list[list[str]]:
        """Those of the tasks that it sees, for the index."""
        whose = [] if self.owner is None else [[label("owner", self.owner)]]
        return [[label("workspace", place(self.site, self.workspace))], *whose]

    def sees(self, work: Task | WorkflowRun) -> bool:
        return (work.site, work.workspace) == (self.site, self.workspace) and self.owner in (None, work.owner)
