"""Whether a step of a workflow costs more in a long run than in a short one."""

from functools import partial
from typing import Any

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import Server, melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave

LONG, SHORT = 500, 50
RUNS = Schedule(warm_up_trials=1, blocks=6, trials_per_block=1)
READ = {"goal": "Read", "operation": {"kind": "file", "action": "read", "path": "a"}}


def chain(length: int) -> dict[str, Any]:
    nodes = [
        {
            "id": f"n{each}",
            "type": "operation",
            "request": READ,
            "dependsOn": [f"n{each - 1}"] if each else [],
        }
        for each in range(length)
    ]
    return {"schemaVersion": "1.0.0", "id": "chain", "version": length, "name": "Chain", "nodes": nodes}


async def ms_per_step(melra: Server, length: int, *, until_blocked: bool) -> float:
    """From planning the run to its end, with the time of every call."""
    planned = await melra.call("melra_workflow_plan", definition=chain(length))
    asked = {"workflowId": planned.with_status("planned")["id"], "untilBlocked": until_blocked}
    elapsed_ms = planned.elapsed_ms
    for _ in range(1 if until_blocked else length):
        elapsed_ms += (await melra.call("melra_workflow_advance", **asked)).elapsed_ms
    run = (await melra.call("melra_workflow_status", workflowId=asked["workflowId"])).with_status(
        "verified_complete"
    )
    expect("the tasks", sum(len(node["taskIds"]) for node in run["nodes"].values()), length)
    return elapsed_ms / length


async def main() -> None:
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch)
        async with melra_server(scratch) as melra:
            (melra.workspace / "a").write_text("x" * 4096)
            comparisons = []
            for case, until_blocked in ("`untilBlocked`", True), ("a call for each step", False):
                long, short = (
                    partial(ms_per_step, melra, each, until_blocked=until_blocked) for each in (LONG, SHORT)
                )
                timings = await interleave(long, short, RUNS)
                comparisons.append(
                    Comparison(f"A step of {LONG}, {case}", f"a step of {SHORT}", *timings, 1.5)
                )
    print(markdown(comparisons, conditions))


if __name__ == "__main__":
    run_benchmark(main)
