"""Faults that last a while. Each lasts until MELRA has been seen to meet it, and may have a kill in it."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

import trio

from benchmarks.chaos import patches
from benchmarks.chaos.killing import Killer
from benchmarks.chaos.site import Site, filler_beside
from benchmarks.chaos.supervisors import Supervisors

_NO_ROOM = ("store_full", "home_unwritable", "ENOSPC")
# Past a lease, an approval, a day, and the time for which the journal is kept.
_JUMPS_S = (120, 3600, 2 * 86_400, 400 * 86_400)
_POLL_S = 0.01


class Episodes:
    def __init__(self, site: Site, supervisors: Supervisors, killer: Killer, chance: Random) -> None:
        self._site, self._supervisors, self._killer, self._chance = site, supervisors, killer, chance

    async def full_home(self) -> None:
        await self._fill(self._site.home)

    async def full_workspace(self) -> None:
        await self._fill(self._site.workspace)

    async def _fill(self, folder: Path) -> None:
        await self._let_work_go_on()
        # What is left shrinks, so that writes of every size are the first to fail.
        spare_bytes = self._chance.choice((0, 16 << 10, 256 << 10))
        with filler_beside(folder).open("wb") as filler:

            def top_up() -> None:
                nonlocal spare_bytes
                space, spare_bytes = os.statvfs(folder), spare_bytes * 49 // 50
                if (free := space.f_bavail * space.f_frsize - spare_bytes) > 0:
                    # Someone else may have taken some of it meanwhile.
                    with suppress(OSError):
                        os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, free)

            await self._until_heard(_NO_ROOM, top_up)
            await self._perhaps_kill()
        filler_beside(folder).unlink()

    async def locked_database(self) -> None:
        await self._let_work_go_on()
        with self._site.connect("rw") as store:
            while not store.in_transaction:
                with suppress(sqlite3.OperationalError):
                    store.execute("BEGIN IMMEDIATE")
                await trio.sleep(_POLL_S)
            await self._until_heard(("store_locked",))
            await self._perhaps_kill()

    async def jumping_clock(self) -> None:
        jump_s = self._chance.choice(_JUMPS_S)
        for offset_s in (jump_s, -jump_s, 0):
            await self._let_work_go_on()
            patches.clock_offset_s.value = offset_s
            await self._let_work_go_on()
            await self._killer.kill_one()

    async def _let_work_go_on(self) -> None:
        await self._supervisors.answered(self._chance.randint(3, 10))
        await trio.sleep(self._chance.uniform(0, 0.03))

    async def _until_heard(
        self, codes: tuple[str, ...], meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        def heard() -> int:
            return sum(self._supervisors.codes[code] for code in codes)

        wanted = heard() + self._chance.randint(1, 4)
        while heard() < wanted:
            meanwhile()
            await trio.sleep(_POLL_S)

    async def _perhaps_kill(self) -> None:
        if self._chance.random() < 0.5:
            await self._killer.kill_a_supervisor_now()
            await trio.sleep(self._chance.uniform(0, 0.5))
