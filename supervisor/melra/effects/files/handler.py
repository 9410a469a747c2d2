"""The handler for file effects."""

from typing import get_args

from melra.contract.operations import FileOperation
from melra.contract.request import Request
from melra.effects.files.mutations import stage_mutation
from melra.effects.files.planning import propose_file
from melra.effects.files.reads import perform_read
from melra.effects.handler import Attempt, Surroundings, operation_as
from melra.policy.decide import Proposal


class FileHandler:
    kind = "file"
    actions: tuple[str, ...] = get_args(FileOperation.model_fields["action"].annotation)

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings

    async def propose(self, request: Request, owner: str) -> Proposal:
        return propose_file(self._surroundings, request, operation_as(FileOperation, request))

    async def perform(self, attempt: Attempt) -> None:
        perform = stage_mutation if attempt.plan.effect.mutates else perform_read
        await perform(self._surroundings, attempt, operation_as(FileOperation, attempt.plan.request))
