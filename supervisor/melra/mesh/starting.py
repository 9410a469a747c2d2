"""The tools that make a lease."""

import os
import uuid
from pathlib import Path
from typing import Any

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.gate.repository import find_checkout
from melra.mesh import dependencies, holding, scopes, worktrees, writers
from melra.mesh.arguments import Adopt, Scoped, Start, StartLane, StartReviewer, StartWriter
from melra.mesh.book import Page
from melra.mesh.effects import Doing
from melra.mesh.launching import launch, refuse_taken
from melra.mesh.mesh import Mesh
from melra.mesh.panes import find_agent
from melra.mesh.records import AgentLease, Controller, LeaseType
from melra.mesh.screens import has_rules
from melra.mesh.worktrees import Evidence
from melra.workspace.linked import common_git_folder, primary_checkout


def _new_lease(mesh: Mesh, asked: Start, kind: LeaseType, cwd: str, **fields: Any) -> AgentLease:
    return AgentLease(
        lease_type=kind,
        lease_id=fields.pop("lease_id", None) or str(uuid.uuid4()),
        controller_id=asked.controller_id,
        purpose=asked.purpose,
        agent_name=asked.name,
        agent_kind=asked.kind,
        cwd=cwd,
        state="provisioning",
        # The agents that the mesh can read are those that it can jail, and give MELRA to.
        enforced=has_rules(asked.kind),
        backend=mesh.panes.name,
        server=mesh.panes.server,
        **fields,
    )


def _new_writer(mesh: Mesh, asked: Scoped, worktree: str, **fields: Any) -> AgentLease:
    lease = _new_lease(
        mesh,
        asked,
        "writer",
        worktree,
        worktree=worktree,
        owned_scopes=scopes.normalised(asked.owned_scopes),
        locked_scopes=scopes.normalised(asked.locked_scopes),
        shared_scopes=scopes.normalised(asked.shared_scopes),
        **fields,
    )
    scopes.refuse_unsound(lease)
    return lease


def _as_found(lease: AgentLease, found: Evidence) -> AgentLease:
    places = {"repository_root": found.repository_root, "git_common_dir": found.git_common_dir}
    return writers.with_evidence(lease, found).but(git_dir=found.git_dir, start_commit=found.head, **places)


def _folder(path: str) -> str:
    if not (os.path.isabs(path) and path.isprintable() and os.path.isdir(path)):
        raise MelraError("cwd_not_found", f"{path[:200]!r} is not a folder.", "Give an absolute path to one.")
    return os.path.realpath(path)


async def start_reviewer(mesh: Mesh, asked: StartReviewer) -> JsonObject:
    async def work(doing: Doing) -> JsonObject:
        chosen = {"--model": asked.model, "--effort": asked.effort}
        arguments = [word for flag, value in chosen.items() if value for word in (flag, value)]
        if arguments and asked.kind != "claude":
            raise MelraError(
                "agent_option_unsupported", "`model` and `effort` are for claude.", "Leave them out."
            )
        lease = _new_lease(mesh, asked, "reviewer", _folder(asked.cwd), arguments=arguments)
        return await launch(mesh, asked, doing, lease)

    return await mesh.fenced(asked, "reviewer_start", [asked.name], "active", work, starts_tidy=True)


async def start_writer(mesh: Mesh, asked: StartWriter) -> JsonObject:
    async def work(doing: Doing) -> JsonObject:
        found = await worktrees.inspect(mesh.environment, asked.worktree, asked.base_commit)
        writers.require_expected(found, asked.branch, asked, asked.expected_worktree_sha256)
        given = {
            "ticket_ref",
            "authority_ref",
            "authority_sha256",
            "branch",
            "base_commit",
            "protected_branches",
        }
        lease = _new_writer(mesh, asked, found.worktree, **asked.model_dump(include=given))
        return await launch(mesh, asked, doing, _as_found(lease, found))

    return await mesh.fenced(asked, "worker_start", [asked.name], "active", work, starts_tidy=True)


async def start_lane(mesh: Mesh, asked: StartLane) -> JsonObject:
    """The worktree goes beside the repository, where no tool that walks the checkout meets it."""
    environment, settings = mesh.environment, mesh.kernel.governance.settings

    async def work(doing: Doing) -> JsonObject:
        controller = await mesh.book.read(lambda page: mesh.fence(page, asked))
        checkout, lease_id = find_checkout(settings.workspace), str(uuid.uuid4())
        primary = primary_checkout(checkout, settings.home) or checkout
        worktree = Path(os.path.realpath(f"{primary}.lanes"), f"{asked.name}-{lease_id[:8]}")
        base, branch = (
            await worktrees.resolve(environment, checkout, asked.base),
            asked.branch or f"lane/{asked.name}",
        )
        provided: list[JsonObject] = []
        lease = _new_writer(
            mesh,
            asked,
            str(worktree),
            lease_id=lease_id,
            ticket_ref=asked.ticket_ref or asked.purpose,
            authority_ref=controller.authority_ref,
            authority_sha256=controller.authority_sha256,
            git_common_dir=str(common_git_folder(checkout, settings.home)),
            branch=branch,
            base_commit=base,
            protected_branches=asked.protected_branches,
            made_from=str(checkout),
        )

        async def prepare(reserved: AgentLease) -> AgentLease:
            await worktrees.create(environment, checkout, branch, base, worktree)
            provided.extend(await dependencies.provide(environment, worktree, base))
            return _as_found(reserved, await worktrees.inspect(environment, str(worktree), base))

        return await launch(mesh, asked, doing, lease, prepare) | {"dependencies": provided}

    return await mesh.fenced(asked, "lane_start", [asked.name], "active", work, starts_tidy=True)


async def adopt(mesh: Mesh, asked: Adopt) -> JsonObject:
    async def work(doing: Doing) -> JsonObject:
        agent = find_agent(await mesh.lookout.look(), asked.target)
        lease = AgentLease(
            lease_type="adopted-pane",
            lease_id=str(uuid.uuid4()),
            controller_id=asked.controller_id,
            purpose=asked.purpose,
            pane_id=asked.expected_pane_id,
            agent_name=asked.expected_name,
            agent_kind=asked.expected_kind,
            cwd=_folder(asked.expected_cwd),
            state="active",
            enforced=False,
            authority_ref=asked.authority_ref,
            authority_sha256=asked.authority_sha256,
            state_change_seq=agent.seq,
            adopted_at=stamp(),
            backend=mesh.panes.name,
            server=mesh.panes.server,
            terminal=agent.terminal,
        )
        if not agent.is_of(lease):
            cause = f"That is {agent.name or 'unnamed'}, a {agent.kind} in {agent.pane_id}, at {agent.cwd}."
            raise MelraError("agent_identity_mismatch", cause, "Check that it is the one that you mean.")
        holding.require_quiet(agent, asked.expected_state_change_seq)

        def record(page: Page) -> AgentLease:
            mesh.fence(page, asked)
            controllers = (each.pane_id for each in page.live(Controller) if each.state == "active")
            if agent.pane_id in (asked.controller_pane_id, *asked.protected_pane_ids, *controllers):
                raise MelraError(
                    "pane_protected", f"{agent.pane_id} is a controller's, or protected.", "Leave it."
                )
            refuse_taken(page, agent.name, agent.pane_id)
            return page.put(lease)

        doing.observed |= (shown := (await mesh.book.write(record)).shown())
        return {"lease": shown}

    return await mesh.fenced(asked, "pane_adopt", [asked.expected_name], "active", work)
