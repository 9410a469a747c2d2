"""A lane's part in planning and landing, and what its agent is told."""

import json
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from melra.contract.errors import MelraError
from melra.contract.task import Plan
from melra.policy.decide import Proposal
from melra.policy.lanes import Lane, refuse_request
from melra.store.home import workspace_folder
from melra.workspace.changeset import ChangeSet
from melra.workspace.lane_guard import LaneGuard
from melra.workspace.lock import WorkspaceLock

ANOTHER_LANE = MelraError(
    "task_lane_mismatch",
    "The task was planned with another lane's limits than this supervisor has, so nothing ran.",
    "Execute it where it was planned: a lane's agent runs its own tasks once they are approved.",
)
# Some clients cut a server's instructions at 2,000 characters.
_MAX_SCOPES_CHARS = 300

_REVIEWER = """\
You are a reviewer, and can change nothing. Read, and run commands such as the tests: all that a command \
writes is thrown away when it ends, so build and test in one command. Jobs and `hosts` are refused."""
_WRITER = """\
You can change only {scopes}, and scratch folders such as node_modules. If a command changes anything \
else, none of its changes land, and no approval helps. With Git, stage those paths and commit to your \
branch {branch}; you cannot stash, tag, fetch, configure, or use another branch."""


async def within_lane(guard: LaneGuard, proposal: Proposal) -> Proposal:
    operation, effect = proposal.request.operation, proposal.effect
    obstacle = refuse_request(guard.lane, operation, effect)
    if not obstacle:
        obstacle = await guard.refuse_named(operation, effect.footprint.write)
    if effect.mutates:
        footprint = effect.footprint.model_copy(update={"lane": guard.lane.limits})
        effect = effect.model_copy(update={"footprint": footprint})
    return replace(proposal, effect=effect, obstacle=obstacle or proposal.obstacle)


def turn_among_lanes(home: Path, plan: Plan, change_set: ChangeSet) -> AbstractAsyncContextManager[None]:
    """Or two lanes that make the same object, or the same folder of objects, would conflict."""
    if plan.effect.footprint.lane and change_set.linked:
        return WorkspaceLock(workspace_folder(home, Path(change_set.linked)))
    return nullcontext()


def rules_in_words(lane: Lane) -> str:
    if lane.is_reviewer:
        return _REVIEWER
    scopes = json.dumps(lane.writable, ensure_ascii=False)
    if len(scopes) > _MAX_SCOPES_CHARS:
        scopes = "the paths that `melra_capabilities` lists in `lane.writable`"
    return _WRITER.format(scopes=scopes, branch=json.dumps(lane.branch, ensure_ascii=False))
