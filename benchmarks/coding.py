"""What the `coding` preset adds to real work, against the same work with no MELRA."""

import json
import os
import re
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import trio

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import Server, melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave

INPUTS = Path(__file__).with_name("inputs")
SUITE = ("/usr/bin/python3", "-m", "unittest", "-q")
INSTALL = ("npm", "install", "--offline", "--no-audit", "--no-fund")
SOUGHT = "function debounceTime"

LONG_RUNS = Schedule(warm_up_trials=1, blocks=6, trials_per_block=1)
TRIVIAL_COMMANDS = Schedule(warm_up_trials=5, blocks=6, trials_per_block=8, gap_s=0.2)
SEARCHES = Schedule(warm_up_trials=3, blocks=4, trials_per_block=10)


async def bare(folder: Path, *argv: str, **variables: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = await trio.run_process(
        argv, cwd=folder, env=os.environ | variables, capture_stdout=True, capture_stderr=True, check=False
    )
    elapsed_ms, said = (time.perf_counter() - started) * 1000, (done.stdout + done.stderr).decode()
    expect(f"{argv[0]} ({said[-500:]!r})", done.returncode, 0)
    return elapsed_ms, said


async def inside(melra: Server, *argv: str) -> tuple[float, str]:
    reply = await melra.call("run_command", command=argv[0], args=argv[1:])
    result = reply.with_status("verified_success")["result"]
    return reply.elapsed_ms, result["stdout"] + result["stderr"]


async def make_repository(folder: Path) -> None:
    (folder / ".gitignore").write_text("node_modules/\n__pycache__/\n.env\n")
    (folder / ".env").write_text("TOKEN=hidden\n")
    await bare(folder, "git", "init", "-q")
    await bare(folder, "git", "add", "-A")


async def compare_suite(scratch: Path) -> Comparison:
    await bare(scratch, sys._base_executable, "-m", "venv", "pip")
    download = ("download", "-q", "--no-deps", "--no-binary", "more-itertools", "-d", "sdist")
    await bare(
        scratch, str(scratch / "pip/bin/python"), "-m", "pip", *download, "-r", str(INPUTS / "sdist.txt")
    )
    [sdist] = (scratch / "sdist").iterdir()
    async with melra_server(scratch / "suite", "coding") as melra:
        await bare(melra.workspace, "tar", "xf", str(sdist), "--strip-components=1", "--no-same-owner")
        await make_repository(melra.workspace)
        counts = set()

        async def trial(run: partial) -> float:
            elapsed_ms, said = await run()
            counts.add(int(re.search(r"Ran (\d+) tests", said)[1]))
            return elapsed_ms

        runs = partial(inside, melra, *SUITE), partial(bare, melra.workspace, *SUITE)
        timings = await interleave(*(partial(trial, run) for run in runs), LONG_RUNS)
    expect("The number of different test counts", len(counts), 1)
    name = sdist.name.removesuffix(".tar.gz").replace("-", " ").replace("_", "-")
    return Comparison(f"The {counts.pop()} tests of {name}", "bare", *timings, target_ratio=1.05)


async def compare_install_and_search(scratch: Path) -> list[Comparison]:
    cache = {"npm_config_cache": str(scratch / "npm-cache")}
    (scratch / "npm-cache/_cacache").mkdir(parents=True)
    async with melra_server(scratch / "install", "coding", **cache) as melra:
        workspace, modules = melra.workspace, melra.workspace / "node_modules"
        for name in ("package.json", "package-lock.json", ".npmrc"):
            shutil.copy(INPUTS / name, workspace)
        await make_repository(workspace)
        await bare(workspace, "npm", "ci", "--no-audit", **cache)
        count = sum(len(names) for _, _, names in os.walk(modules))

        async def trial(run: partial) -> float:
            shutil.rmtree(modules)
            os.sync()
            elapsed_ms, _ = await run()
            expect("The installed files", sum(len(names) for _, _, names in os.walk(modules)), count)
            return elapsed_ms

        runs = partial(inside, melra, *INSTALL), partial(bare, workspace, *INSTALL, **cache)
        installs = await interleave(*(partial(trial, run) for run in runs), LONG_RUNS)
        modules.rename(workspace / "vendor")
        searches = await compare_search(melra)
    return [
        Comparison(f"Offline `npm install` of {count:,} files", "bare", *installs, target_ratio=1.3),
        Comparison("Search of those files", "ripgrep", *searches, target_ratio=2),
    ]


async def compare_search(melra: Server) -> tuple:
    ripgrep = partial(bare, melra.workspace, "rg", "-nF", SOUGHT, ".")
    expected = len((await ripgrep())[1].splitlines())

    async def ours() -> float:
        reply = await melra.call("search_files", pattern=SOUGHT)
        expect("MELRA's matches", len(reply.with_status("verified_success")["result"]["matches"]), expected)
        return reply.elapsed_ms

    async def theirs() -> float:
        return (await ripgrep())[0]

    return await interleave(ours, theirs, SEARCHES)


async def compare_sizes(scratch: Path) -> Comparison:
    async def trial(melra: Server) -> float:
        # Not known to be a read, so it gets an overlay, and its layer is looked at.
        return (await inside(melra, "true"))[0]

    async with (
        melra_server(scratch / "large", "coding") as large,
        melra_server(scratch / "small", "coding") as small,
    ):
        for melra, count in ((large, 100_000), (small, 100)):
            for number in range(count):
                folder = melra.workspace / f"package{number // 1000}" / f"module{number // 20}"
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{number}.json").write_text(json.dumps(number % 50))
            await make_repository(melra.workspace)
        os.sync()
        timings = await interleave(partial(trial, large), partial(trial, small), TRIVIAL_COMMANDS)
    return Comparison("`true` among 100,000 files", "the same among 100", *timings, target_ratio=1.2)


async def main() -> None:
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch)
        comparisons = [
            await compare_suite(scratch),
            *await compare_install_and_search(scratch),
            await compare_sizes(scratch),
        ]
        versions = [(await bare(scratch, tool, "--version"))[1].splitlines()[0] for tool in ("npm", "rg")]
    conditions["Tools"] = "npm " + ", ".join(versions)
    print(markdown(comparisons, conditions))


if __name__ == "__main__":
    run_benchmark(main)
