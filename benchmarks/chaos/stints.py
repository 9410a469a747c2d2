"""A stint: a new home and workspace, faults under load, a calm spell, and then the count."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import trio

from benchmarks.chaos import processes
from benchmarks.chaos.clients import PATIENCE_S, Clients
from benchmarks.chaos.effects import WEIGHTS, Job
from benchmarks.chaos.episodes import Episodes
from benchmarks.chaos.judging import CRASH, LEFTOVER, LOST, SUCCESS, Finding, Judge
from benchmarks.chaos.killing import Killer
from benchmarks.chaos.launcher import Launcher
from benchmarks.chaos.site import Site, open_site
from benchmarks.chaos.supervisors import Process, Supervisors
from benchmarks.support.failure import BenchmarkError

SMALL_DISKS = ("small-home", "small-workspace")
Fault = Callable[[Killer, Episodes], Awaitable[None]]

_CLIENTS = 4
# An executor that was killed while idle can still fail the next task that is given to it.
_CALM_TRIES = 10


@dataclass(frozen=True)
class Stint:
    faults: Sequence[Fault] = ()
    patched: Sequence[str] = ()
    on_small_disks: bool = False
    # Each must succeed once the faults are over.
    calm_jobs: Sequence[Job] = tuple(WEIGHTS)
    is_control: bool = False


@dataclass
class Tally:
    findings: list[Finding] = field(default_factory=list)
    hits: Counter[tuple[str, str]] = field(default_factory=Counter)
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)
    codes: Counter[str] = field(default_factory=Counter)
    verified_receipts: int = 0

    def add(self, other: "Tally") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


async def run_stint(stint: Stint, launcher: Launcher, scratch: Path, chance: Random) -> Tally:
    tally = Tally()
    disks = [scratch / name for name in SMALL_DISKS] if stint.on_small_disks else [scratch, scratch]
    with open_site(scratch, *disks) as site:
        supervisors = Supervisors(launcher, site, stint.patched)
        clients = Clients(site, supervisors)
        try:
            async with trio.open_nursery() as serving:
                for _ in range(1 if stint.is_control else 2):
                    serving.start_soon(supervisors.keep_one_running)
                if stint.faults:
                    tally.hits += await _under_load(stint.faults, site, supervisors, clients, chance)
                for job in stint.calm_jobs:
                    await _in_calm(job, clients, chance, must_succeed=not stint.is_control)
                supervisors.close()
                serving.cancel_scope.relative_deadline = PATIENCE_S
            if serving.cancel_scope.cancelled_caught:
                tally.findings.append(Finding(LEFTOVER, "a supervisor outlived the end of its input"))
        finally:
            left = await processes.clear_leftovers(launcher.pid, 0.5 if stint.is_control else 60)
        tally.findings += (Finding(LEFTOVER, each) for each in left)
        await _verify(launcher, site, tally)
        _count(site, supervisors, clients, tally)
    return tally


async def _under_load(
    faults: Sequence[Fault], site: Site, supervisors: Supervisors, clients: Clients, chance: Random
) -> Counter[tuple[str, str]]:
    killer = Killer(site, supervisors, clients, Random(chance.random()))
    episodes = Episodes(site, supervisors, killer, Random(chance.random()))
    async with trio.open_nursery() as load:
        for _ in range(_CLIENTS):
            load.start_soon(clients.keep_busy, Random(chance.random()))
        for fault in faults:
            with trio.move_on_after(PATIENCE_S) as waiting:
                await fault(killer, episodes)
            if waiting.cancelled_caught:
                raise BenchmarkError(f"A fault found nothing to hit. {_symptoms(site, supervisors)}")
        clients.stopping = True
    return killer.hits


async def _in_calm(job: Job, clients: Clients, chance: Random, *, must_succeed: bool) -> None:
    for _ in range(_CALM_TRIES):
        last = (await clients.do(job, chance))[-1]
        if not must_succeed or SUCCESS in (status for _, status in last.endings):
            return
    raise BenchmarkError(f"With the faults over, no {last.kind} succeeds: {last.endings}")


def _symptoms(site: Site, supervisors: Supervisors) -> str:
    return f"Callers heard {dict(supervisors.codes)}, and the log ends: {site.log.read_text()[-2000:]}"


async def _verify(launcher: Launcher, site: Site, tally: Tally) -> None:
    with closing(Process(launcher, site, "verify")) as verify:
        printed = b"".join([data async for data in verify.output])
        await verify.ended()
    if printed and (report := json.loads(printed)).get("verified"):
        tally.verified_receipts += report["counts"]["receipt"]
    else:
        tally.findings.append(Finding(LOST, f"`melra verify` failed: {site.log.read_text()[-300:]}"))


def _count(site: Site, supervisors: Supervisors, clients: Clients, tally: Tally) -> None:
    judge = Judge(site)
    tally.findings += judge.findings(clients.effects)
    tracebacks = site.log.read_text().split("Traceback (most recent call last)")[1:]
    tally.findings += (Finding(CRASH, text[:3000]) for text in tracebacks)
    tally.findings += [Finding(CRASH, "a supervisor stopped by itself")] * supervisors.unprovoked_exits
    tally.codes += supervisors.codes
    for effect in clients.effects:
        for task_id in judge.tasks.keys() & effect.task_ids:
            tally.endings[
                "workflow step" if effect.is_step else effect.kind, judge.tasks[task_id]["status"]
            ] += 1
