"""Check a writer's work by checks that it could not rewrite."""

import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.mesh import checks, controllers, holding, writers
from melra.mesh.arguments import OfVerifications, Snapshot, Verify
from melra.mesh.book import Page
from melra.mesh.closing import name_of
from melra.mesh.effects import Doing
from melra.mesh.mesh import Mesh
from melra.mesh.records import AgentLease, Stored
from melra.mesh.verdicts import Checked, Wanted
from melra.mesh.worktrees import Evidence
from melra.store.home import find_home, workspace_folder
from melra.workspace.lock import WorkspaceLock

_TAIL_CHARS = 32_768
_FENCE_SECONDS = 2.0
_INTERRUPTED = "verification_interrupted: The run was cancelled, or its bridge died."


class Verification(Stored):
    stored_as = "verification"
    private = frozenset({"facts"})

    run_id: str
    controller_id: str
    controller_generation: int
    writer_lease_id: str
    ticket_ref: str | None = None
    worktree: str
    branch: str
    base_commit: str
    head_commit: str
    worktree_sha256: str
    bootstrap_web: bool
    bootstrap_python_locks: list[str]
    state: Literal["running", "passed", "failed", "timed_out", "preflight_failed", "invalidated"] = "running"
    started_at: str
    # The rest of the record, as it becomes known.
    facts: JsonObject = {}

    @property
    def key(self) -> str:
        return self.run_id

    @property
    def is_live(self) -> bool:
        # Whether it still runs is told by its lock.
        return False

    def shown(self) -> JsonObject:
        return super().shown() | self.facts


def _lock_of(run: Verification) -> str:
    return f"mesh-verification:{run.run_id}"


def is_being_verified(page: Page, lease: AgentLease) -> bool:
    runs = (each for each in page.recent(Verification) if each.writer_lease_id == lease.lease_id)
    return any(each.state == "running" and page.records.leases.is_held(_lock_of(each)) for each in runs)


async def _inspect(mesh: Mesh, asked: Snapshot, digest: str | None) -> tuple[AgentLease, Evidence, int]:
    lease = holding.require_state(await writers.unreleased_writer(mesh, asked), ("active",))
    if asked.base_commit != lease.base_commit:
        raise MelraError("lease_base_mismatch", f"The lease's base is {lease.base_commit}.", "Pass that.")
    agent = holding.require_quiet(holding.require_agent(await mesh.lookout.look(), lease))
    found = await writers.evidence_of(mesh, lease)
    writers.require_expected(found, lease.branch, asked, digest)
    return lease, found, agent.seq


async def snapshot(mesh: Mesh, asked: Snapshot) -> JsonObject:
    lease, found, _ = await _inspect(mesh, asked, None)
    return {
        "controllerId": lease.controller_id,
        "writerLeaseId": lease.lease_id,
        "ticketRef": lease.ticket_ref,
        "branch": found.branch,
        "baseCommit": lease.base_commit,
        "headCommit": found.head,
        "gitStatusSha256": found.status_sha256,
        "worktreeSha256": found.worktree_sha256,
    }


async def verify(mesh: Mesh, asked: Verify) -> JsonObject:
    async def work(doing: Doing) -> JsonObject:
        checks.refuse_bad_locks(asked.bootstrap_python_locks)
        worktree = Path((await writers.unreleased_writer(mesh, asked)).cwd)
        # None of the lane's change sets can land, and be taken back, between the two inspections.
        landing = WorkspaceLock(workspace_folder(find_home(mesh.environment), worktree))
        async with landing, mesh.reserving() as take:
            lease, found, seq = await _inspect(mesh, asked, asked.expected_worktree_sha256)

            def begin(page: Page) -> Verification:
                run = Verification(
                    run_id=secrets.token_hex(32),
                    controller_id=asked.controller_id,
                    controller_generation=mesh.fence(page, asked).generation,
                    writer_lease_id=lease.lease_id,
                    ticket_ref=lease.ticket_ref,
                    worktree=found.worktree,
                    branch=found.branch,
                    base_commit=asked.base_commit,
                    head_commit=found.head,
                    worktree_sha256=found.worktree_sha256,
                    bootstrap_web=asked.bootstrap_web,
                    bootstrap_python_locks=asked.bootstrap_python_locks,
                    started_at=stamp(),
                )
                take(page, _lock_of(page.put(run)))
                return run

            run, began = await mesh.book.write(begin), time.monotonic()
            checked = await _after(mesh, asked, seq, await _check_while_fenced(mesh, asked, run))
            ended = {"completedAt": stamp(), "durationMs": round((time.monotonic() - began) * 1000)}
            run = run.but(state=checked.state, facts=checked.facts | ended)
            await mesh.book.write(lambda page: page.put(run))
        doing.observed |= run.shown()
        tails = {"stdoutTail": checked.stdout[-_TAIL_CHARS:], "stderrTail": checked.stderr[-_TAIL_CHARS:]}
        return {"record": run.shown(), **{name: text for name, text in tails.items() if text}}

    name = await name_of(mesh, asked.lease_id)
    # Its commands write only to overlays, so cutting it short leaves nothing in doubt.
    return await mesh.fenced(asked, "worker_verify", [name], "passed", work, starts_tidy=True)


async def _check_while_fenced(mesh: Mesh, asked: Verify, run: Verification) -> Checked:
    """If the controller loses its lease meanwhile, the run stops."""
    wanted = Wanted(
        asked.base_commit,
        asked.bootstrap_web,
        asked.bootstrap_python_locks,
        asked.timeout_seconds,
        run.head_commit,
    )
    output = mesh.book.store.home / "mesh" / "verifications" / run.run_id[:16]
    checked = Checked("invalidated", {}, "", "")
    async with trio.open_nursery() as nursery:

        async def watch_fence() -> None:
            with suppress(MelraError):
                while True:
                    await controllers.keep_alive(mesh, asked)
                    await trio.sleep(_FENCE_SECONDS)
            nursery.cancel_scope.cancel()

        nursery.start_soon(watch_fence)
        checked = await checks.run_checks(mesh.environment, Path(run.worktree), wanted, output)
        nursery.cancel_scope.cancel()
    return checked


async def _after(mesh: Mesh, asked: Verify, seq: int, checked: Checked) -> Checked:
    """A result counts only if the worktree, the agent and the controller are as they were."""
    facts = dict(checked.facts)
    try:
        _, found, seq_now = await _inspect(mesh, asked, None)
        facts["afterWorktreeSha256"] = found.worktree_sha256
        if seq_now != seq:
            raise MelraError("agent_seq_moved", "The writer took a turn meanwhile.", "Verify it again.")
        if facts["afterWorktreeSha256"] != asked.expected_worktree_sha256:
            raise MelraError(
                "worktree_content_mismatch", "The worktree changed meanwhile.", "Verify it again."
            )
        await mesh.book.read(lambda page: mesh.fence(page, asked))
    except MelraError as error:
        return checked._replace(state="invalidated", facts=facts | {"failure": str(error)})
    return checked._replace(facts=facts)


async def listed(mesh: Mesh, asked: OfVerifications) -> JsonObject:
    def as_it_stands(page: Page, run: Verification) -> Verification:
        is_cut_short = run.state == "running" and not page.records.leases.is_held(_lock_of(run))
        return run.but(state="invalidated", facts={"failure": _INTERRUPTED}) if is_cut_short else run

    runs = await mesh.book.read(lambda page: [as_it_stands(page, each) for each in page.recent(Verification)])
    chosen = (each for each in runs if asked.selects(each.controller_id))
    return {"records": [each.shown() for each in chosen if asked.lease_id in (None, each.writer_lease_id)]}
