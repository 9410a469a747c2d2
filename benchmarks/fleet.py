"""What PostgreSQL costs an effect, and what more workers gain."""

import itertools
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import trio

from benchmarks import effects
from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave
from tests.support.fleet import Fleet, said
from tests.support.postgres import Server, scratch_server
from tests.support.records import until
from tests.support.site import command
from tests.support.workflows import client, op

WORKFLOWS, STEPS, STEP_SECONDS, RUNS_AT_ONCE = 24, 2, 1, 2
BATCHES = Schedule(warm_up_trials=0, blocks=3, trials_per_block=1)


async def compare_effects(scratch: Path, server: Server) -> list[Comparison]:
    url, content = server.new_database().url, effects.new_content()
    async with (
        melra_server(scratch / "postgres", MELRA_DATABASE_URL=url) as shared,
        melra_server(scratch / "sqlite") as alone,
    ):
        both, paths = (shared, alone), itertools.repeat(effects.FILE_TO_READ)
        for each in both:
            (each.workspace / effects.FILE_TO_READ).write_text(content)
        cases = {
            "Read 4 KB": (partial(effects.melra_read, content=content, paths=paths), effects.FILE_CALLS),
            "Approved write of 4 KB": (effects.melra_approved_write, effects.FILE_CALLS),
            "`pwd`, 200 ms apart": (effects.melra_pwd, effects.PACED_COMMANDS),
        }
        return [
            Comparison(
                case, "on SQLite", *await interleave(*(partial(trial, each) for each in both), turns), 1.5
            )
            for case, (trial, turns) in cases.items()
        ]


async def ms_for_a_batch(scratch: Path, server: Server, workers: int) -> float:
    """From planning the first run to the end of the last, with the workers up and warm. Each is a host."""
    (folder := scratch / f"batch-{time.monotonic_ns()}").mkdir()
    wait = command("sleep", str(STEP_SECONDS))
    steps = [op(f"n{each}", wait, *([f"n{each - 1}"] if each else [])) for each in range(STEPS)]
    with closing(Fleet(folder, server.new_database())) as fleet:
        planner, *hosts = (fleet.host(str(number), "shared") for number in range(workers + 1))
        async with client(planner) as agent:
            for host in hosts:
                fleet.start(host, "worker", "--runs", RUNS_AT_ONCE)
            await until(lambda: all("working on" in said(host) for host in hosts))

            async def finish(runs: int) -> dict[str, int]:
                for _ in range(runs):
                    await agent.plan(*steps)
                while {"planned", "running"} & (counts := await agent.workflows.counts()).keys():  # noqa: ASYNC110
                    await trio.sleep(0.05)
                return dict(counts)

            # A process's first plan and first command load modules and start sandboxes.
            await finish(warm_up := workers * RUNS_AT_ONCE)
            started = time.perf_counter()
            counts = await finish(WORKFLOWS)
            elapsed_ms = (time.perf_counter() - started) * 1000
    expect("the runs", counts, {"verified_complete": warm_up + WORKFLOWS})
    return elapsed_ms


async def main() -> None:
    with machine.scratch_folder() as scratch, scratch_server(durable=True, within=scratch.parent) as server:
        conditions = machine.describe(scratch)
        with server.admin() as admin:
            conditions["Database"] = f"PostgreSQL {admin.info.parameter_status('server_version')} on loopback"
        comparisons = await compare_effects(scratch, server)
        three, one = (partial(ms_for_a_batch, scratch, server, workers) for workers in (3, 1))
        case = f"{WORKFLOWS} workflows of {STEPS} waits of {STEP_SECONDS} s, on three workers"
        comparisons.append(Comparison(case, "on one", *await interleave(three, one, BATCHES), 1 / 2.5))
    print(markdown(comparisons, conditions))


if __name__ == "__main__":
    run_benchmark(main)
