"""SIGKILL, for a supervisor or one of its executors.

Some states last a millisecond, and chance alone would seldom hit them. So the seed picks a state to wait
for, as well as the victim and the delay.
"""

import os
import sqlite3
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import trio

from benchmarks.chaos import processes
from benchmarks.chaos.clients import Clients
from benchmarks.chaos.effects import Effect
from benchmarks.chaos.site import Site
from benchmarks.chaos.supervisors import Supervisor, Supervisors
from melra_executors import linux

# In the order in which a task meets them.
STATES = ("starting", "idle", "running", "applying", "half landed", "verifying")
LANDING = ("applying", "half landed")
SUPERVISOR = "supervisor"

_AIMS = {"any": 8, "starting": 2, "running": 4, "applying": 2, "half landed": 2, "verifying": 2}
_SHARE_OF_SUPERVISORS = 0.4
_SHARE_OF_BUSY_EXECUTORS = 0.8
_POLL_S = 0.006
_WATCH_S = 5
_IN_DELETE = 0x200
_UNDER_WAY = """
    SELECT pid, id, CASE WHEN status = 'running' AND state = 'applying' THEN state ELSE status END
    FROM leases JOIN tasks ON id = substr(resource, -36) LEFT JOIN change_sets ON task_id = id
"""


class _Task(NamedTuple):
    supervisor: Supervisor
    state: str
    effect: Effect | None


class Killer:
    def __init__(self, site: Site, supervisors: Supervisors, clients: Clients, chance: Random) -> None:
        self._site, self._supervisors, self._clients, self._chance = site, supervisors, clients, chance
        # By victim, and by the furthest state among its supervisor's tasks.
        self.hits = Counter[tuple[str, str]]()
        self._store: sqlite3.Connection | None = None
        self._reading = ExitStack()

    async def kill_one(self, aim: str | None = None, *, supervisor: bool | None = None) -> None:
        # One draw, so that the later kills of a seed do not depend on how many tries this one takes.
        chance = Random(self._chance.random())
        aim = aim or chance.choices(list(_AIMS), list(_AIMS.values()))[0]
        if supervisor is None:
            supervisor = chance.random() < _SHARE_OF_SUPERVISORS
        with self._reading:
            while not await self._try(aim, supervisor, chance):  # noqa: ASYNC110  # Each try is new.
                await trio.sleep(_POLL_S)

    async def kill_until_hit(self, aim: str, *, supervisor: bool) -> None:
        """A state can pass between the look and the kill. Such a kill counts, and another follows."""
        wanted = LANDING if aim in LANDING else (aim,)
        while not any((role == SUPERVISOR) == supervisor and state in wanted for role, state in self.hits):
            await self.kill_one(aim, supervisor=supervisor)

    async def kill_a_supervisor_now(self) -> None:
        chance = Random(self._chance.random())
        with self._reading:
            if living := self._living():
                await self._strike(chance.choice(living), True, chance)

    async def _try(self, aim: str, whole: bool, chance: Random) -> bool:
        living = self._living()
        if aim == "starting" and (starting := [each for each in living if not each.ready]):
            await trio.sleep(chance.uniform(0, 0.3))
            return await self._strike(starting[0], whole, chance)
        if aim in ("any", "starting"):
            await self._supervisors.answered(chance.randint(1, 3))
            await trio.sleep(chance.uniform(0, 0.03))
            return bool(living) and await self._strike(chance.choice(living), whole, chance)
        wanted = "applying" if aim == "half landed" else aim
        tasks = [task for task in self._under_way() if task.state == wanted]
        if aim == "half landed":
            tasks = [task for task in tasks if task.effect and "old/0" in task.effect.before]
        if not tasks:
            return False
        task = chance.choice(tasks)
        if aim == "running":
            await trio.sleep(chance.uniform(0, 0.05))
        return await self._strike(
            task.supervisor, whole, chance, task.effect if aim == "half landed" else None
        )

    async def _strike(
        self, supervisor: Supervisor, whole: bool, chance: Random, landing: Effect | None = None
    ) -> bool:
        with ExitStack() as stack:
            role, pidfd = SUPERVISOR, supervisor.pidfd
            if not whole:
                if not (executor := self._choose(supervisor, chance, writer=landing is not None)):
                    return False
                role, pidfd = executor.role, stack.enter_context(processes.held(executor.process))
            if landing and not await _sees_a_removal(self._site.workspace / landing.name / "old"):
                return False
            state = None if landing else self._state_of(supervisor)
            # Once it is out of this list, its pidfd has been closed.
            if not (supervisor in self._living() and processes.kill(pidfd)):
                return False
        if landing and self._is_half_landed(landing):
            state = "half landed"
        self.hits[role, state or self._state_of(supervisor)] += 1
        supervisor.killed = whole
        return True

    def _living(self) -> list[Supervisor]:
        return [each for each in self._supervisors.living.values() if not each.killed]

    def _choose(self, supervisor: Supervisor, chance: Random, *, writer: bool) -> processes.Executor | None:
        found = processes.executors(self._supervisors.launcher.pid, supervisor.pid)
        busy = [each for each in found if each.busy]
        if writer:
            found = [each for each in busy if each.role == "writer fork"]
        elif busy and chance.random() < _SHARE_OF_BUSY_EXECUTORS:
            found = busy
        return chance.choice(found) if found else None

    def _is_half_landed(self, effect: Effect) -> bool:
        """Just after the kill. Recovery may be at work already, and take a file from under this look."""
        try:
            return self._site.files(effect.name) != effect.after
        except OSError:
            return True

    def _state_of(self, supervisor: Supervisor) -> str:
        states = [task.state for task in self._under_way() if task.supervisor is supervisor]
        return max(states, key=STATES.index, default="idle") if supervisor.ready else "starting"

    def _under_way(self) -> list[_Task]:
        living = self._supervisors.living
        # There may be no store yet, or no room to open it.
        with suppress(sqlite3.Error):
            if self._store is None:
                # Closed after each kill, or SQLite would never have to recover its log.
                self._store = self._reading.enter_context(self._site.connect())
                self._reading.callback(setattr, self, "_store", None)
            return [
                _Task(living[pid], state, self._clients.by_task.get(task_id))
                for pid, task_id, state in self._store.execute(_UNDER_WAY).fetchall()
                if pid in living and not living[pid].killed and state in STATES
            ]
        return []


async def _sees_a_removal(folder: Path) -> bool:
    """A set lands by its removals first."""
    news = linux.inotify()
    try:
        with suppress(FileNotFoundError), trio.move_on_after(_WATCH_S):
            linux.watch(news, str(folder), _IN_DELETE)
            await trio.lowlevel.wait_readable(news)
            return True
        return False
    finally:
        os.close(news)
