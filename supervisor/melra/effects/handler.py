"""What the kernel asks of each kind of effect."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.evidence import Predicate
from melra.contract.request import Request
from melra.contract.task import Plan
from melra.policy.decide import Proposal
from melra.policy.model import Policy
from melra.sandbox.channel import Channel
from melra.sandbox.pool import Pool
from melra.sandbox.toolchains import Toolchains
from melra.store.store import Store
from melra.workspace.journal import MAX_SET_BYTES, Journalled
from melra.workspace.paths import Paths

Kind = TypeVar("Kind")


@dataclass
class Surroundings:
    """What handlers work with."""

    policy: Policy
    paths: Paths
    pool: Pool
    store: Store
    toolchains: Toolchains
    protected: list[str]
    # Held from staging a change set to verifying it, so that this supervisor's own tasks do not
    # conflict with each other.
    landing: trio.Lock = field(default_factory=trio.Lock)

    def staging(self, *, find_protected: bool = True) -> JsonObject:
        """The part of a request that every executor which stages a change set needs."""
        return {"maxJournalBytes": MAX_SET_BYTES, "protected": self.protected if find_protected else None}


@dataclass
class Attempt:
    """One try at an effect. The handler fills it in as it goes, so that a failure leaves a record."""

    task_id: str
    plan: Plan
    approved: bool
    # What is put here lasts until the outcome has been verified.
    resources: AsyncExitStack
    sandbox: JsonObject | None = None
    # Whether the world may have changed in a way that no change set holds.
    escaped: bool = False
    output: JsonObject | None = None
    staged: Journalled | None = None
    # The executor that staged the set, if it is waiting to apply it.
    applier: Channel | None = None
    # The paths that the request itself names, which an approval of it has therefore shown.
    named: tuple[str, ...] = ()


class Stopped(MelraError):
    """The effect started as it should, and was ended before it had finished."""


class Handler(Protocol):
    kind: str
    actions: tuple[str, ...]

    async def propose(self, request: Request) -> Proposal:
        """Classify, work out the footprint, and fill in default evidence. Nothing is changed."""

    async def perform(self, attempt: Attempt) -> None:
        """Run the effect. Changes to the workspace are only staged: the kernel decides on them."""


def with_default_evidence(request: Request, defaults: list[Predicate]) -> Request:
    return (
        request if request.required_evidence else request.model_copy(update={"required_evidence": defaults})
    )


def operation_as(kind: type[Kind], request: Request) -> Kind:
    if not isinstance(request.operation, kind):
        raise TypeError(f"a {request.operation.kind} operation reached the wrong handler")
    return request.operation
