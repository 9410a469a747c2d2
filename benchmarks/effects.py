"""What one effect costs with the sandbox, verification and signing on, against peers that do less."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.support import machine, npm
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import FILESYSTEM_SERVER, Server, filesystem_server, melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.sandbox_runtime import SANDBOX_RUNTIME, SandboxRuntime, sandbox_runtime
from benchmarks.support.timing import Schedule, Timings, interleave

FILE_BYTES = 4096
FILE_TO_READ = "read.txt"
FILE_TO_WRITE = "written.txt"
# More than MELRA keeps executors for, so that each read needs a new one.
FOLDERS = 50

FILE_CALLS = Schedule(warm_up_trials=50, blocks=6, trials_per_block=50)
PACED_COMMANDS = Schedule(warm_up_trials=5, blocks=4, trials_per_block=8, gap_s=0.2)
# Blocks are long enough to drain a warm pool, so that the median is the sustained cost.
BACK_TO_BACK_COMMANDS = Schedule(warm_up_trials=5, blocks=2, trials_per_block=30)
STARTS = Schedule(warm_up_trials=1, blocks=10, trials_per_block=1)

_serial_numbers = itertools.count()


def new_content() -> str:
    line = f"Version {next(_serial_numbers)} of a plain text file, with lines of an ordinary length.\n"
    return (line * (FILE_BYTES // len(line) + 1))[:FILE_BYTES]


def text_on_disk(path: Path) -> str | None:
    return path.read_text() if path.exists() else None


async def melra_read(melra: Server, content: str, paths: Iterator[str]) -> float:
    reply = await melra.call("read_file", path=next(paths))
    expect("MELRA's read", reply.with_status("verified_success")["result"]["content"], content)
    return reply.elapsed_ms


async def peer_read(peer: Server, content: str, paths: Iterator[str]) -> float:
    reply = await peer.call("read_text_file", path=str(peer.workspace / next(paths)))
    expect("The filesystem server's read", reply.text, content)
    return reply.elapsed_ms


async def melra_write(melra: Server) -> float:
    content = new_content()
    reply = await melra.call("write_file", path=FILE_TO_WRITE, content=content)
    reply.with_status("verified_success")
    expect("MELRA's write", text_on_disk(melra.workspace / FILE_TO_WRITE), content)
    return reply.elapsed_ms


async def melra_approved_write(melra: Server) -> float:
    """For the `careful` preset."""
    content = new_content()
    held = await melra.call("write_file", path=FILE_TO_WRITE, content=content)
    challenge = held.with_status("approval_required")
    approved = await melra.call("approve", taskId=challenge["taskId"], phrase=challenge["phrase"])
    approved.with_status("verified_success")
    expect("MELRA's write", text_on_disk(melra.workspace / FILE_TO_WRITE), content)
    return held.elapsed_ms + approved.elapsed_ms


async def peer_write(peer: Server) -> float:
    content = new_content()
    path = peer.workspace / FILE_TO_WRITE
    reply = await peer.call("write_file", path=str(path), content=content)
    expect("The filesystem server's write", text_on_disk(path), content)
    return reply.elapsed_ms


async def melra_pwd(melra: Server) -> float:
    reply = await melra.call("run_command", command="pwd")
    result = reply.with_status("verified_success")["result"]
    expect("MELRA's pwd", (result["exitCode"], result["stdout"]), (0, f"{melra.workspace}\n"))
    return reply.elapsed_ms


async def peer_pwd(peer: SandboxRuntime) -> float:
    outcome = await peer.run("pwd")
    expect(
        f"sandbox-runtime's pwd (stderr: {outcome.stderr!r})",
        (outcome.exit_code, outcome.stdout),
        (0, f"{peer.workspace}\n"),
    )
    return outcome.elapsed_ms


async def start(open_server: Callable[[], AbstractAsyncContextManager[Server]]) -> float:
    started = time.perf_counter()
    async with open_server() as server:
        listed = await server.client.list_tools()
        elapsed_ms = (time.perf_counter() - started) * 1000
    expect("Whether `write_file` is listed", "write_file" in [tool.name for tool in listed.tools], True)
    return elapsed_ms


async def compare_starts(scratch: Path) -> Comparison:
    servers = partial(melra_server, scratch, "coding"), partial(filesystem_server, scratch)
    timings = await interleave(*(partial(start, server) for server in servers), STARTS)
    return Comparison("From `serve` to `tools/list`", "server-filesystem", *timings, target_ratio=None)


async def compare_reads(melra: Server, peer: Server, paths: list[str]) -> tuple[Timings, Timings]:
    content = new_content()
    for file in (server.workspace / path for server in (melra, peer) for path in paths):
        file.parent.mkdir(exist_ok=True)
        file.write_text(content)
    ours = partial(melra_read, melra, content, itertools.cycle(paths))
    return await interleave(ours, partial(peer_read, peer, content, itertools.cycle(paths)), FILE_CALLS)


async def compare_files(melra: Server, peer: Server) -> list[Comparison]:
    expect("The servers' protocol versions", melra.client.protocol_version, peer.client.protocol_version)
    reads = await compare_reads(melra, peer, [FILE_TO_READ])
    scattered = await compare_reads(melra, peer, [f"{number}/{FILE_TO_READ}" for number in range(FOLDERS)])
    writes = await interleave(partial(melra_write, melra), partial(peer_write, peer), FILE_CALLS)
    return [
        Comparison("Read 4 KB", "server-filesystem", *reads, target_ratio=2),
        Comparison("Read 4 KB, in another folder each time", "server-filesystem", *scattered, target_ratio=2),
        Comparison("Write 4 KB", "server-filesystem", *writes, target_ratio=2),
    ]


async def compare_commands(melra: Server, peer: SandboxRuntime) -> list[Comparison]:
    trials = partial(melra_pwd, melra), partial(peer_pwd, peer)
    paced = await interleave(*trials, PACED_COMMANDS)
    back_to_back = await interleave(*trials, BACK_TO_BACK_COMMANDS)
    return [
        Comparison("`pwd`, 200 ms apart", "sandbox-runtime", *paced, target_ratio=0.2),
        Comparison("`pwd`, back to back", "sandbox-runtime", *back_to_back, target_ratio=1),
    ]


async def main() -> None:
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch)
        async with melra_server(scratch, "coding") as melra:
            conditions["Client"] = f"mcp {version('mcp')} on stdio, protocol {melra.client.protocol_version}"
            async with filesystem_server(scratch) as peer:
                comparisons = await compare_files(melra, peer)
            async with sandbox_runtime(scratch) as runtime:
                comparisons += await compare_commands(melra, runtime)
        comparisons.append(await compare_starts(scratch))
    peers = (FILESYSTEM_SERVER, SANDBOX_RUNTIME)
    conditions["Peers"] = ", ".join(f"{package} {npm.installed_version(package)}" for package in peers)
    print(markdown(comparisons, conditions))


if __name__ == "__main__":
    run_benchmark(main)
