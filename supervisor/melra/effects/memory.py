"""Memory, which the supervisor keeps itself. A change is committed together with the record that it was."""

from contextlib import suppress
from functools import partial

import trio
from pydantic.alias_generators import to_camel

from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.contract.operations import MemoryOperation
from melra.contract.request import Request
from melra.contract.wire import EffectClass, Risk
from melra.effects.handler import Attempt, Surroundings, is_true, operation_as, with_default_evidence
from melra.egress.secrets import held_secrets
from melra.memory import changing, searching
from melra.memory.cleaning import cleaned
from melra.memory.indexing import with_current_index
from melra.memory.scopes import Standpoint, project_of
from melra.policy.decide import Proposal
from melra.store.database import StoreUnavailable
from melra.store.store import Records

_CLASSES: dict[str, tuple[EffectClass, Risk]] = {
    "put": ("mutate", "medium"),
    **dict.fromkeys(("search", "list"), ("read", "low")),
    **dict.fromkeys(("delete", "clear"), ("destructive", "high")),
}
_CLAIMS = {"put": "stored", "delete": "deleted"}
_NEEDS = {"put": ("key", "value"), "search": ("query",), "delete": ("id",)}
# A caller who gives `clear` any other field means less than the whole scope.
_CLEAR_HEEDS = ("kind", "action", "scope", "include_superseded")


class MemoryHandler:
    kind = "memory"
    actions = tuple(_CLASSES)

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._store = surroundings.store

    async def propose(self, request: Request, owner: str) -> Proposal:
        operation, obstacle = self._cleaned(request)
        request = request.model_copy(update={"operation": operation})
        if claim := _CLAIMS.get(operation.action):
            request = with_default_evidence(request, [is_true(claim)])
        try:
            _check_fields(operation)
            if claim and (operation.id or operation.supersedes_id):
                standpoint = self._standpoint(request, owner)
                await self._store.read(
                    lambda records: changing.check_references(records, standpoint, operation)
                )
        except StoreUnavailable:
            raise
        except MelraError as refusal:
            obstacle = obstacle or refusal
        effect_class, risk = _CLASSES[operation.action]
        targets = operation.targets
        effect = Effect(
            capability=f"memory.{operation.action}", effect=effect_class, risk=risk, target=targets[0]
        )
        return Proposal(
            request, effect, targets, obstacle, needs_no_undo=True, unasked_reason="memory_change"
        )

    async def perform(self, attempt: Attempt) -> None:
        attempt.sandbox = {"backend": "supervisor"}
        # Again, since the policy may name more credentials than it did.
        operation, refusal = self._cleaned(attempt.plan.request)
        if refusal:
            raise refusal
        standpoint = self._standpoint(attempt.plan.request, attempt.owner)

        def work(records: Records) -> JsonObject:
            match operation.action:
                case "put":
                    keep = self._surroundings.policy.memory_retention
                    return changing.put(records, standpoint, operation, attempt.task_id, keep)
                case "delete":
                    return changing.delete(records, standpoint, operation)
                case "clear":
                    return changing.clear(records, standpoint, operation)
                case "list":
                    return searching.list_memories(records, standpoint.address(operation.scope), operation)
                case "search":
                    return searching.search_memories(records, standpoint.address(operation.scope), operation)

        transact = partial(attempt.commit, attempt) if attempt.plan.effect.mutates else self._store.read
        attempt.output = await with_current_index(self._store, lambda: transact(work))
        if attempt.plan.effect.mutates:
            # The change has been made, so nothing may fail the task now. The next one would go on with this.
            with trio.CancelScope(shield=True), suppress(MelraError):
                await changing.purge(self._store)

    def _cleaned(self, request: Request) -> tuple[MemoryOperation, MelraError | None]:
        secrets = held_secrets(self._surroundings.policy, self._surroundings.environment)
        return cleaned(operation_as(MemoryOperation, request), secrets)

    def _standpoint(self, request: Request, owner: str) -> Standpoint:
        site = self._surroundings.pool.site
        project = project_of(site.workspace, site.linked)
        return Standpoint(owner, str(site.workspace), project, request.claimed_identity)


def _check_fields(operation: MemoryOperation) -> None:
    action = operation.action
    needs = _NEEDS.get(action, ())
    if any(getattr(operation, name) is None for name in needs):
        raise MelraError(
            f"memory_{action}_requires_{'_and_'.join(needs)}",
            f"A memory {action} needs {' and '.join(f'`{name}`' for name in needs)}.",
            "Add what is missing.",
        )
    unusual = operation.model_dump(exclude_defaults=True)
    if action == "clear" and (given := [name for name in unusual if name not in _CLEAR_HEEDS]):
        raise MelraError(
            f"memory_field_unused:{to_camel(given[0])}",
            f"`clear` empties the whole scope, and would ignore `{to_camel(given[0])}`.",
            "Leave it out, or delete memories by their ids.",
        )
    changing.expiry_of(operation)
