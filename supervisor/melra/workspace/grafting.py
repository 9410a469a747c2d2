"""Have scratch folders and caches moved from a command's layer to where they are kept."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.sandbox.pool import Pool
from melra.workspace.lock import WorkspaceLock
from melra_executors.failure import os_failure
from melra_executors.grafting import MERGE


class Graft(NamedTuple):
    upper: Path
    target: Path
    # Each folder, with whether it is merged, replaced or removed.
    folders: Sequence[tuple[str, str]]


class _Grafted(Wire):
    pass


async def graft(pool: Pool, grafts: Sequence[Graft]) -> None:
    with await pool.one_shot("writer") as executor, ExitStack() as opened:
        await executor.channel.send({"type": "graft", "grafts": [each.folders for each in grafts]})
        for folder in (end for each in grafts for end in (each.upper, each.target)):
            try:
                fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                opened.callback(os.close, fd)
                await executor.channel.hand_over(fd)
            except OSError as error:
                raise MelraError.of(os_failure(error.errno, str(folder))) from None
        await executor.channel.result(_Grafted)


async def keep_caches(pool: Pool, layers: Path, lock: WorkspaceLock) -> None:
    """Add what a command put in its caches to the workspace's own. Failing to costs only time."""
    grafts = []
    for cache in pool.site.furnishings.caches:
        upper = layers / f"{cache.name}-upper"
        with suppress(OSError):
            if os.listdir(upper):
                grafts.append(Graft(upper, pool.site.caches / cache.name, [(".", MERGE)]))
    if grafts:
        with suppress(MelraError):
            async with lock:
                with trio.CancelScope(shield=True):
                    await graft(pool, grafts)
