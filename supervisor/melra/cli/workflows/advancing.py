"""`melra workflow plan` and `melra workflow advance`, which need a kernel."""

import signal
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from melra.cli import opening, shell
from melra.cli.running import JOB_HAS_ENDED
from melra.cli.signals import ending_signals
from melra.cli.workflows.definitions import read_definition
from melra.cli.workflows.showing import report
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.validation import validate
from melra.contract.workflow import Definition
from melra.contract.workflow_run import ApprovalAnswer, Input
from melra.kernel.caller import Caller
from melra.kernel.startup import open_kernel
from melra.workflows.operator import WorkflowOperator
from melra.workflows.runs import Runs
from melra.workflows.service import Workflows


def plan(*, definition: Path | None = None) -> int:
    """Check a definition and start a run of it. Nothing runs yet.

    Parameters
    ----------
    definition
        A JSON or YAML file. Without it, the definition is read from stdin.
    """
    return trio.run(_plan, read_definition(definition))


async def _plan(definition: Definition) -> int:
    async with open_kernel(opening.settings()) as kernel:
        workflows = Workflows(kernel, Caller.local())
        return await report(workflows, await workflows.plan(definition))


def advance(
    run: str,
    /,
    *,
    until_blocked: bool = False,
    approvals: Annotated[list[str] | None, Parameter(name="--approval")] = None,
    inputs: Annotated[list[str] | None, Parameter(name="--input")] = None,
) -> int:
    """Run the nodes that are ready. Exits 3 if it needs approval, 4 if input, 2 if it cannot go on.

    Parameters
    ----------
    run
        Its id, or the start of it.
    until_blocked
        Go on until the run ends or needs a person.
    approvals
        `APPROVAL_ID:PHRASE`, in developer mode. `melra approve` does the same in either mode.
    inputs
        `NODE=VALUE`, for a node that waits for input.
    """
    answers = list(map(_approval, approvals or ()))
    return trio.run(_advance, run, answers, list(map(_input, inputs or ())), until_blocked)


def _approval(text: str) -> ApprovalAnswer:
    approval_id, colon, phrase = text.partition(":")
    if not colon:
        raise MelraError("usage", "--approval has no colon.", "Write it as 'APPROVAL_ID:PHRASE', in quotes.")
    return validate(ApprovalAnswer, {"approvalId": approval_id, "phrase": phrase}, code="usage")


def _input(text: str) -> Input:
    node_id, equals, value = text.partition("=")
    if not equals:
        raise MelraError("usage", "--input has no equals sign.", "Write it as NODE=VALUE.")
    return validate(Input, {"nodeId": node_id, "value": value}, code="usage")


async def _advance(
    id_prefix: str, approvals: list[ApprovalAnswer], inputs: list[Input], until_blocked: bool
) -> int:
    async with opening.existing_store() as store:
        run = await Runs(store, None, None).starting_with(id_prefix)
        opening.require_here(store, run.site)
    async with open_kernel(opening.settings(run.workspace, run.mode)) as kernel:
        # With approvals the advance is refused, and a refused command must record nothing.
        if run.mode == "enforced" and not approvals:
            operator = WorkflowOperator(kernel.store, opening.operator_name())
            for each in inputs:
                await operator.answer(run.id, each.node_id, each.value)
            inputs = []
        workflows, stopped_by = Workflows(kernel, Caller(run.owner)), 0

        async def stop_on(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
            nonlocal stopped_by
            stopped_by = await anext(signals)
            scope.cancel()

        with trio.open_signal_receiver(*ending_signals(signal.SIGINT, signal.SIGHUP)) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_on, signals, nursery.cancel_scope)
                advanced = await workflows.advance(run.id, approvals, inputs, until_blocked=until_blocked)
                nursery.cancel_scope.cancel()
        if not stopped_by:
            verified = (task for task in advanced.tasks if task.status == Status.VERIFIED_SUCCESS)
            if any(task.capability == "terminal.start" for task in verified):
                shell.tell(JOB_HAS_ENDED)
            return await report(workflows, advanced.run, advanced.present())
    shell.tell(f"melra: stopped, with any step that was running. See `melra workflow inspect {run.id[:8]}`.")
    return 128 + stopped_by
