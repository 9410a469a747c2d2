"""The console's list and search with 100,000 tasks, against the same with 1,000."""

import json
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import httpx2
import trio

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.many_tasks import DISJOINT, FOLDERS, RARE, fill_as_released
from benchmarks.support.mcp_servers import melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave

FEW, MANY = 1_000, 100_000
SCHEDULE = Schedule(warm_up_trials=10, blocks=4, trials_per_block=25)
TOKEN = "only-for-this-benchmark"
# Each has its query, and how many tasks its page must hold.
CASES = {
    "The list": ({}, 50),
    "A page among the oldest": ({"before": "200"}, 50),
    "A status and a kind": ({"status": "verified", "kind": "file"}, 50),
    "A common word": ({"q": FOLDERS[0]}, 50),
    "The start of many words": ({"q": "par"}, 50),
    "A rare word": ({"q": RARE}, 1),
    "A word that matches nothing": ({"q": "nowhere"}, 0),
    "Two common words that never meet": ({"q": DISJOINT}, 0),
}


@asynccontextmanager
async def console_of(scratch: Path, tasks: int) -> AsyncIterator[httpx2.AsyncClient]:
    scratch.mkdir()
    async with melra_server(scratch, "coding") as melra:
        (await melra.call("write_file", path="a", content="a")).with_status("verified_success")
        (await melra.call("read_file", path="a")).with_status("verified_success")
        (await melra.call("run_command", command="cat", args=["a"])).with_status("verified_success")
    fill_as_released(scratch / "melra-home", tasks)
    places = {"HOME": scratch / "melra-home", "WORKSPACE": melra.workspace, "POLICY": scratch / "policy.json"}
    environment = {f"MELRA_{name}": str(value) for name, value in (places | {"HTTP_TOKEN": TOKEN}).items()}
    argv = [Path(sys.executable).with_name("melra"), "serve", "--http", "--port", "0", "--log-format", "json"]
    run = partial(
        trio.run_process, argv, env=os.environ | environment, stdin=DEVNULL, stderr=PIPE, check=False
    )
    async with trio.open_nursery() as nursery:
        process, log = await nursery.start(run), b""
        while b'"url"' not in log.rpartition(b"\n")[0]:
            log += (more := await process.stderr.receive_some())
            expect(f"the supervisor's log goes on after {log!r}", bool(more), True)
        url = next(line["url"] for line in map(json.loads, log.splitlines()) if "url" in line)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
            yield client
        nursery.cancel_scope.cancel()


async def listed(client: httpx2.AsyncClient, query: dict[str, str]) -> Any:
    return (await client.get("/console/api/tasks", params=query)).json()


async def seconds_to_index(client: httpx2.AsyncClient, tasks: int) -> float:
    started = time.perf_counter()
    while (page := await listed(client, {}))["indexing"]:
        pass
    expect("the tasks", page["total"], tasks)
    return time.perf_counter() - started


async def timed(client: httpx2.AsyncClient, query: dict[str, str], rows: int) -> float:
    started = time.perf_counter()
    page = await listed(client, query)
    elapsed_ms = (time.perf_counter() - started) * 1000
    expect(f"the rows of {query}", len(page["tasks"]), rows)
    return elapsed_ms


async def main() -> None:
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch)
        async with (
            console_of(Path(scratch, "few"), FEW) as few,
            console_of(Path(scratch, "all"), MANY) as many,
        ):
            await seconds_to_index(few, FEW)
            indexing = f"{await seconds_to_index(many, MANY):.1f} s"
            comparisons = []
            for name, case in CASES.items():
                timings = await interleave(partial(timed, many, *case), partial(timed, few, *case), SCHEDULE)
                comparisons.append(Comparison(name, f"{FEW:,} tasks", *timings, target_ratio=2))
    print(markdown(comparisons, conditions | {f"Indexing {MANY:,} tasks, once": indexing}))


if __name__ == "__main__":
    run_benchmark(main)
