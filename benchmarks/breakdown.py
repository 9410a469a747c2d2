"""Where the time of a read, a write and a paced command goes, under the `coding` preset."""

import itertools
import json
import sys
from functools import partial

import trio

from benchmarks import effects
from benchmarks.support import machine, sampled_server
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import melra_server
from benchmarks.support.timing import Trial

FILE_CALLS = 500
COMMANDS = 80
OUTSIDE = "The client, and the pipes to it"


async def seconds_for(trial: Trial, count: int, gap_s: float = 0) -> float:
    samples_ms = []
    for _ in range(sampled_server.WARM_UP_CALLS + count):
        await trio.sleep(gap_s)
        samples_ms.append(await trial())
    return sum(samples_ms[-count:]) / 1000


async def main() -> None:
    with machine.scratch_folder() as scratch:
        conditions, report = machine.describe(scratch), scratch / "samples.json"
        program = (sys.executable, "-P", sampled_server.__file__, str(report))
        async with melra_server(scratch, "coding", program=program) as melra:
            (melra.workspace / effects.FILE_TO_READ).write_text(content := effects.new_content())
            read = partial(effects.melra_read, melra, content, itertools.repeat(effects.FILE_TO_READ))
            pwd = partial(effects.melra_pwd, melra)
            totals = {
                "read_file": await seconds_for(read, FILE_CALLS),
                "write_file": await seconds_for(partial(effects.melra_write, melra), FILE_CALLS),
                "run_command": await seconds_for(pwd, COMMANDS, effects.PACED_COMMANDS.gap_s),
            }
        seconds = json.loads(report.read_text())
    expect("The tools that were sampled", list(seconds), list(totals))
    for tool, total in totals.items():
        seconds[tool][OUTSIDE] = total - sum(seconds[tool].values())
    print("| Share of the time | Read 4 KB | Write 4 KB | `pwd`, 200 ms apart |\n|-|-|-|-|")
    for part in (OUTSIDE, *sampled_server.PARTS):
        shares = (f"{seconds[tool].get(part, 0) / total:.0%}" for tool, total in totals.items())
        print(f"| {part} | {' | '.join(shares)} |")
    print("", *(f"- {name}: {value}" for name, value in conditions.items()), sep="\n")


if __name__ == "__main__":
    run_benchmark(main)
