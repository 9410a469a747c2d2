"""File effects that change the workspace. One executor stages the change set and later applies it."""

from typing import Annotated

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.operations import FileOperation
from melra.contract.task import ABSENT
from melra.contract.wire import Wire
from melra.effects.files.planning import content_of
from melra.effects.handler import Attempt, Surroundings
from melra.workspace.diffs import is_binary
from melra_executors.changes import parent
from melra_executors.job import REPEATABLE

_Number = Annotated[int, Field(ge=0, lt=2**53)]


class _Nearest(Wire):
    line: _Number
    text: Annotated[str, Field(max_length=10_000)]


class _Edited(Wire):
    replacements: _Number | None = None
    # For a miss: what nearly matched, or where the text is if it is there more than once.
    nearest: _Nearest | None = None
    lines: Annotated[list[_Number], Field(max_length=10)] | None = None


async def stage_mutation(surroundings: Surroundings, attempt: Attempt, operation: FileOperation) -> None:
    action, paths = operation.action, attempt.plan.effect.footprint.write
    content = content_of(operation) if action == "write" else b""
    # An approver is shown neither what a move brings, nor all of what is binary.
    named = tuple(paths[: 0 if attempt.approved and is_binary(content) else 1])
    await attempt.resources.enter_async_context(surroundings.landing)
    request = {
        "type": action,
        "path": paths[0],
        "destination": paths[-1],
        "recursive": operation.recursive,
        "overwrite": bool(operation.overwrite),
        "expectedSha256": operation.expected_sha256 and operation.expected_sha256.lower(),
        "edits": [edit.to_json() for edit in operation.edits or ()],
        "maxBytes": surroundings.policy.max_file_bytes,
        **surroundings.staging(find_protected=named != tuple(paths) or not attempt.approved),
    }
    place = (parent(paths[0]), request["protected"] is None) if action in REPEATABLE else None
    executor = attempt.resources.enter_context(await surroundings.pool.ask("writer", place, request, content))
    attempt.sandbox, attempt.applier, attempt.named = executor.report, executor.channel, named
    found = (await executor.channel.found(_Edited)).to_json() if action == "edit" else {}
    output: JsonObject = {"path": attempt.plan.effect.target, **found}
    if action == "edit" and "replacements" not in found:
        # The refusal follows.
        attempt.output = {"edited": False, **output}
    rename = (paths[0], paths[1]) if action == "move" else None
    attempt.staged = await surroundings.receive(executor.channel, attempt.task_id, paths, rename)
    changes = attempt.staged.change_set.changes
    if action in ("write", "edit"):
        if not changes or (after := changes[-1].after) is None:
            raise executor.channel.garbage("a change set without the file")
        before = changes[-1].before
        if attempt.shown_base not in (None, before.sha256 if before else ABSENT):
            attempt.staged = None
            raise MelraError(
                "approval_render_mismatch",
                "The file has changed since its diff was shown and approved, so it was left alone.",
                "Read it, and plan the change again.",
            )
        output |= {
            "written" if action == "write" else "edited": True,
            "size": after.size,
            "sha256": after.sha256,
        }
    outputs: dict[str, JsonObject] = {
        "mkdir": {"created": bool(changes)},
        "delete": {"deleted": True},
        "move": {"moved": True, "destination": paths[-1]},
    }
    attempt.output, attempt.output_needs_changes = output | outputs.get(action, {}), True
