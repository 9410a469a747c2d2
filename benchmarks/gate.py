"""The whole of `melra gate run`, against the bare time of its one check, in a repository of 10,000 files."""

import json
import random
import sys
import time
from pathlib import Path

import trio

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave

FILES = 10_000
FILES_PER_FOLDER = 20
SECONDS = 10
RUNS = Schedule(warm_up_trials=1, blocks=3, trials_per_block=2)
# It waits, so that the ratio shows what the gate adds, and not how the machine's speed wanders.
CHECK = f"#!/bin/sh\nsleep {SECONDS}\nfind src -type f | wc -l\n"
GATE_FILE = f"""
[checks.test]
argv = ["./check"]
evidence = [{{ type = "result_contains", path = "stdout", value = "{FILES}" }}]
"""


async def make_repository(checkout: Path, environment: dict[str, str]) -> None:
    """Packed, as a clone is, with a change to ten files on a branch."""

    async def git(*arguments: str) -> None:
        who = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0")
        await trio.run_process(["git", *who, *arguments], cwd=checkout, env=environment, capture_stdout=True)

    chance = random.Random(0)
    paths = [checkout / f"src/part{n // FILES_PER_FOLDER}/file{n}.txt" for n in range(FILES)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(chance.randbytes(chance.randrange(500, 4500)).hex())
    (checkout / "melra-gate.toml").write_text(GATE_FILE)
    (checkout / "check").write_text(CHECK)
    (checkout / "check").chmod(0o755)
    await git("init", "--quiet", "--initial-branch=main")
    await git("add", "--all")
    await git("commit", "--message=Base")
    await git("checkout", "--quiet", "-b", "change")
    for path in chance.sample(paths, 10):
        path.write_text("changed\n")
    await git("commit", "--all", "--message=Change")
    await git("gc", "--quiet")


async def main() -> None:
    melra = str(Path(sys.executable).with_name("melra"))
    with machine.scratch_folder() as scratch:
        conditions, checkout = machine.describe(scratch), scratch / "checkout"
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(scratch), "MELRA_HOME": str(scratch / "home")}
        await make_repository(checkout, environment)

        async def timed(*argv: str) -> tuple[float, bytes]:
            started = time.perf_counter()
            done = await trio.run_process(
                argv, cwd=checkout, env=environment, capture_stdout=True, capture_stderr=True
            )
            return (time.perf_counter() - started) * 1000, done.stdout

        async def gated() -> float:
            elapsed_ms, output = await timed(melra, "gate", "run", "--base", "main")
            expect("the checks", [each["status"] for each in json.loads(output)["checks"]], ["passed"])
            return elapsed_ms

        async def bare() -> float:
            elapsed_ms, output = await timed("./check")
            expect("the files counted", int(output), FILES)
            return elapsed_ms

        case = f"A check of {SECONDS} s, among {FILES:,} files"
        comparison = Comparison(case, "bare", *await interleave(gated, bare, RUNS), target_ratio=1.1)
    print(markdown([comparison], conditions))


if __name__ == "__main__":
    run_benchmark(main)
