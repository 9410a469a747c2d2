"""A warm click and a first page through MELRA, against plain Playwright with the same Chromium and wait."""

import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from benchmarks.network import listening
from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import Server, melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Schedule, interleave
from melra.effects.browser.settings import load_browser_settings

CLICKS = Schedule(warm_up_trials=5, blocks=6, trials_per_block=10)
FIRST_PAGES = Schedule(warm_up_trials=1, blocks=4, trials_per_block=2)
ALLOWED_MS = 25
ROWS = "".join(f"<tr><td>Item {n}<td><a href=/{n}>Open {n}</a>" for n in range(20))
PAGE = f"""<title>0</title><h1>Counter</h1><label>Name <input></label>
<button onclick="count.textContent = document.title = +document.title + 1">Add</button>
<p id=count>0</p><table>{ROWS}</table>"""
POLICY = {"preset": "ci", "allowLocalhost": True, "allowedDomains": ["127.0.0.1"]}


@asynccontextmanager
async def plain_playwright(program: Path, url: str) -> AsyncIterator[Callable[[], Awaitable[float]]]:
    """Enters once the first page has been read. What it gives clicks, and returns how long that took."""
    argv = [sys.executable, "-m", "benchmarks.support.plain_playwright", str(program), url]
    process = await trio.lowlevel.open_process(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    async def click() -> float:
        await process.stdin.send_all(b"\n")
        return float(await process.stdout.receive_some())

    try:
        expect("Playwright's first page", await process.stdout.receive_some(), b"ready\n")
        yield click
    finally:
        await process.stdin.aclose()
        await process.wait()


async def close_browser(melra: Server) -> None:
    closing = await melra.call("melra_plan", goal="close", operation={"kind": "browser", "action": "close"})
    done = await melra.call("melra_execute", taskId=closing.with_status("planned")["id"])
    expect("the tabs left", json.loads(done.text)["output"]["tabs"], [])


async def compare(melra: Server, program: Path, url: str) -> list[Comparison]:
    async def browse() -> float:
        reply = await melra.call("browse", url=url)
        expect(
            "MELRA's first page", "Open 19" in reply.with_status("verified_success")["result"]["text"], True
        )
        return reply.elapsed_ms

    async def our_first_page() -> float:
        elapsed_ms = await browse()
        await close_browser(melra)
        return elapsed_ms

    async def their_first_page() -> float:
        started = time.perf_counter()
        async with plain_playwright(program, url):
            return (time.perf_counter() - started) * 1000

    count = 0

    async def our_click() -> float:
        nonlocal count
        reply, count = await melra.call("browser_click", target={"role": "button", "name": "Add"}), count + 1
        expect("MELRA's count", reply.with_status("verified_success")["result"]["title"], str(count))
        return reply.elapsed_ms

    first_pages = await interleave(our_first_page, their_first_page, FIRST_PAGES)
    await browse()
    async with plain_playwright(program, url) as their_click:
        ours, theirs = await interleave(our_click, their_click, CLICKS)
    allowed = round(1 + ALLOWED_MS / theirs.median_ms, 3)
    return [
        Comparison(
            f"a warm click ({ours.median_ms - theirs.median_ms:+.1f} ms)", "Playwright", ours, theirs, allowed
        ),
        Comparison("a first page", "Playwright", *first_pages, target_ratio=1.3),
    ]


async def main() -> None:
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch)
        (scratch / "index.html").write_text(PAGE)
        program = load_browser_settings({"PATH": os.environ["PATH"]}, scratch, []).program
        with listening(sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(scratch)) as port:
            async with melra_server(scratch, "ci") as melra:
                (scratch / "policy.json").write_text(json.dumps(POLICY))
                comparisons = await compare(melra, program, f"http://127.0.0.1:{port}/")
    conditions["A click"] = f"its target is {ALLOWED_MS} ms over Playwright's, which takes no snapshot"
    print(markdown(comparisons, conditions))


if __name__ == "__main__":
    run_benchmark(main)
