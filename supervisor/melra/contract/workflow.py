"""A workflow's definition: a graph of nodes of nine kinds."""

from typing import Annotated, Literal

from pydantic import Field

from melra.contract.canonical import JsonObject, canonical
from melra.contract.errors import MelraError
from melra.contract.evidence import Integer, Predicate
from melra.contract.request import Budget
from melra.contract.validation import validate
from melra.contract.wire import Wire

MAX_NODES = 500
MAX_DEFINITION_BYTES = 4_000_000
# If every loop ran to its cap.
MAX_STEPS = 10_000
NODE_ID = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
NODE_KINDS = (
    *("operation", "approval", "condition", "parallel", "bounded_loop"),
    *("checkpoint", "compensation", "human_input", "delegation"),
)

NodeId = Annotated[str, Field(pattern=f"^{NODE_ID}$")]
# A request as it was written. It becomes a `Request` once its references have been filled in.
Template = JsonObject
_Steps = Annotated[list[Template], Field(min_length=1, max_length=50)]
_Short = Annotated[str, Field(min_length=1, max_length=200)]
_Long = Annotated[str, Field(min_length=1, max_length=2000)]


class _Node(Wire):
    id: NodeId
    depends_on: Annotated[list[NodeId], Field(max_length=100)] = []

    @property
    def templates(self) -> list[Template]:
        return []


class OperationNode(_Node):
    type: Literal["operation"]
    request: Template

    @property
    def templates(self) -> list[Template]:
        return [self.request]


class ApprovalNode(_Node):
    type: Literal["approval"]
    for_node_id: NodeId


class ConditionNode(_Node):
    type: Literal["condition"]
    source_node_id: NodeId
    predicate: Predicate
    when_true: Annotated[list[Template], Field(max_length=50)] = []
    when_false: Annotated[list[Template], Field(max_length=50)] = []

    @property
    def templates(self) -> list[Template]:
        return [*self.when_true, *self.when_false]


class ParallelNode(_Node):
    type: Literal["parallel"]
    branches: Annotated[list[_Steps], Field(min_length=2, max_length=20)]

    @property
    def templates(self) -> list[Template]:
        return [template for branch in self.branches for template in branch]


class LoopNode(_Node):
    type: Literal["bounded_loop"]
    body: _Steps
    max_iterations: Annotated[int, Field(ge=1, le=100)]
    until: Predicate | None = None

    @property
    def templates(self) -> list[Template]:
        return self.body


class CheckpointNode(_Node):
    type: Literal["checkpoint"]


class CompensationNode(_Node):
    type: Literal["compensation"]
    for_node_id: NodeId
    request: Template

    @property
    def templates(self) -> list[Template]:
        return [self.request]


class HumanInputNode(_Node):
    type: Literal["human_input"]
    prompt: _Long
    choices: Annotated[list[_Short], Field(max_length=20)] = []
    max_length: Annotated[int, Field(ge=1, le=10_000)] = 1000


class DelegationNode(_Node):
    type: Literal["delegation"]
    assignee: _Short
    goal: _Long
    required_evidence: Annotated[list[Predicate], Field(max_length=20)] = []

    @property
    def prompt(self) -> str:
        return f"{self.assignee}: {self.goal}"


InputNode = HumanInputNode | DelegationNode
Node = (
    OperationNode
    | ApprovalNode
    | ConditionNode
    | ParallelNode
    | LoopNode
    | CheckpointNode
    | CompensationNode
    | InputNode
)


class Definition(Wire):
    schema_version: Literal["1.0.0"]
    id: NodeId
    version: Annotated[Integer, Field(ge=1)]
    name: _Short
    description: Annotated[str, Field(max_length=2000)] | None = None
    nodes: Annotated[
        list[Annotated[Node, Field(discriminator="type")]], Field(min_length=1, max_length=MAX_NODES)
    ]
    # For each request that has none of its own.
    budget: Budget | None = None


def parse_definition(data: object) -> Definition:
    """Checks its shape and its size. Planning checks its graph, its requests and the policy."""
    nodes = data.get("nodes") if isinstance(data, dict) else None
    listed = nodes if isinstance(nodes, list) else []
    if len(listed) > MAX_NODES:
        raise _too_large(_name(listed, MAX_NODES), f"{MAX_NODES} nodes")
    try:
        definition = validate(Definition, data, code="request_invalid")
    except MelraError as error:
        faulty = [index for index in range(len(listed)) if f"`nodes[{index}]" in error.cause]
        names = "".join(f" `nodes[{index}]` is node {_name(listed, index)}." for index in faulty)
        raise MelraError(error.code, error.cause + names, error.fix) from None
    _require_small(definition)
    return definition


def _require_small(definition: Definition) -> None:
    size_bytes = steps = 0
    for node in definition.nodes:
        try:
            size_bytes += len(canonical(node.templates))
        except (ValueError, RecursionError):
            cause = f"A request of node {node.id} holds a value that JSON cannot, or is nested too deeply."
            raise MelraError("request_invalid", cause, "Write it as text.") from None
        steps += len(node.templates) * (node.max_iterations if isinstance(node, LoopNode) else 1)
        if size_bytes > MAX_DEFINITION_BYTES:
            raise _too_large(node.id, f"{MAX_DEFINITION_BYTES:,} bytes of requests")
        if steps > MAX_STEPS:
            raise _too_large(node.id, f"{MAX_STEPS:,} steps, with every loop run to its cap")


def _name(nodes: list[object], index: int) -> str:
    node = nodes[index]
    name = node.get("id") if isinstance(node, dict) else None
    return name[:128] if isinstance(name, str) and name and name.isprintable() else f"#{index + 1}"


def _too_large(node: str, limit: str) -> MelraError:
    return MelraError(
        f"workflow_too_large:{node}",
        f"At node {node} the definition passes its limit of {limit}.",
        "Split it into several workflows.",
    )
