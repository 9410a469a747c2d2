"""How long `melra status` and `melra tasks` take with a large store, against importing two libraries."""

import json
import sqlite3
import sys
import time
import uuid
from contextlib import closing
from functools import partial
from pathlib import Path

import trio

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave

TASKS = 100_000
STARTS = Schedule(warm_up_trials=3, blocks=4, trials_per_block=8)
PEER = "import pydantic, trio"


async def fill_store(scratch: Path) -> dict[str, str]:
    """One real task, copied under new ids. Returns the environment that finds the store."""
    async with melra_server(scratch, "coding") as melra:
        (await melra.call("run_command", command="sh", args=["-c", "echo > a"])).with_status(
            "verified_success"
        )
    with closing(sqlite3.connect(scratch / "melra-home" / "melra.sqlite")) as database, database:
        [row] = database.execute("SELECT * FROM tasks")
        copies = ((str(uuid.uuid4()), *row[1:]) for _ in range(TASKS - 1))
        database.executemany(f"INSERT INTO tasks VALUES ({', '.join('?' * len(row))})", copies)
    places = {"HOME": scratch / "melra-home", "WORKSPACE": melra.workspace, "POLICY": scratch / "policy.json"}
    return {f"MELRA_{name}": str(path) for name, path in places.items()}


async def timed(argv: list[str], environment: dict[str, str]) -> tuple[float, bytes]:
    started = time.perf_counter()
    done = await trio.run_process(argv, env=environment, capture_stdout=True)
    return (time.perf_counter() - started) * 1000, done.stdout


async def main() -> None:
    melra = str(Path(sys.executable).with_name("melra"))
    with machine.scratch_folder() as scratch:
        conditions, environment = machine.describe(scratch), await fill_store(scratch)

        async def ours(command: str) -> float:
            elapsed_ms, output = await timed([melra, command], environment)
            found = json.loads(output)["tasks"]
            expect(command, *((len(found), 20) if command == "tasks" else (sum(found.values()), TASKS)))
            return elapsed_ms

        async def peer() -> float:
            return (await timed([sys.executable, "-c", PEER], environment))[0]

        comparisons = [
            Comparison(
                f"`melra {command}`, {TASKS:,} tasks",
                f"`{PEER}`",
                *await interleave(partial(ours, command), peer, STARTS),
                target_ratio=1.5,
            )
            for command in ("status", "tasks")
        ]
    print(markdown(comparisons, conditions))


if __name__ == "__main__":
    run_benchmark(main)
