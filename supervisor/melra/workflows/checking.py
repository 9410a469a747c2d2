"""Refuse at plan time whatever can be known then: bad requests, bad references, what policy denies."""

import re
from collections.abc import Iterator

import trio

from melra.contract.canonical import digest
from melra.contract.errors import MelraError
from melra.contract.evidence import Custom, FilePredicate, HttpResourceMatches, Predicate
from melra.contract.request import Request, parse_request
from melra.contract.workflow import (
    ConditionNode,
    DelegationNode,
    InputNode,
    LoopNode,
    Node,
    OperationNode,
    Template,
)
from melra.kernel import custom
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.workflows.graph import Graph
from melra.workflows.references import Reference, references_in, with_stand_ins

# Obstacles that no earlier step could remove. A missing file, folder, program or job is not among them.
_LASTING = re.compile(
    r"\w*(outside_workspace|hidden|reserved|contains_null|field_unused|requires_(?!regular))"
    r"|destination_|trait_denied|credential_|docker_socket|lane_path_outside_scopes|lane_read_only"
)
# Fields on whose text no decision of the policy depends.
_INERT = ("goal", "content", "old", "new", "input", "pattern", "text", "value", "sha256", "expectedSha256")


def check_of(predicate: HttpResourceMatches, node_id: str) -> Request:
    """A task that does nothing but weigh a predicate, so that policy decides on whatever that reaches."""
    nothing = {"kind": "system", "action": "info"}
    asked = {
        "goal": f"Test for node {node_id}",
        "operation": nothing,
        "requiredEvidence": [predicate.to_json()],
    }
    return parse_request(asked)


def request_of(template: Template, node_id: str) -> Request:
    try:
        return parse_request(template)
    except MelraError as error:
        raise MelraError(error.code, f"In a request of node {node_id}: {error.cause}", error.fix) from None


async def require_plannable(kernel: Kernel, caller: Caller, graph: Graph) -> None:
    steps = [*_requests(graph), *_checks(kernel, graph)]
    serves = any(getattr(request.operation, "ports", None) for _, request, _ in steps)
    seen = set()
    for node, request, references in steps:
        asks, unknown = node.id in graph.gates, {each.field for each in references} - set(_INERT)
        if (key := (digest(request.to_json()), asks, frozenset(unknown))) in seen:
            continue
        seen.add(key)
        # A large definition must not keep other callers waiting.
        await trio.lowlevel.checkpoint()
        try:
            verdict, obstacle = await kernel.foresee(request, caller, asks=asks)
        except MelraError as error:
            raise _at(node, error) from None
        reason = verdict.decision.reason
        if verdict.advice and _is_certain(reason, obstacle, unknown, serves=serves):
            cause = f"Policy refuses a request of node {node.id} ({reason}). {verdict.advice.cause}"
            raise MelraError(f"workflow_policy_blocked:{node.id}", cause, verdict.advice.fix)


def _is_certain(reason: str, obstacle: MelraError | None, unknown: set[str], *, serves: bool) -> bool:
    """Whether a refusal now means one when the step is reached. Every step is decided on again then."""
    if unknown:
        named = reason == "command_not_allowlisted" and "command" not in unknown
        return named or reason == "freeform_constraints_not_enforceable"
    # A job's port can be reached once the job has started.
    if serves and reason.startswith("destination_"):
        return False
    return not (obstacle and obstacle.code == reason) or bool(_LASTING.match(reason))


def _requests(graph: Graph) -> Iterator[tuple[Node, Request, list[Reference]]]:
    bits = {name: 1 << index for index, name in enumerate(graph.order)}
    before: dict[str, int] = {}
    for name in graph.order:
        before[name] = 0
        for needed in graph.needs[name]:
            before[name] |= before[needed] | bits[needed]
    for node in graph.nodes.values():
        for template in node.templates:
            references = references_in(template, node.id)
            for each in references:
                _require_referable(graph, node, each, precedes=bool(before[node.id] & bits.get(each.node, 0)))
            request = request_of(with_stand_ins(template, node.id), node.id)
            if request.idempotency_key:
                raise MelraError(
                    f"workflow_idempotency_key_refused:{node.id}",
                    f"A request of node {node.id} has an `idempotencyKey`, and each step gets its own.",
                    "Take it out. An HTTP operation's own `idempotencyKey` is sent as it is.",
                )
            yield node, request, references


def _require_referable(graph: Graph, node: Node, reference: Reference, *, precedes: bool) -> None:
    source = graph.nodes.get(reference.node)
    if source is None:
        fault, fix = "there is no such node", "Correct the name. For plain text, write {{output::"
    elif not isinstance(source, OperationNode | ConditionNode | LoopNode | InputNode):
        fault, fix = f"a node of type {source.type} has none", "Refer to an operation."
    elif not precedes:
        fault, fix = "does not wait for it", f"Add {source.id} to the `dependsOn` of {node.id}."
    elif isinstance(source, InputNode) and reference.path != "value":
        fault, fix = f"it has no `{reference.path}`", "An answer's path is `value`."
    else:
        return
    cause = f"Node {node.id} refers to the output of {reference.node}, but {fault}."
    raise MelraError(f"workflow_reference_invalid:{node.id}", cause, fix)


def _checks(kernel: Kernel, graph: Graph) -> Iterator[tuple[Node, Request, list[Reference]]]:
    for node in graph.nodes.values():
        for predicate in _predicates(node):
            try:
                if isinstance(predicate, FilePredicate):
                    kernel.surroundings.verifier.probe_for(predicate)
                elif isinstance(predicate, Custom):
                    custom.require_installed(predicate)
                elif isinstance(predicate, HttpResourceMatches):
                    yield node, check_of(predicate, node.id), []
            except MelraError as error:
                raise _at(node, error) from None


def _predicates(node: Node) -> list[Predicate]:
    match node:
        case ConditionNode():
            return [node.predicate]
        case LoopNode(until=until) if until:
            return [until]
        case DelegationNode():
            return node.required_evidence
    return []


def _at(node: Node, error: MelraError) -> MelraError:
    return MelraError(error.code, f"At node {node.id}: {error.cause}", error.fix)
