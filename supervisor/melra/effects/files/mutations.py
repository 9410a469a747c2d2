"""File effects that change the workspace. One executor stages the change set and later applies it."""

import hashlib

from melra.contract.canonical import JsonObject
from melra.contract.operations import FileOperation
from melra.effects.files.planning import content_of
from melra.effects.handler import Attempt, Surroundings
from melra.workspace.receiving import receive_set


async def stage_mutation(surroundings: Surroundings, attempt: Attempt, operation: FileOperation) -> None:
    action, paths = operation.action, attempt.plan.effect.footprint.write
    content = content_of(operation) if action == "write" else b""
    await attempt.resources.enter_async_context(surroundings.landing)
    executor = attempt.resources.enter_context(await surroundings.pool.one_shot("writer"))
    attempt.sandbox, attempt.applier, attempt.named = executor.report, executor.channel, tuple(paths)
    request = {
        "type": action,
        "path": paths[0],
        "destination": paths[-1],
        "recursive": operation.recursive,
        "overwrite": bool(operation.overwrite),
        # Only a move can bring a protected path that the approved request did not show.
        **surroundings.staging(find_protected=action == "move" or not attempt.approved),
    }
    await executor.channel.send(request, content)
    attempt.staged = await receive_set(
        executor.channel,
        surroundings.store,
        attempt.task_id,
        writable=paths,
        reserved=surroundings.pool.site.reserved,
        rename=(paths[0], paths[1]) if action == "move" else None,
    )
    outputs: dict[str, JsonObject] = {
        "write": {"written": True, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()},
        "mkdir": {"created": bool(attempt.staged.change_set.changes)},
        "delete": {"deleted": True},
        "move": {"moved": True, "destination": paths[-1]},
    }
    attempt.output = {"path": attempt.plan.effect.target, **outputs[action]}
