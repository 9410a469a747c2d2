"""A run's state as a function of its events, and its status as a function of its nodes'.

An event costs what it changes, and never a pass over the run.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from melra.contract.workflow_run import NodeState, NodeStatus, RunStatus, WorkflowEvent, WorkflowRun
from melra.workflows.graph import Graph

SATISFIED: tuple[NodeStatus, ...] = ("verified_complete", "skipped", "compensated")
UNDER_WAY: tuple[NodeStatus, ...] = ("running", "awaiting_approval", "awaiting_input")
NODE_CHANGED = "workflow.node_changed"
UNRECONCILED = "workflow_contains_unreconciled_mutation"


def after(run: WorkflowRun, event: WorkflowEvent) -> WorkflowRun:
    """All that an event does to a run, its nodes aside."""
    changes = {"state_version": event.sequence, "updated_at": event.occurred_at}
    if "to" in event.data:
        changes |= {"status": event.data["to"], "error": event.data.get("error")}
    return run.model_copy(update=changes)


def rebuilt(events: Sequence[WorkflowEvent]) -> WorkflowRun:
    """The run as it was after the last of these, which start with its first."""
    run = WorkflowRun.model_validate(events[0].data["run"])
    nodes = dict(run.nodes)
    for event in events:
        run = after(run, event)
        if event.type == NODE_CHANGED:
            nodes[event.data["nodeId"]] = NodeState.model_validate(event.data["state"])
    return run.model_copy(update={"nodes": nodes})


class Progress:
    def __init__(self, graph: Graph, head: WorkflowRun, nodes: Iterable[tuple[str, NodeState, int]]) -> None:
        self.graph = graph
        # The run without its nodes.
        self.head = head
        self.nodes = dict.fromkeys(graph.nodes, NodeState())
        # The pending nodes that wait for nothing. A compensation is never one.
        self.ready = {name for name, needs in graph.needs.items() if not needs}
        self._unmet = {name: len(needs) for name, needs in graph.needs.items()}
        self._changed_at = dict.fromkeys(graph.nodes, 0)
        self._having: defaultdict[NodeStatus, set[str]] = defaultdict(set)
        self._having["pending"].update(graph.nodes)
        self._unsettled_compensations = set(graph.compensations)
        for name, state, sequence in nodes:
            self._set(name, state, sequence)

    @property
    def run(self) -> WorkflowRun:
        return self.head.model_copy(update={"nodes": dict(self.nodes)})

    def apply(self, event: WorkflowEvent) -> None:
        self.head = after(self.head, event)
        if event.type == NODE_CHANGED:
            self._set(event.data["nodeId"], NodeState.model_validate(event.data["state"]), event.sequence)

    def _set(self, name: str, state: NodeState, sequence: int) -> None:
        old, new = self.nodes[name].status, state.status
        self.nodes[name], self._changed_at[name] = state, sequence
        self._having[old].discard(name)
        self._having[new].add(name)
        if new != "pending":
            self.ready.discard(name)
        if new in (*SATISFIED, "failed", "cancelled"):
            self._unsettled_compensations.discard(name)
        if new in SATISFIED and old not in SATISFIED:
            for each in self.graph.dependents.get(name, ()):
                self._unmet[each] -= 1
                is_next = not self._unmet[each] and self.nodes[each].status == "pending"
                if is_next and each not in self.graph.compensations:
                    self.ready.add(each)

    def having(self, *statuses: NodeStatus) -> set[str]:
        return set[str]().union(*(self._having[status] for status in statuses))

    @property
    def waiting(self) -> set[str]:
        return self.having(*UNDER_WAY, "recovery_required")

    @property
    def has_failed(self) -> bool:
        return bool(self._having["failed"])

    @property
    def failed_compensation(self) -> str | None:
        return min(self._having["failed"] & self.graph.compensations, default=None)

    @property
    def needless_compensations(self) -> list[str]:
        """All of them, once every other node has succeeded."""
        settled = sum(len(self._having[status]) for status in SATISFIED)
        is_done = settled + len(self._unsettled_compensations) == len(self.nodes)
        return sorted(self._unsettled_compensations) if is_done else []

    def compensations(self) -> tuple[list[str], list[str]]:
        """Of those not yet settled: the ones to run, for the last target to finish first, and the rest."""
        done = self.having("verified_complete") & self.graph.undoers.keys()
        targets = sorted(done, key=self._changed_at.__getitem__, reverse=True)
        owed = [name for target in targets for name in reversed(self.graph.undoers[target])]
        unsettled = self._unsettled_compensations
        return [name for name in owed if name in unsettled], sorted(unsettled - set(owed))

    def status(self) -> tuple[RunStatus, str | None]:
        """With the run's error. A run has not failed until it has undone what it can."""
        having = self._having
        if self.has_failed:
            if stuck := self.failed_compensation:
                return "recovery_required", f"workflow_compensation_incomplete:{stuck}"
            if not (self._unsettled_compensations or any(having[status] for status in UNDER_WAY)):
                return "failed", self.nodes[min(having["failed"], key=self._changed_at.__getitem__)].error
        if having["recovery_required"]:
            return "recovery_required", UNRECONCILED
        if having["awaiting_approval"]:
            return "awaiting_approval", None
        if having["awaiting_input"]:
            return "awaiting_input", None
        return ("running" if having["pending"] or having["running"] else "verified_complete"), None
