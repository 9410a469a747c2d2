"""Which node waits for which. Building a graph checks it; nothing here recurses."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from melra.contract.errors import MelraError
from melra.contract.workflow import (
    ApprovalNode,
    CompensationNode,
    ConditionNode,
    Definition,
    Node,
    OperationNode,
)

_CYCLE_NODES_NAMED = 10


class Graph:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.nodes = _by_id(definition.nodes)
        # For each operation that has one, its approval node.
        self.gates: dict[str, str] = {}
        # For each operation that has any, its compensation nodes, in the definition's order.
        self.undoers: dict[str, list[str]] = {}
        needs = {node.id: self._named_by(node) for node in definition.nodes}
        if cycle := _cycle_in(needs):
            cause = f"These nodes wait for each other: {_spelt(cycle)}."
            raise MelraError("workflow_dependency_cycle", cause, "Take one of those dependencies out.")
        # Approving runs the task, so the question must wait for all that the task waits for.
        for target, gate in self.gates.items():
            needs[gate] |= needs[target] - {gate}
        if cycle := _cycle_in(needs):
            gate = next(name for name in cycle if name in self.gates.values())
            raise MelraError(
                f"workflow_approval_must_precede_target:{gate}",
                f"Approving {gate} runs its target, which must first wait for a node that waits for {gate}.",
                "Let only the target, and what follows it, depend on the approval.",
            )
        self.order = list(TopologicalSorter(needs).static_order())
        self.compensations = {name for names in self.undoers.values() for name in names}
        self.needs: dict[str, set[str]] = {}
        self.dependents: defaultdict[str, list[str]] = defaultdict(list)
        for name in self.order:
            # A compensation is not settled until the end, so to follow it is to follow what it follows.
            through = (self.needs[each] for each in needs[name] & self.compensations)
            self.needs[name] = (needs[name] - self.compensations).union(*through)
            for needed in self.needs[name]:
                self.dependents[needed].append(name)

    def _named_by(self, node: Node) -> set[str]:
        for needed in node.depends_on:
            if needed == node.id:
                cause = f"Node {node.id} depends on itself."
                raise MelraError(f"workflow_node_self_dependency:{node.id}", cause, "Take that out.")
            if needed not in self.nodes:
                raise MelraError(
                    f"workflow_dependency_missing:{node.id}:{needed}",
                    f"Node {node.id} depends on {needed}, and there is no such node.",
                    "Correct the name, or add the node.",
                )
        needs = set(node.depends_on)
        match node:
            case ApprovalNode():
                self._add_gate(node)
            case ConditionNode(source_node_id=source):
                needs.add(self._operation(node, source, "condition_source").id)
            case CompensationNode(for_node_id=target):
                needs.add(self._operation(node, target, "compensation_target").id)
                self.undoers.setdefault(target, []).append(node.id)
        return needs

    def _add_gate(self, node: ApprovalNode) -> None:
        target = self.nodes.get(node.for_node_id)
        if not isinstance(target, OperationNode):
            raise MelraError(
                f"workflow_approval_target_missing:{node.id}",
                f"Node {node.id} is for {node.for_node_id}, and no operation has that id.",
                "Name an operation node in `forNodeId`.",
            )
        if node.id not in target.depends_on:
            raise MelraError(
                f"workflow_approval_must_precede_target:{node.id}",
                f"Node {node.id} approves {target.id}, which does not wait for it.",
                f"Add {node.id} to the `dependsOn` of {target.id}.",
            )
        if (first := self.gates.setdefault(target.id, node.id)) != node.id:
            raise MelraError(
                f"workflow_approval_duplicate:{node.id}",
                f"Nodes {first} and {node.id} both approve {target.id}, whose task has one challenge.",
                "Keep one. A `human_input` node can ask a second question.",
            )

    def _operation(self, node: Node, name: str, role: str) -> OperationNode:
        found = self.nodes.get(name)
        if not isinstance(found, OperationNode):
            raise MelraError(
                f"workflow_{role}_{'not_operation' if found else 'missing'}:{node.id}",
                f"Node {node.id} names {name}, which is {'not an operation' if found else 'no node'}.",
                "Name a node of type `operation`.",
            )
        return found


def _by_id(nodes: Iterable[Node]) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for node in nodes:
        if node.id in found:
            raise MelraError("workflow_node_id_duplicate", f"Two nodes are named {node.id}.", "Rename one.")
        found[node.id] = node
    return found


def _cycle_in(needs: Mapping[str, set[str]]) -> list[str]:
    try:
        TopologicalSorter({name: sorted(needed) for name, needed in needs.items()}).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def _spelt(cycle: list[str]) -> str:
    more = len(cycle) - 1 - _CYCLE_NODES_NAMED
    return " → ".join(cycle[:_CYCLE_NODES_NAMED]) + f" and {more} more" if more > 0 else " → ".join(cycle)
