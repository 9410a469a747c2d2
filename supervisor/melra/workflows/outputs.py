"""What earlier nodes gave. The kernel keeps the output of a run's task, sealed, with its outcome."""

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.contract.workflow import InputNode, Template
from melra.effects.http.json_content import with_json
from melra.store.store import Records
from melra.workflows.checking import request_of
from melra.workflows.references import filled, references_in
from melra.workflows.steps import Stop
from melra.workflows.turn import Turn


def output_of_task(records: Records, task_id: str) -> JsonObject | None:
    # A task that was parked and then settled has no result: what it had given by then may be a part.
    return records.tasks.progress(task_id).get("output") if records.tasks.get(task_id).result else None


def last_task_of(records: Records, run_id: str, node_id: str) -> str | None:
    """A condition's steps are in one of two branches, and an operation's or a loop's in the first."""
    step = records.workflows.last_step(run_id, node_id, 0) or records.workflows.last_step(run_id, node_id, 1)
    return step.task_id if step else None


async def request_from(turn: Turn, template: Template, node_id: str) -> Request:
    """The request that policy and the approver will see. It is the same whenever it is made."""
    graph = turn.progress.graph

    def output_of(records: Records, name: str) -> JsonObject:
        if isinstance(graph.nodes[name], InputNode):
            # A compensation can follow a question that was never answered.
            value = records.workflows.input(turn.run_id, name)
            return {} if value is None else {"value": value}
        task_id = last_task_of(records, turn.run_id, name)
        return {"taskId": task_id} | with_json(output_of_task(records, task_id) or {}) if task_id else {}

    outputs = {}
    if names := {reference.node for reference in references_in(template, node_id)}:
        outputs = await turn.kernel.store.read(
            lambda records: {name: output_of(records, name) for name in names}
        )
    try:
        request = request_of(filled(template, node_id, outputs), node_id)
    except MelraError as error:
        raise Stop("failed", error) from None
    if graph.definition.budget and "budget" not in template:
        return request.model_copy(update={"budget": graph.definition.budget})
    return request
