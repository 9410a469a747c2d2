"""Kills, full disks, a locked database and a jumping clock, under load. Exits 1 unless every count is 0."""

import argparse
import json
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.chaos import parts, report
from benchmarks.chaos.launcher import Launcher, open_launcher
from benchmarks.chaos.stints import SMALL_DISKS, Tally, run_stint
from benchmarks.support import machine
from benchmarks.support.failure import run_benchmark
from melra.sandbox import bwrap_program

SMALL_DISK_BYTES = 96 << 20


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--episodes", type=int, default=10, help="of each other fault")
    parser.add_argument("--controls", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument(
        "--jobs", type=int, default=2, choices=range(1, 17), metavar="N", help="stints at once"
    )
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.kills, options.episodes) < 0:
        parser.error("--kills and --episodes take 0 or more")
    if not (options.kills or options.episodes or options.controls):
        parser.error("that leaves nothing to run")
    return options


def start_worker(number: int, scratch: Path) -> subprocess.Popen[bytes]:
    """As an ordinary user, in namespaces of its own: with two disks that can be filled, and only loopback."""
    argv = [bwrap_program.find(os.environ["PATH"], scratch), "--die-with-parent", "--new-session"]
    argv += ["--unshare-user", "--uid", 1000, "--gid", 1000, "--unshare-net", "--dev-bind", "/", "/"]
    for name in SMALL_DISKS:
        argv += ["--size", SMALL_DISK_BYTES, "--tmpfs", scratch / name]
    argv += [
        sys.executable,
        "-m",
        "benchmarks.faults",
        *sys.argv[1:],
        "--worker",
        number,
        "--scratch",
        scratch,
    ]
    return subprocess.Popen(list(map(str, argv)), stdout=subprocess.PIPE)


async def work(options: argparse.Namespace, launcher: Launcher) -> None:
    stints = list(parts.stints(options.kills, options.episodes, controls=options.controls))
    for name, number, stint in stints[options.worker :: options.jobs]:
        tally = await run_stint(stint, launcher, options.scratch, Random(f"{options.seed} {name} {number}"))
        sys.stdout.buffer.write(pickle.dumps((name, tally)))
        if not stint.is_control:
            print(f"Under {name}: {report.in_brief(tally)}", file=sys.stderr)


def gather(jobs: int) -> tuple[dict[str, Tally], list[str]]:
    tallies, failures = defaultdict[str, Tally](Tally), []
    with ExitStack() as stack:
        workers = []
        for number in range(jobs):
            scratch = stack.enter_context(machine.scratch_folder())
            workers.append(stack.enter_context(start_worker(number, scratch)))
            stack.callback(workers[-1].kill)
        for worker in workers:
            with suppress(EOFError):
                while True:
                    name, tally = pickle.load(worker.stdout)
                    tallies[name].add(tally)
            if worker.wait():
                failures.append("A worker stopped early; its error is above.")
    return tallies, failures


def main() -> int:
    options = parse_options()
    if options.scratch:
        with open_launcher() as launcher:
            run_benchmark(partial(work, options, launcher))
        return 0
    tallies, failures = gather(options.jobs)
    failures += report.failures(tallies)
    if options.json:
        counts = {name: report.as_json(tally) for name, tally in tallies.items()}
        print(json.dumps({"seed": options.seed, "failures": failures, **counts}))
    else:
        print(*report.markdown(tallies), f"Seed: {options.seed}", *failures, sep="\n\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
