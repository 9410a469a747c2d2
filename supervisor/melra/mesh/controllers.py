"""The controller's lease: who may direct agents, and until when."""

import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import now, stamp
from melra.mesh.arguments import Arguments, Checkpoint, Claim, Credentials, Renew, Takeover
from melra.mesh.book import Page
from melra.mesh.effects import Doing, Mutation
from melra.mesh.fence import BY_PROCESS, has_expired, require_controller, resource_of
from melra.mesh.mesh import Mesh
from melra.mesh.panes import Agent
from melra.mesh.peers import own_pid_namespace, still_runs
from melra.mesh.records import Controller

_GRACE_SECONDS = 120


class _Caller(NamedTuple):
    pane_id: str
    name: str
    kind: str
    cwd: str


async def _live_caller(mesh: Mesh) -> _Caller:
    """Herdr vouches for the agent in a pane. Anywhere else the caller is known by its process."""
    peer = mesh.peer
    if mesh.panes.name != "herdr" or not peer.pane_id:
        return _Caller(peer.pane_id, f"uid:{peer.uid}", BY_PROCESS, mesh.kernel.surroundings.paths.root)
    agents = await mesh.lookout.look()
    own = next((agent for agent in agents if agent.pane_id == peer.pane_id), None)
    if own is None or not own.name or own.status not in ("idle", "working"):
        raise MelraError(
            "controller_caller_not_live",
            f"Pane {peer.pane_id} hosts no named agent that is idle or working.",
            "Name it with `herdr agent rename`, or unset HERDR_PANE_ID to be known by process.",
        )
    return _Caller(own.pane_id, own.name, own.kind, own.cwd)


def _require_same(page: Page, mesh: Mesh, caller: _Caller, held: Controller) -> None:
    if held.agent_kind == BY_PROCESS:
        # A coordinator that restarts is a new process, so its user may resume once the old one is gone.
        runs = still_runs(held)
        has_gone = has_expired(page, held) if runs is None else not runs
        is_free = has_gone or held.controller_process in mesh.peer.processes
        is_same = is_free and (caller.name, caller.kind) == (held.agent_name, BY_PROCESS)
    else:
        recorded = (held.pane_id, held.agent_name, held.agent_kind, held.cwd)
        is_same = caller == recorded and held.server == mesh.panes.server
    if not is_same:
        cause = f"{_holder(held)} holds the lease, and the caller is another."
        raise MelraError("controller_identity_mismatch", cause, "Once it has expired, take it over.")


async def acquire(mesh: Mesh, asked: Claim) -> JsonObject:
    def check(page: Page, _: _Caller) -> None:
        if (held := page.find(Controller, asked.controller_id)) and held.state == "active":
            cause = f"{_holder(held)} holds lease {held.lease_id}, until {held.expires_at}."
            raise MelraError(
                "controller_active", cause, "Resume it if it is yours, or take it over after that."
            )

    return await _claim(mesh, asked, "acquire", check)


async def resume(mesh: Mesh, asked: Claim) -> JsonObject:
    def check(page: Page, caller: _Caller) -> None:
        _require_same(page, mesh, caller, require_controller(page, asked.controller_id))

    return await _claim(mesh, asked, "resume", check)


async def take_over(mesh: Mesh, asked: Takeover) -> JsonObject:
    agents = await mesh.lookout.look()

    def check(page: Page, _: _Caller) -> None:
        held = require_controller(page, asked.controller_id)
        if held.state != "active":
            raise MelraError("controller_released", "The lease was released.", "Acquire it.")
        if held.lease_id != asked.expected_predecessor_lease_id:
            cause = "The controller has another lease than the one that was named."
            raise MelraError("controller_predecessor_mismatch", cause, "See herdr_controller_list.")
        if not has_expired(page, held):
            raise MelraError("controller_not_expired", f"It lasts until {held.expires_at}.", "Wait for that.")
        if _may_go_on(held, agents, mesh.panes.server):
            cause = f"{_holder(held)} is still there, and may go on."
            raise MelraError("controller_predecessor_live", cause, "Have it release the lease, or end it.")

    return await _claim(mesh, asked, "takeover", check)


def _may_go_on(held: Controller, agents: list[Agent], server: str) -> bool:
    if held.agent_kind == BY_PROCESS or held.server != server:
        return bool(still_runs(held))
    return any(each.pane_id == held.pane_id and each.status not in ("done", "blocked") for each in agents)


async def _claim(mesh: Mesh, asked: Claim, action: str, check: Callable[[Page, _Caller], None]) -> JsonObject:
    async def work(doing: Doing) -> JsonObject:
        caller = await _live_caller(mesh)

        def rotate(page: Page) -> Controller:
            check(page, caller)
            before = page.find(Controller, asked.controller_id)
            lasting = _granted(page, asked.controller_id, asked.ttl_seconds)
            return page.put(
                Controller(
                    lease_id=str(uuid.uuid4()),
                    controller_id=asked.controller_id,
                    fence_token=str(uuid.uuid4()),
                    generation=before.generation + 1 if before else 1,
                    authority_ref=asked.authority_ref,
                    authority_sha256=asked.authority_sha256,
                    pane_id=caller.pane_id,
                    agent_name=caller.name,
                    agent_kind=caller.kind,
                    cwd=caller.cwd,
                    state="active",
                    acquired_at=lasting["renewed_at"],
                    predecessor_lease_id=before.lease_id if before and action != "acquire" else None,
                    controller_process=mesh.peer.processes[0],
                    server=mesh.panes.server,
                    pid_namespace=own_pid_namespace(),
                    **lasting,
                )
            )

        controller = await mesh.book.write(rotate, news=True)
        doing.observed |= _without_token(controller)
        return {"lease": controller.shown()}

    named = asked.controller_id
    return await mesh.carry_out(
        Mutation(f"controller_{action}", named, [named], "active", work, authority="controller_identity")
    )


async def renew(mesh: Mesh, asked: Renew) -> JsonObject:
    def extend(page: Page, held: Controller) -> Controller:
        return held.but(**_granted(page, asked.controller_id, asked.ttl_seconds))

    return {"lease": (await _change(mesh, asked, "controller_renew", "active", extend)).shown()}


async def keep_alive(mesh: Mesh, asked: Credentials) -> None:
    """Raises if the fence is lost. A coordinator that waits for a long call cannot renew by itself."""

    def ends_soon(page: Page) -> bool:
        return mesh.fence(page, asked).expires_at < stamp(now() + timedelta(seconds=_GRACE_SECONDS / 2))

    def extend(page: Page) -> None:
        if ends_soon(page):
            page.put(mesh.fence(page, asked).but(**_granted(page, asked.controller_id, _GRACE_SECONDS)))

    if await mesh.book.read(ends_soon):
        await mesh.book.write(extend)


async def release(mesh: Mesh, asked: Checkpoint) -> JsonObject:
    def end(page: Page, held: Controller) -> Controller:
        page.records.leases.revoke(resource_of(asked.controller_id))
        checkpoint = {"authority_ref": asked.checkpoint_ref, "authority_sha256": asked.checkpoint_sha256}
        return held.but(state="released", released_at=(at := stamp()), expires_at=at, **checkpoint)

    released = await _change(mesh, asked, "controller_release", "released", end)
    return {"lease": _without_token(released) | {"expired": True}}


async def _change(
    mesh: Mesh, asked: Credentials, action: str, aim: str, change: Callable[[Page, Controller], Controller]
) -> Controller:
    async def work(doing: Doing) -> Controller:
        caller = await _live_caller(mesh)

        def record(page: Page) -> Controller:
            _require_same(page, mesh, caller, held := mesh.fence(page, asked))
            return page.put(change(page, held))

        controller = await mesh.book.write(record)
        doing.observed |= _without_token(controller)
        return controller

    return await mesh.fenced(asked, action, [asked.controller_id], aim, work)


async def credentials_of_ancestor(mesh: Mesh, controller_id: str) -> JsonObject:
    """For a command that the coordinator has run, and that is not told the token."""
    caller = await _live_caller(mesh)

    def read(page: Page) -> Controller:
        held = require_controller(page, controller_id)
        if held.controller_process not in mesh.peer.processes:
            cause = f"The coordinator, process {held.controller_process.pid}, did not start this command."
            raise MelraError("controller_other_caller", cause, "Run it from its shell, after it has resumed.")
        if held.agent_kind != BY_PROCESS:
            _require_same(page, mesh, caller, held)
        return held

    held = await mesh.book.read(read)
    return {"controller_lease_id": held.lease_id, "controller_fence_token": held.fence_token}


async def listed(mesh: Mesh, _: Arguments) -> JsonObject:
    return {"leases": await mesh.book.read(controllers_on)}


def controllers_on(page: Page) -> list[JsonObject]:
    return [_without_token(each) | {"expired": has_expired(page, each)} for each in page.live(Controller)]


def _granted(page: Page, controller_id: str, seconds: int) -> JsonObject:
    began = now()
    until = stamp(began + timedelta(seconds=seconds))
    lease = page.records.leases.grant(resource_of(controller_id), page.workspace, page.owner, until)
    return {"renewed_at": stamp(began), "expires_at": until, "fence": lease.fence}


def _without_token(controller: Controller) -> JsonObject:
    return {name: value for name, value in controller.shown().items() if name != "fenceToken"}


def _holder(held: Controller) -> str:
    is_process = held.agent_kind == BY_PROCESS
    return f"Process {held.controller_process.pid}" if is_process else f"{held.agent_name} in {held.pane_id}"
