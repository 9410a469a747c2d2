"""A large download through MELRA's tunnel, against the same through tinyproxy."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import trio

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import Server, melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave

SIZE = 200_000_000
DOWNLOADS = Schedule(warm_up_trials=1, blocks=4, trials_per_block=3)
CURL = ("-fsS", "--proxytunnel", "-o", os.devnull, "-w", "%{size_download}")


@contextmanager
def listening(*argv: str, config: Path | None = None) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if config:
        config.write_text(f"Port {port}\nListen 127.0.0.1\nTimeout 60\nLogLevel Critical\n")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*argv, str(config or port)], **quiet) as process, ExitStack() as stopping:
        stopping.callback(process.kill)
        while process.poll() is None and not psutil.Process(process.pid).net_connections():
            time.sleep(0.05)
        yield port


def proxy_memory() -> int:
    children = psutil.Process().children(recursive=True)
    sizes = [each.as_dict(["cmdline", "memory_info"]) for each in children if each.is_running()]
    ours = (each for each in sizes if "melra_executors.proxy" in " ".join(each["cmdline"] or ()))
    return max((each["memory_info"].rss for each in ours if each["memory_info"]), default=0)


async def watch_a_download(melra: Server, download: dict) -> str:
    """The proxy's memory, and how soon reads are answered, during one slow download."""
    (melra.workspace / "a").write_text("a")
    sizes, reads_ms, done = [], [], trio.Event()

    async def run() -> None:
        slow = download | {"args": [*download["args"], "--limit-rate", "50M"]}
        (await melra.call("run_command", **slow)).with_status("verified_success")
        done.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await trio.sleep(0.5)
        while not done.is_set():
            with suppress(psutil.NoSuchProcess):
                sizes += filter(None, [proxy_memory()])
            reads_ms.append((await melra.call("read_file", path="a")).elapsed_ms)
            await trio.sleep(0.1)
    memory = f"at most {max(sizes) / 2**20:.1f} MiB"
    return f"the proxy held {memory}, and the slowest of {len(reads_ms)} reads took {max(reads_ms):.0f} ms"


async def main() -> None:
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch)
        (scratch / "large").write_bytes(os.urandom(SIZE))
        with (
            listening(sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(scratch)) as port,
            listening("tinyproxy", "-d", "-c", config=scratch / "tinyproxy.conf") as peer_port,
        ):
            # By this name it goes through CONNECT, and not over a bridged port.
            url, host = f"http://127.0.0.1:{port}/large", f"files.localhost:{port}"
            download = {"command": "curl", "args": [*CURL, f"http://{host}/large"], "hosts": [host]}
            async with melra_server(scratch, "coding") as melra:
                policy = '{"preset": "coding", "allowLocalhost": true, "allowedDomains": ["localhost"]}'
                (scratch / "policy.json").write_text(policy)

                async def ours() -> float:
                    reply = await melra.call("run_command", **download)
                    expect(
                        "MELRA's download",
                        reply.with_status("verified_success")["result"]["stdout"],
                        str(SIZE),
                    )
                    return reply.elapsed_ms

                async def theirs() -> float:
                    argv = ["curl", *CURL, "--noproxy", "", "--proxy", f"http://127.0.0.1:{peer_port}", url]
                    started = time.perf_counter()
                    done = await trio.run_process(argv, capture_stdout=True)
                    expect("tinyproxy's download", int(done.stdout), SIZE)
                    return (time.perf_counter() - started) * 1000

                timings = await interleave(ours, theirs, DOWNLOADS)
                conditions["During a download"] = await watch_a_download(melra, download)
    print(
        markdown([Comparison("200 MB through a tunnel", "tinyproxy", *timings, target_ratio=1.5)], conditions)
    )


if __name__ == "__main__":
    run_benchmark(main)
