"""What a million receipts cost: effects and start-up against an empty home, and `melra verify`."""

import argparse
import base64
import itertools
import json
import os
import random
import resource
import sqlite3
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

import psutil
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from benchmarks.effects import FILE_TO_READ, FILE_TO_WRITE, melra_pwd, melra_read, new_content, text_on_disk
from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.many_receipts import home_with
from benchmarks.support.mcp_servers import MELRA, Server, melra_server
from benchmarks.support.report import Comparison, markdown, table, verdict
from benchmarks.support.timing import Schedule, interleave
from melra.contract.canonical import canonical
from melra.store.keys import trusted_keys

STARTS = Schedule(warm_up_trials=1, blocks=6, trials_per_block=2)
FILE_CALLS = Schedule(warm_up_trials=50, blocks=10, trials_per_block=100)
COMMANDS = Schedule(warm_up_trials=3, blocks=4, trials_per_block=8, gap_s=0.2)
SLOWDOWN, OVER_BARE = 1.2, 2
# Memory is flat if its peak is within this of what it was a tenth of the way through.
GROWTH_MB = 5
# The bare signatures are checked in bursts all through the run, so that drift in the machine hits both.
BURST, BURST_GAP_S = 250, 0.5


async def start(folder: Path) -> float:
    started = time.perf_counter()
    async with melra_server(folder, "coding") as melra:
        tools = (await melra.client.list_tools()).tools
        expect("`read_file` among the tools", any(tool.name == "read_file" for tool in tools), True)
        return (time.perf_counter() - started) * 1000


async def write(melra: Server) -> float:
    reply = await melra.call("write_file", path=FILE_TO_WRITE, content=(content := new_content()))
    reply.with_status("verified_success")
    expect("The write", text_on_disk(melra.workspace / FILE_TO_WRITE), content)
    return reply.elapsed_ms


async def compare_homes(full: Path, empty: Path) -> list[Comparison]:
    starts = await interleave(partial(start, full), partial(start, empty), STARTS)
    timings, content = {"From `serve` to `tools/list`": starts}, new_content()
    async with melra_server(full, "coding") as one, melra_server(empty, "coding") as other:
        for melra in (one, other):
            (melra.workspace / FILE_TO_READ).write_text(content)
        read = partial(melra_read, content=content, paths=itertools.repeat(FILE_TO_READ))
        cases = ("Read 4 KB", read, FILE_CALLS), ("Write 4 KB", write, FILE_CALLS)
        for name, trial, schedule in (*cases, ("`pwd`, 200 ms apart", melra_pwd, COMMANDS)):
            timings[name] = await interleave(partial(trial, one), partial(trial, other), schedule)
    return [Comparison(name, "a new home", *pair, target_ratio=SLOWDOWN) for name, pair in timings.items()]


class BareSignatures:
    """Receipts from all along the chain, made ready, so that nothing is timed but Ed25519."""

    def __init__(self, home: Path) -> None:
        self._key = load_pem_public_key(trusted_keys(home).pem.encode())
        with closing(sqlite3.connect(home / "melra.sqlite")) as database:
            [(chain, self.entries)] = database.execute("SELECT chain, count(*) FROM chain_entries GROUP BY 1")
            sql = "SELECT line FROM chain_entries WHERE chain = ? AND sequence = ?"
            places = random.Random(0).choices(range(1, self.entries + 1), k=BURST)
            entries = [json.loads(database.execute(sql, (chain, at)).fetchone()[0]) for at in places]
        self._signed = [
            (base64.b64decode(each.pop("signature")["value"]), canonical(each)) for each in entries
        ]
        self.checked, self._wall_s, self._processor_s = 0, 0.0, 0.0

    def check_some(self) -> None:
        wall, processor = time.perf_counter(), time.process_time()
        for signature, data in self._signed:
            self._key.verify(signature, data)
        self._wall_s += time.perf_counter() - wall
        self._processor_s += time.process_time() - processor
        self.checked += BURST

    def seconds_for_all(self) -> tuple[float, float]:
        return self._wall_s * self.entries / self.checked, self._processor_s * self.entries / self.checked


def time_verify(home: Path) -> list[tuple[str, ...]]:
    bare, resident_mb = BareSignatures(home), []
    argv, started = [MELRA, "verify"], time.perf_counter()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with Popen(argv, env={"MELRA_HOME": str(home), "TERM": os.environ.get("TERM", "")}, stdout=PIPE) as run:
        while run.poll() is None:
            bare.check_some()
            resident_mb.append(psutil.Process(run.pid).memory_info().rss / 1e6)
            with suppress(TimeoutExpired):
                run.wait(BURST_GAP_S)
        wall_s, report = time.perf_counter() - started, json.loads(run.stdout.read() or "{}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    found = run.returncode, report.get("complete"), report.get("entries")
    expect("`melra verify`'s exit code, wholeness and entries", found, (0, True, bare.entries))
    ours = wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    early_mb, peak_mb = resident_mb[len(resident_mb) // 10], max(resident_mb)
    return [
        (f"`melra verify`, {bare.entries:,} entries", "Measured", "Against", "Target", "Result"),
        *(
            (
                *(name, f"{seconds:.1f} s", f"bare signatures: {bare_s:.1f} s, so {seconds / bare_s:.2f}x"),
                *(f"at most {OVER_BARE}x", verdict(seconds <= bare_s * OVER_BARE)),
            )
            for name, seconds, bare_s in zip(
                ("Wall time", "Processor time"), ours, bare.seconds_for_all(), strict=True
            )
        ),
        (
            *("Peak resident memory", f"{peak_mb:.1f} MB", f"a tenth of the way through: {early_mb:.1f} MB"),
            *(f"at most {GROWTH_MB} MB more", verdict(peak_mb <= early_mb + GROWTH_MB)),
        ),
    ]


async def main(receipts: int, only: str | None) -> None:
    full = await home_with(receipts)
    with machine.scratch_folder() as empty:
        size_gb = (full / "melra-home" / "melra.sqlite").stat().st_size / 1e9
        conditions = machine.describe(empty) | {"History": f"{receipts:,} receipts, in {size_gb:.1f} GB"}
        if only != "verify":
            print(markdown(await compare_homes(full, empty), conditions), end="\n\n", flush=True)
    if only != "effects":
        print(table(time_verify(full / "melra-home")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--receipts", type=int, default=1_000_000)
    parser.add_argument("--only", choices=("effects", "verify"))
    run_benchmark(partial(main, **vars(parser.parse_args())))
