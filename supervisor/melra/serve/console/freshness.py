"""Keep the index up to date while somebody looks, and tell a page whether anything has changed."""

from contextlib import suppress

import trio

from melra.contract.canonical import JsonObject, digest
from melra.store.database import StoreUnavailable
from melra.store.store import Records, Store

# Effects wait for a batch, in this process and in others.
_BATCH, _BATCH_SECONDS = 500, 0.02
# Longer than another process waits between its tries at the lock, so that it is sure of a turn.
_PAUSE_SECONDS = 0.025
# What is left after this is for the next request.
_PATIENCE_SECONDS = 1


async def catch_up(store: Store) -> bool:
    """Whether the index now has every task. On a full disk it is read as it stands."""
    with trio.move_on_after(_PATIENCE_SECONDS), suppress(StoreUnavailable):
        while await store.read(_is_behind):
            if await store.write(_index_some, durable=False):
                await trio.sleep(_PAUSE_SECONDS)
        return True
    return False


def _index_some(records: Records) -> bool:
    """Whether any are left."""
    records.tasks.index.catch_up(_BATCH, _BATCH_SECONDS)
    return _is_behind(records)


def _is_behind(records: Records) -> bool:
    return records.tasks.index.is_behind()


async def pulse(store: Store, workspace: str) -> JsonObject:
    """Its `state` differs after any change to a task, a run or a chain, by any process of any host."""

    def state(records: Records) -> str:
        runs = records.workflows
        marks = records.tasks.index.version(), records.chain.signed_heads()
        return digest([*marks, runs.last_planned_at(workspace), *map(list, runs.open_versions(workspace))])

    is_complete = await catch_up(store)
    return {"state": await store.read(state), "indexing": not is_complete}
