"""The handler for terminal effects."""

from dataclasses import replace
from typing import get_args

from melra.contract.operations import TerminalOperation
from melra.contract.request import Request
from melra.effects.handler import Attempt, Surroundings, operation_as
from melra.effects.terminal.control import control, propose_control
from melra.effects.terminal.jobs import Jobs
from melra.effects.terminal.planning import propose_command
from melra.effects.terminal.running import run_command
from melra.policy.decide import Proposal


class TerminalHandler:
    kind = "terminal"
    actions: tuple[str, ...] = get_args(TerminalOperation.model_fields["action"].annotation)

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._jobs = Jobs(surroundings)

    async def propose(self, request: Request, owner: str) -> Proposal:
        operation = operation_as(TerminalOperation, request)
        if operation.action not in ("run", "start"):
            return propose_control(self._jobs, request, operation, owner)
        proposal = await propose_command(self._surroundings, request, operation, owner)
        if operation.action == "start" and proposal.obstacle is None:
            return replace(proposal, obstacle=self._jobs.lack_of_room(owner))
        return proposal

    async def perform(self, attempt: Attempt) -> None:
        operation = operation_as(TerminalOperation, attempt.plan.request)
        if operation.action == "run":
            await run_command(self._surroundings, attempt, operation)
        elif operation.action == "start":
            status = (await self._jobs.start(attempt, operation)).status()
            attempt.output = {
                "success": True,
                "started": True,
                **{name: status[name] for name in ("jobId", "pid", "command", "cwd")},
                "executable": self._surroundings.toolchains.executable(status["command"]),
                "interactive": operation.interactive,
            }
        else:
            attempt.output = await control(self._jobs, attempt, operation)
