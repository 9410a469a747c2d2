"""Whether the predicate of a condition, a loop or a delegation holds. One that cannot tell is never a no."""

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.evidence import Custom, EvidenceItem, FilePredicate, HttpResourceMatches, Predicate
from melra.contract.request import Request
from melra.contract.states import Status
from melra.effects.http.confirming import filled_url
from melra.kernel import custom
from melra.kernel.evidence import judge_result
from melra.workflows.checking import check_of
from melra.workflows.steps import Place, Steps, Stop
from melra.workflows.turn import Turn

# A predicate that makes a request is a step too, apart from the node's own.
CHECKS_BRANCH = -1


async def judge(
    turn: Turn, steps: Steps, node_id: str, number: int, predicate: Predicate, output: JsonObject | None
) -> EvidenceItem:
    """`number` tells a node's tests apart, and only rises. `output` is None if it was lost."""
    if isinstance(predicate, FilePredicate):
        item = await _look(turn, node_id, predicate)
    elif isinstance(predicate, HttpResourceMatches):
        item = await _ask_host(turn, steps, Place(node_id, CHECKS_BRANCH, number), predicate, output or {})
    elif output is None:
        raise _undecided(node_id, "the task that it tests was settled after the fact, and has no output")
    elif isinstance(predicate, Custom):
        custom.require_installed(predicate)
        item = await custom.ask(predicate, output)
    else:
        item = judge_result(predicate, output)
    if item.inconclusive:
        raise _undecided(node_id, item.summary)
    return item


async def _look(turn: Turn, node_id: str, predicate: FilePredicate) -> EvidenceItem:
    verifier = turn.kernel.surroundings.verifier
    # As evidence, a path that may not be looked at does not hold. Here that would choose a list.
    try:
        verifier.probe_for(predicate)
    except MelraError as refusal:
        raise _undecided(node_id, f"its path is refused ({refusal.code})") from None
    [item], _ = await verifier.check([predicate])
    return item


async def _ask_host(
    turn: Turn, steps: Steps, place: Place, predicate: HttpResourceMatches, output: JsonObject
) -> EvidenceItem:
    async def build() -> Request:
        try:
            return check_of(
                predicate.model_copy(update={"url": filled_url(predicate, output)}), place.node_id
            )
        except MelraError as error:
            raise Stop("failed", error) from None

    store = turn.kernel.store
    earlier = await store.read(lambda records: records.workflows.steps(turn.run_id, place.node_id))
    last = next((step for step in reversed(earlier) if step[:3] == place), None)
    try:
        task = await steps.take(place, last, build)
    except Stop as stop:
        if not (stop.task and stop.task.status == Status.PARTIAL):
            raise
        task = stop.task
    certificate = await store.read(lambda records: records.tasks.certificate(task.id))
    return EvidenceItem.model_validate((certificate or {})["evidence"][0])


def _undecided(node_id: str, why: str) -> Stop:
    cause = f"The predicate of {node_id} could not be tested: {why}."
    return Stop("failed", MelraError(f"workflow_predicate_inconclusive:{node_id}", cause, "Plan a new run."))
