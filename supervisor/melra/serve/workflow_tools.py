"""The five tools that plan, advance and control workflows."""

from functools import cached_property
from typing import Annotated

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.schema import flat_schema
from melra.contract.validation import validate
from melra.contract.wire import Uuid, Wire
from melra.contract.workflow import Definition, parse_definition
from melra.contract.workflow_run import ApprovalAnswer, Control, Input
from melra.serve.tool import DEFAULT_WAIT_MS, INVALID_ARGUMENTS, Session, Tool, WaitMs
from melra.workflows.service import Workflows

_MAX_ANSWERS = 50


class _Plan(Wire):
    definition: Definition


class _UnreadPlan(Wire):
    definition: JsonObject


class _OfRun(Wire):
    workflow_id: Uuid


class _Advance(_OfRun):
    approvals: Annotated[list[ApprovalAnswer], Field(max_length=_MAX_ANSWERS)] = []
    inputs: Annotated[list[Input], Field(max_length=_MAX_ANSWERS)] = []
    until_blocked: bool = False
    wait_ms: WaitMs = DEFAULT_WAIT_MS


class _Control(_OfRun):
    action: Control


class _PlanTool(Tool):
    @cached_property
    def schema(self) -> JsonObject:
        """`melra_plan` spells a predicate out, and a model would pay for three more copies in every turn."""
        schema = flat_schema(self.arguments)
        node = schema["properties"]["definition"]["properties"]["nodes"]["items"]["properties"]
        predicate = {"type": "object", "description": "As an item of requiredEvidence in melra_plan."}
        node["predicate"] = node["until"] = node["requiredEvidence"]["items"] = predicate
        return schema


def _parse_plan(arguments: object) -> Definition:
    return parse_definition(validate(_UnreadPlan, arguments, code=INVALID_ARGUMENTS).definition)


def _workflows(session: Session) -> Workflows:
    return Workflows(session.kernel, session.caller)


async def _plan(session: Session, definition: Definition) -> JsonObject:
    return (await _workflows(session).plan(definition)).present(with_phrase=True)


async def _advance(session: Session, asked: _Advance) -> JsonObject:
    advanced = await _workflows(session).advance(
        asked.workflow_id,
        asked.approvals,
        asked.inputs,
        until_blocked=asked.until_blocked,
        wait_seconds=asked.wait_ms / 1000,
    )
    return advanced.present()


async def _status(session: Session, asked: _OfRun) -> JsonObject:
    return (await _workflows(session).status(asked.workflow_id)).present(with_phrase=True)


async def _cancel(session: Session, asked: _OfRun) -> JsonObject:
    return (await _workflows(session).cancel(asked.workflow_id)).present(with_phrase=True)


async def _control(session: Session, asked: _Control) -> JsonObject:
    return (await _workflows(session).control(asked.workflow_id, asked.action)).present(with_phrase=True)


WORKFLOW_TOOLS = (
    _PlanTool(
        "melra_workflow_plan",
        "Plan a run of a graph of steps that survives restarts; nothing runs. Each request is as for "
        "`melra_plan`, and {{output:NODE:path}} in its strings is an earlier node's output. By node type: "
        "operation takes `request`; approval `forNodeId`; condition `sourceNodeId`, `predicate`, `whenTrue`, "
        "`whenFalse`; parallel `branches`; bounded_loop `body`, `maxIterations`, `until`; compensation "
        "`forNodeId`, `request`; human_input `prompt`, `choices`; delegation `assignee`, `goal`, "
        "`requiredEvidence`; checkpoint nothing.",
        _Plan,
        _plan,
        "adds",
        _parse_plan,
    ),
    Tool(
        "melra_workflow_advance",
        "Run the nodes that are ready; with `untilBlocked`, go on until a person is needed. Call it again "
        "while the run is running; only verified_complete means done. Pass `approvals` and `inputs` only as "
        "the user gave them. In enforced mode pass neither: the operator answers, with `melra approve` and "
        "`melra workflow answer`. `melra_task_status` gives a step's output.",
        _Advance,
        _advance,
        "destroys",
        open_world=True,
    ),
    Tool("melra_workflow_status", "Get a workflow's run.", _OfRun, _status, "reads"),
    Tool(
        "melra_workflow_cancel",
        "End a run for good. What it has done is not undone.",
        _OfRun,
        _cancel,
        "destroys",
    ),
    Tool("melra_workflow_control", "Pause, suspend or resume a run.", _Control, _control, "adds"),
)
