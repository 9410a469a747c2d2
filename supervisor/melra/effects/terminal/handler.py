"""The handler for terminal effects."""

from typing import get_args

from melra.contract.operations import TerminalOperation
from melra.contract.request import Request
from melra.effects.handler import Attempt, Surroundings, operation_as
from melra.effects.terminal.planning import propose_command
from melra.effects.terminal.running import run_command
from melra.policy.decide import Proposal


class TerminalHandler:
    kind = "terminal"
    actions: tuple[str, ...] = get_args(TerminalOperation.model_fields["action"].annotation)

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings

    async def propose(self, request: Request) -> Proposal:
        return await propose_command(self._surroundings, request, operation_as(TerminalOperation, request))

    async def perform(self, attempt: Attempt) -> None:
        await run_command(self._surroundings, attempt, operation_as(TerminalOperation, attempt.plan.request))
