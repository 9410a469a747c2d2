"""A run of a workflow, and the events that it is the sum of."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.task import Advice, Challenge, Mode, Task
from melra.contract.wire import Record, Uuid, Wire
from melra.contract.workflow import NodeId

RunStatus = Literal[
    "draft",
    "planned",
    "running",
    "awaiting_approval",
    "awaiting_input",
    "paused",
    "suspended",
    "recovery_required",
    "verified_complete",
    "failed",
    "cancelled",
]
NodeStatus = Literal[
    "pending",
    "running",
    "awaiting_approval",
    "awaiting_input",
    "recovery_required",
    "verified_complete",
    "skipped",
    "compensated",
    "failed",
    "cancelled",
]
Control = Literal["pause", "resume", "suspend"]

FINISHED = ("verified_complete", "failed", "cancelled")
HALTED = ("paused", "suspended")
MAX_INPUT_CHARS = 10_000


def halted(status: str) -> MelraError:
    return MelraError(f"workflow_halted:{status}", f"The workflow run is {status}.", "Resume it first.")


class ApprovalAnswer(Wire):
    approval_id: Uuid
    phrase: Annotated[str, Field(min_length=1, max_length=256)]


class Input(Wire):
    node_id: NodeId
    value: Annotated[str, Field(min_length=1, max_length=MAX_INPUT_CHARS)]


class NodeState(Record):
    status: NodeStatus = "pending"
    task_ids: list[str] = []
    approval: Challenge | None = None
    # All of the open challenges, when parallel branches have more than one.
    approvals: list[Challenge] | None = None
    iterations: int | None = None
    prompt: str | None = None
    choices: list[str] | None = None
    input: str | None = None
    error: str | None = None
    advice: Advice | None = None

    @property
    def challenges(self) -> list[Challenge]:
        return self.approvals or ([self.approval] if self.approval else [])


class WorkflowRun(Record):
    schema_version: Literal["1.0.0"] = "1.0.0"
    id: str
    workspace: str
    # In a fleet, where that path is.
    site: str | None = None
    owner: str
    mode: Mode
    definition_id: str
    definition_version: int
    status: RunStatus
    # The number of its events.
    state_version: int
    nodes: dict[str, NodeState]
    trace_id: str
    error: str | None = None
    created_at: str
    updated_at: str

    def present(self, *, with_phrase: bool) -> JsonObject:
        shown = self.to_json()
        for name, node in self.nodes.items() if with_phrase and self.mode == "developer" else ():
            if node.approval:
                asked = [each.to_json() | {"phrase": each.phrase} for each in node.challenges]
                shown["nodes"][name] |= {"approval": asked[0]} | ({"approvals": asked} if asked[1:] else {})
        return shown


class WorkflowEvent(Record):
    """It never holds a phrase, a request or an output."""

    schema_version: Literal["1.0.0"] = "1.0.0"
    id: str
    aggregate_id: str
    sequence: int
    trace_id: str
    type: str
    data: JsonObject
    occurred_at: str


class Advanced(NamedTuple):
    run: WorkflowRun
    # Those that this call planned, ran or looked at, as they now are.
    tasks: list[Task]
    events: list[WorkflowEvent]

    def present(self) -> JsonObject:
        return {
            "run": self.run.present(with_phrase=True),
            "tasks": [task.present(with_phrase=True) for task in self.tasks],
            "events": [event.to_json() for event in self.events],
        }
