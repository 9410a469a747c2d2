"""Have a journalled change set applied."""

from collections.abc import Awaitable, Callable
from datetime import datetime

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.sandbox.channel import Channel, ExecutorFault
from melra.sandbox.pool import Pool
from melra.store.database import StoreUnavailable
from melra.store.leases import LeaseLost
from melra.workspace.journal import Journalled
from melra_executors.applying import HALF_APPLIED
from melra_executors.changes import is_carried
from melra_executors.pipe import CHUNK_BYTES, frame

UNKNOWN_FIX = "Look at the files, then run `melra resolve` with --applied or --not-applied."
# Giving up leaves a set half applied, so it is for an applier that can never finish.
_ROLL_FORWARD_TRIES = 10


# What an order must carry, so that an executor refuses it once the sender's lease may have ended.
Warrant = Callable[[], Awaitable[JsonObject]]


async def unconditional() -> JsonObject:
    return {}


class _Applied(Wire):
    pass


class Unsettled(MelraError):
    """The set may be partly applied, and cannot be rolled forward."""


async def land(
    pool: Pool, journalled: Journalled, applier: Channel | None = None, *, warrant: Warrant = unconditional
) -> None:
    """Apply a set, by the executor that staged it if that is waiting.

    Any error but `Unsettled` means that nothing was changed, or that no sandbox or store was to be had.
    """
    try:
        await _apply(pool, journalled, applier, warrant, recovering=False)
    except MelraError as error:
        if not _may_have_begun(error):
            raise
        await roll_forward(pool, journalled, warrant=warrant)


async def roll_forward(
    pool: Pool, journalled: Journalled, begun_at: str | None = None, *, warrant: Warrant = unconditional
) -> None:
    """With `begun_at`, so much time may have passed that the set has landed whole and been reverted."""
    for tries_left in reversed(range(_ROLL_FORWARD_TRIES)):
        with await pool.one_shot("writer") as executor:
            try:
                await _apply(pool, journalled, executor.channel, warrant, recovering=True, begun_at=begun_at)
                return
            except (StoreUnavailable, LeaseLost):
                raise
            except MelraError as error:
                if not (tries_left and _may_have_begun(error)):
                    raise Unsettled(
                        "interrupted_mutation_requires_reconciliation",
                        f"Applying the changes was interrupted and cannot be finished ({error.code}).",
                        UNKNOWN_FIX,
                    ) from None


def _may_have_begun(error: MelraError) -> bool:
    return isinstance(error, ExecutorFault) or error.code == HALF_APPLIED


async def _apply(
    pool: Pool,
    journalled: Journalled,
    applier: Channel | None,
    warrant: Warrant,
    *,
    recovering: bool,
    begun_at: str | None = None,
) -> None:
    if applier is None:
        with await pool.one_shot("writer") as executor:
            return await _apply(pool, journalled, executor.channel, warrant, recovering=recovering)
    change_set = journalled.change_set
    change_set.require_roots_of(pool.site)
    order = {
        "type": "apply",
        "id": journalled.task_id,
        "changes": change_set.changes,
        "rename": change_set.rename,
        "recovering": recovering,
        # A stamp is cut to the millisecond.
        "begunNs": begun_at and round(datetime.fromisoformat(begun_at).timestamp() * 1000 + 1) * 10**6,
        "timesBefore": change_set.times_before if begun_at else [],
    }
    frames = bytearray(frame(order | await warrant()))
    wanted = {
        after.sha256
        for path, _, after in change_set.changes
        if after and not is_carried(path, change_set.rename)
    }
    for sha256, _ in change_set.contents:
        if sha256 not in wanted:
            continue
        frames += frame({"type": "content", "sha256": sha256})
        async for piece in journalled.content(sha256):
            frames += frame({"type": "data", "last": False}, piece)
            if len(frames) >= CHUNK_BYTES:
                await applier.send_frames(bytes(frames))
                frames.clear()
        frames += frame({"type": "data", "last": True})
    await applier.send_frames(bytes(frames + frame({"type": "end"} | await warrant())))
    await applier.result(_Applied)
    return None
