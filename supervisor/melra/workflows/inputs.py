"""Answers to `human_input` and `delegation` nodes. A node keeps the first that it is given."""

from melra.contract.errors import MelraError
from melra.contract.workflow import HumanInputNode, InputNode
from melra.contract.workflow_run import MAX_INPUT_CHARS, NodeState, NodeStatus
from melra.receipts.redaction import redact_text
from melra.workflows.ledger import Entry


def in_band_refused(run_id: str) -> MelraError:
    return MelraError(
        "workflow_input_in_band_refused",
        "In enforced mode only the operator answers, and never through the agent. Nothing ran.",
        f"Tell the user to run `melra workflow answer {run_id[:8]} NODE VALUE`. Then advance with no inputs.",
    )


def require_acceptable(entry: Entry, name: str, value: str) -> InputNode:
    """The same answer may be sent again, as after a call that was cut off."""
    node = entry.progress.graph.nodes.get(name)
    if not isinstance(node, InputNode):
        cause = f"The run has no `human_input` or `delegation` node named {name[:128]!r}."
        raise MelraError(f"workflow_input_not_awaited:{name[:128]}", cause, "Check the node's id.")
    limit = node.max_length if isinstance(node, HumanInputNode) else MAX_INPUT_CHARS
    if not value or any("\ud800" <= character <= "\udfff" for character in value):
        cause = f"The answer to {name} is empty, or is not Unicode text."
        raise MelraError(f"workflow_input_invalid:{name}", cause, "Give it again.")
    if len(value) > limit:
        cause = f"The answer to {name} has {len(value)} characters, and the node takes {limit}."
        raise MelraError(f"workflow_input_too_long:{name}", cause, "Shorten it.")
    if isinstance(node, HumanInputNode) and node.choices and value not in node.choices:
        raise MelraError(
            f"workflow_input_not_a_choice:{name}",
            f"The answer to {name} is none of its choices.",
            f"Give one of these, exactly: {redact_text(', '.join(map(repr, node.choices)))}.",
        )
    if entry.records.workflows.input(entry.progress.head.id, name) not in (None, value):
        cause = f"Node {name} has had another answer, which stands."
        raise MelraError(
            f"workflow_input_already_given:{name}", cause, "Advance without it, or cancel the run."
        )
    return node


def asking(node: InputNode, status: NodeStatus, value: str | None) -> NodeState:
    choices = node.choices if isinstance(node, HumanInputNode) else []
    return NodeState(
        status=status,
        prompt=redact_text(node.prompt),
        choices=list(map(redact_text, choices)) or None,
        input=value and redact_text(value),
    )
