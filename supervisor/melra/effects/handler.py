"""What the kernel asks of each kind of effect."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar, cast, runtime_checkable

import trio
from pydantic.alias_generators import to_camel

from melra.contract.browser import BrowserOperation
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem, Predicate, ResultEquals
from melra.contract.operations import FileOperation, TerminalOperation
from melra.contract.request import Request
from melra.contract.task import Plan, Task
from melra.egress.gateway import WayOut
from melra.policy.decide import Proposal
from melra.policy.model import Policy
from melra.sandbox.channel import Channel
from melra.sandbox.pool import Pool
from melra.store.home import workspace_folder
from melra.store.pictures import Pictures
from melra.store.store import Records, Store
from melra.toolchains.finding import Toolchains
from melra.workspace.journal import MAX_SET_BYTES, Journalled
from melra.workspace.landing import Warrant, unconditional
from melra.workspace.lane_guard import LaneGuard
from melra.workspace.lock import WorkspaceLock
from melra.workspace.paths import Paths
from melra.workspace.receiving import receive_set
from melra.workspace.surveyor import Surveyor
from melra.workspace.verifier import Verifier
from melra_executors.destinations import Destination

Kind = TypeVar("Kind")


@dataclass
class Surroundings:
    """What handlers work with. What follows from the policy is replaced when that changes."""

    policy: Policy
    paths: Paths
    pool: Pool
    store: Store
    toolchains: Toolchains
    protected: list[str]
    surveyor: Surveyor
    # For what outlives the task that started it. It is cancelled when the supervisor stops.
    background: trio.Nursery
    # Held from staging a change set to verifying it, so that tasks do not conflict with each other.
    landing: WorkspaceLock
    # The supervisor's own.
    environment: Mapping[str, str]
    guard: LaneGuard | None = None
    # The ports of the jobs that are running, each with its owner.
    served_ports: dict[int, str] = field(default_factory=dict)
    # Called before a mutation's outcome is told, for whoever keeps a view of the workspace.
    after_change: Callable[[], Awaitable[None]] | None = None
    # By kind of effect.
    witnesses: Mapping[str, "Witness"] = field(default_factory=dict)
    _shared: dict[object, object] = field(default_factory=dict, init=False)

    def shared(self, kind: Callable[["Surroundings"], Kind]) -> Kind:
        """The one of its kind, for what several handlers work on."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        return cast(Kind, self._shared[kind])

    def is_own_job(self, destination: Destination, owner: str) -> bool:
        return destination.is_loopback and self.served_ports.get(destination.port or 0) == owner

    def way_out(self) -> WayOut:
        site = self.pool.site
        listed = [Path(os.path.realpath(path)) for path in site.read_only]
        return WayOut(
            self.pool, self.policy, self.environment, [site.workspace, *listed, *site.furnishings.mounts]
        )

    @property
    def verifier(self) -> Verifier:
        return Verifier(self.pool, self.paths)

    @property
    def pictures(self) -> Pictures:
        return Pictures(workspace_folder(self.pool.site.home, self.pool.site.workspace))

    def staging(self, *, find_protected: bool = True) -> JsonObject:
        """The part of a request that every executor which stages a change set needs."""
        return {"maxJournalBytes": MAX_SET_BYTES, "protected": self.protected if find_protected else None}

    @property
    def roots(self) -> list[str]:
        """All that a command works in, as a footprint spells it."""
        linked = self.pool.site.linked
        return [".", *([str(linked.folder)] if linked else [])]

    async def receive(
        self,
        channel: Channel,
        task_id: str,
        writable: Sequence[str],
        rename: tuple[str, str] | None = None,
        grafts: Sequence[str] = (),
    ) -> Journalled:
        """Every change set comes in here, so none is held or journalled that its lane may not make."""
        site = self.pool.site
        staged = await receive_set(
            channel,
            self.store,
            task_id,
            writable=writable,
            reserved=site.reserved,
            rename=rename,
            linked=site.linked,
            max_undoable_bytes=self.policy.journal.max_bytes,
        )
        return await self.guard.admit(staged, site.linked, grafts) if self.guard else staged


@dataclass
class Attempt:
    """One try at an effect. The handler fills it in as it goes, so that a failure leaves a record."""

    task_id: str
    owner: str
    plan: Plan
    approved: bool
    # What is put here lasts until the outcome has been verified.
    resources: AsyncExitStack
    # Stores `progress()` durably. Raises if the task has been cancelled.
    checkpoint: Callable[["Attempt"], Awaitable[None]]
    # For an effect on the store itself: does the work and stores its output, in one transaction.
    commit: Callable[["Attempt", Callable[[Records], JsonObject]], Awaitable[JsonObject]]
    # For an effect that took long, before it takes the landing lock. Raises if policy has turned against it.
    reconsider: Callable[[], Awaitable[None]]
    # What the file held in the diff that the approver saw.
    shown_base: str | None = None
    # For the order that starts the effect. Raises if the task's lease has been lost.
    warrant: Warrant = unconditional
    sandbox: JsonObject | None = None
    # Whether the world may have changed in a way that no change set holds.
    escaped: bool = False
    output: JsonObject | None = None
    # Whether the output says what was done, and so is untrue unless the changes land.
    output_needs_changes: bool = False
    # The scratch folders that have been changed, which the journal does not cover.
    scratch: list[str] = field(default_factory=list)
    # What its proxy carried and refused.
    network: JsonObject | None = None
    staged: Journalled | None = None
    # The executor that staged the set, if it is waiting to apply it.
    applier: Channel | None = None
    # The paths that the request itself names, which an approval of it has therefore shown.
    named: tuple[str, ...] = ()

    def progress(self) -> JsonObject:
        """What is stored of it, for recovery."""
        return {
            "output": self.output,
            "sandbox": self.sandbox,
            "outputNeedsChanges": self.output_needs_changes,
            "scratch": self.scratch,
            "network": self.network,
        }


class Stopped(MelraError):
    """The effect started as it should, and was ended before it had finished."""


class Handler(Protocol):
    kind: str
    actions: tuple[str, ...]

    async def propose(self, request: Request, owner: str) -> Proposal:
        """Classify, work out the footprint, and fill in default evidence. Nothing is changed."""

    async def perform(self, attempt: Attempt) -> None:
        """Run the effect. Changes to the workspace are only staged: the kernel decides on them."""


@dataclass(frozen=True)
class Testimony:
    # By each predicate's place in the request. The kernel weighs those that are not here.
    judged: Mapping[int, EvidenceItem] = field(default_factory=dict)
    # What no predicate asked for, such as whether a field holds what was typed. It must pass too.
    besides: Sequence[EvidenceItem] = ()


@runtime_checkable
class Witness(Protocol):
    """A handler whose effects show in a world that only it can see, such as a page."""

    async def witness(self, task: Task, plan: Plan, output: JsonObject) -> Testimony:
        """Look again, within a time limit of its own. After a crash, that world may be gone."""


@runtime_checkable
class Sender(Protocol):
    """A handler whose mutations must not reach a host twice, though an agent asks again."""

    def is_resend(self, asked: Request, earlier: Request) -> bool:
        """Both have the same owner, capability and target, and `earlier` may have had its effect."""


def is_true(field: str) -> Predicate:
    return ResultEquals(type="result_equals", path=field, value=True)


def with_default_evidence(request: Request, defaults: list[Predicate]) -> Request:
    return (
        request if request.required_evidence else request.model_copy(update={"required_evidence": defaults})
    )


def operation_as(kind: type[Kind], request: Request) -> Kind:
    if not isinstance(request.operation, kind):
        raise TypeError(f"a {request.operation.kind} operation reached the wrong handler")
    return request.operation


def refuse_unused_fields(
    operation: FileOperation | TerminalOperation | BrowserOperation, users: Mapping[str, Sequence[str]]
) -> None:
    """`users` gives the actions that each field is for. A precondition must never be silently dropped."""
    for name, actions in users.items():
        if getattr(operation, name) and operation.action not in actions:
            spelt = to_camel(name)
            raise MelraError(
                f"{operation.kind}_field_unused:{spelt}",
                f"`{spelt}` is for {' and '.join(actions)}, and {operation.action} would ignore it.",
                "Leave it out.",
            )
