"""One supervisor: what it holds while idle, and whether that grows while 32 clients keep it at work."""

import argparse
import itertools
import json
import os
import random
import re
import secrets
import statistics
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

import httpx2
import psutil
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.footprint import Footprint, footprint_of, processor_seconds
from benchmarks.support.mcp_servers import MELRA, REPLY_TIMEOUT_S, Server
from benchmarks.support.mixed_work import Agent
from benchmarks.support.report import table, verdict

CLIENTS = 32
# These keep one session throughout, and the others have a new one in each lap. Either could leak.
STAYING = 16
IDLE_MB, IDLE_PERCENT = 200, 1
SETTLE_S = 5
# The run is cut into this many laps. After each, the supervisor is measured at rest.
LAPS = 10
# Each measure's name, and by how much it may grow and still be flat.
MEASURES = {
    "memory_mb": ("Memory of all processes, MB", 10),
    "own_memory_mb": ("Memory of the supervisor alone, MB", 5),
    "descriptors": ("Descriptors", 4),
    "processes": ("Processes", 1),
    "threads": ("Threads", 4),
    "scratch_files": ("Scratch files and folders", 4),
    "scratch_mb": ("Scratch, MB", 0.1),
    "log_mb": ("The database's write-ahead log, MB", 1),
}


@dataclass(frozen=True)
class Supervisor:
    process: psutil.Process
    scratch: Path
    url: str
    token: str

    async def footprint(self) -> Footprint:
        places = self.scratch / "home", self.scratch / "tmp"
        return await trio.to_thread.run_sync(footprint_of, self.process, *places)

    @asynccontextmanager
    async def client(self, mode: str) -> AsyncIterator[Server]:
        headers = {"Authorization": f"Bearer {self.token}"}
        # There is no TLS here, and loading the system's certificates would cost more than the work.
        http = httpx2.AsyncClient(headers=headers, timeout=REPLY_TIMEOUT_S, trust_env=False, verify=False)
        transport = streamable_http_client(f"{self.url}/mcp", http_client=http)
        async with http, Client(transport, mode=mode, validate_tool_results=False) as client:
            yield Server(client, self.scratch / "workspace")


@asynccontextmanager
async def supervisor_in(scratch: Path) -> AsyncIterator[Supervisor]:
    for name in ("workspace", "tmp"):
        (scratch / name).mkdir()
    (scratch / "workspace" / ".env").write_text("KEY=hidden")
    (scratch / "policy.json").write_text(json.dumps({"preset": "coding"}))
    token, log = secrets.token_hex(), scratch / "log"
    settings = {
        "HOME": scratch / "home",
        "WORKSPACE": scratch / "workspace",
        "POLICY": scratch / "policy.json",
    }
    settings |= {"HTTP_TOKEN": token, "HARNESS_TOOLS": 1}
    environment = {f"MELRA_{name}": str(value) for name, value in settings.items()}
    environment |= {"PATH": os.environ["PATH"], "HOME": str(Path.home()), "TMPDIR": str(scratch / "tmp")}
    argv = [MELRA, "serve", "--http", "--port", "0", "--log-format", "json"]
    with log.open("wb") as stderr:
        async with trio.open_nursery() as nursery:
            process = await nursery.start(
                partial(trio.run_process, argv, env=environment, stdin=DEVNULL, stderr=stderr)
            )
            while not (url := re.search(r'"url": ?"([^"]+)"', log.read_text())):  # noqa: ASYNC110
                await trio.sleep(0.1)
            yield Supervisor(psutil.Process(process.pid), scratch, url[1], token)
            nursery.cancel_scope.cancel()


async def idle(supervisor: Supervisor, when: str, seconds: float) -> list[tuple[str, ...]]:
    """With one client connected, as when an agent waits for its user."""
    async with supervisor.client("legacy") as melra:
        for tool, arguments in (("list_files", {}), ("run_command", {"command": "pwd"})):
            (await melra.call(tool, **arguments)).with_status("verified_success")
        await trio.sleep(SETTLE_S)
        started, before = trio.current_time(), processor_seconds(supervisor.process)
        await trio.sleep(seconds)
        percent = 100 * (processor_seconds(supervisor.process) - before) / (trio.current_time() - started)
        held = await supervisor.footprint()
    memory = f"{held.memory_mb:.0f} MB in {held.processes} processes"
    return [
        (f"Memory, {when}", memory, f"under {IDLE_MB} MB", verdict(held.memory_mb < IDLE_MB)),
        (
            *(f"Processor over {seconds:g} s, {when}", f"{percent:.2f}% of a core"),
            *(f"under {IDLE_PERCENT}%", verdict(percent < IDLE_PERCENT)),
        ),
    ]


async def load(supervisor: Supervisor, minutes: float, pause_s: float) -> tuple[list[tuple[str, ...]], int]:
    rounds, calls, dice = itertools.count(), Counter[str](), random.Random(0)
    at_rest, at_work = [], []

    def connected(number: int) -> AbstractAsyncContextManager[Server]:
        # Half speak the era of the protocol that has sessions, and half the one that has none.
        return supervisor.client("legacy" if number % 2 else "auto")

    async def work(number: int, until: float) -> None:
        async with nullcontext(staying[number]) if number < STAYING else connected(number) as melra:
            agent = Agent(melra, f"client{number}", lambda: dice.uniform(0, 2 * pause_s), calls)
            # The clients are one owner, who may have only 16 jobs.
            one_round = partial(agent.work, with_job=number % 8 < 2)
            await one_round(next(rounds))
            while trio.current_time() < until:
                await one_round(next(rounds))

    async def watch() -> None:
        while True:
            await trio.sleep(SETTLE_S)
            at_work.append(await supervisor.footprint())

    async with AsyncExitStack() as stack:
        staying = [await stack.enter_async_context(connected(number)) for number in range(STAYING)]
        for lap in range(1, LAPS + 1):
            async with trio.open_nursery() as watching:
                watching.start_soon(watch)
                async with trio.open_nursery() as clients:
                    for number in range(CLIENTS):
                        clients.start_soon(work, number, trio.current_time() + minutes * 60 / LAPS)
                watching.cancel_scope.cancel()
            await trio.sleep(SETTLE_S)
            at_rest.append(await supervisor.footprint())
            held = ", ".join(f"{name} {value:.4g}" for name, value in at_rest[-1]._asdict().items())
            print(f"Lap {lap} of {LAPS}, {calls.total():,} calls: {held}", file=sys.stderr)
    return [growth_of(name, at_rest, at_work) for name in MEASURES], calls.total()


def growth_of(measure: str, at_rest: list[Footprint], at_work: list[Footprint]) -> tuple[str, ...]:
    """The first two laps fill caches and pools. The next three are compared with the last three."""
    name, allowed = MEASURES[measure]
    values = [getattr(each, measure) for each in at_rest]
    early, late = statistics.median(values[2:5]), statistics.median(values[-3:])
    peak = max(getattr(each, measure) for each in at_rest + at_work)
    figures = (f"{round(each, 2):g}" for each in (peak, early, late))
    return name, *figures, f"at most {allowed:g} more", verdict(late - early <= allowed)


async def main(minutes: float, pause: float, idle_seconds: float) -> None:
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch)
        async with supervisor_in(scratch) as supervisor:
            resting = await idle(supervisor, "after a start", idle_seconds)
            started = trio.current_time()
            growth, calls = await load(supervisor, minutes, pause)
            elapsed_minutes = (trio.current_time() - started - LAPS * SETTLE_S) / 60
            resting += await idle(supervisor, "after the load", idle_seconds)
        verify = [MELRA, "verify"]
        done = await trio.run_process(verify, env={"MELRA_HOME": str(scratch / "home")}, capture_stdout=True)
        report = json.loads(done.stdout)
        expect("The chain's wholeness", report["complete"], True)
    conditions["Work"] = (
        f"{CLIENTS} clients made {calls:,} calls in {elapsed_minutes:.1f} minutes, each checked, "
        f"and left a whole chain of {report['entries']:,} entries"
    )
    print(table([("Idle", "Measured", "Target", "Result"), *resting]), end="\n\n")
    columns = "Under load", "Highest seen", "After laps 3 to 5", "After laps 8 to 10", "Target", "Result"
    print(table([columns, *growth]), end="\n\n")
    print("\n".join(f"- {name}: {value}" for name, value in conditions.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--pause", type=float, default=0.5, help="mean seconds before each call of a client")
    parser.add_argument("--idle-seconds", type=float, default=30)
    run_benchmark(partial(main, **vars(parser.parse_args())))
