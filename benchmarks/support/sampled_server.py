"""`melra`, under a timer that notes which part of it is at work while a call is unanswered.

`python sampled_server.py REPORT serve` writes the seconds to REPORT, by tool and by part, as it exits.
"""

import atexit
import json
import linecache
import re
import signal
import sys
import time
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from types import FrameType

INTERVAL_S = 0.001
WARM_UP_CALLS = 10

MCP = "The MCP SDK, and the tool's arguments and result"
POLICY = "Finding the footprint and deciding, twice"
LIFECYCLE = "The task's lifecycle"
TRANSACTIONS = "Transactions, without syncs"
SYNCS = "Commits that sync"
SIGNING = "Signing"
REDACTION = "Redaction"
EXCHANGES = "Messages to executors, and their pool"
EXECUTORS = "Waiting for executors, with their syncs"
LOOP = "The event loop"
PARTS = (MCP, POLICY, LIFECYCLE, TRANSACTIONS, SYNCS, SIGNING, REDACTION, EXCHANGES, EXECUTORS, LOOP)

# A sample goes to the innermost frame whose file is here, so pydantic's time is its caller's.
_PARTS_BY_FILE = {
    r"/melra/receipts/redaction": REDACTION,
    r"/melra/receipts/": SIGNING,
    r"/melra/store/": TRANSACTIONS,
    r"/melra/(policy/|workspace/paths|effects/.*planning|kernel/governance)": POLICY,
    r"/melra/(sandbox/|workspace/(landing|receiving|surveyor|verifier))": EXCHANGES,
    r"/melra/(kernel|effects|workspace)/": LIFECYCLE,
    r"/(melra/serve|mcp|mcp_types|anyio)/": MCP,
}


def part_at(frame: FrameType) -> str:
    if frame.f_code.co_name == "get_events":
        return EXECUTORS
    if '"COMMIT"' in linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0):
        is_write = "IMMEDIATE" in frame.f_locals["begin"]
        return SYNCS if is_write and frame.f_locals["self"]._durable else TRANSACTIONS
    outer: FrameType | None = frame
    while outer:
        if part := _part_of_file(outer.f_code.co_filename):
            return part
        outer = outer.f_back
    return LOOP


@cache
def _part_of_file(path: str) -> str | None:
    return next((part for pattern, part in _PARTS_BY_FILE.items() if re.search(pattern, path)), None)


class Sampler:
    def __init__(self) -> None:
        self.seconds: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._calls = Counter[str]()
        self._tool: str | None = None
        self._last = time.perf_counter()

    def asked(self, line: bytearray) -> None:
        if named := re.search(rb'"name":"(\w+)"', line):
            self._calls[tool := named[1].decode()] += 1
            self._tool = tool if self._calls[tool] > WARM_UP_CALLS else None

    def answered(self) -> None:
        self._tool = None

    def sample(self, _: int, frame: FrameType | None) -> None:
        # A tick waits for a long call into C to return, so it stands for all the time since the last.
        elapsed = time.perf_counter() - self._last
        if self._tool and frame:
            self.seconds[self._tool][part_at(frame)] += elapsed
        self._last = time.perf_counter()
        # Set anew each time, so that no tick interrupts this.
        signal.setitimer(signal.ITIMER_REAL, INTERVAL_S)


def main() -> None:
    from melra.cli.main import main as melra
    from melra.serve import stdio

    report, sampler = Path(sys.argv.pop(1)), Sampler()
    screened, write = stdio.screened, stdio._write

    def screened_and_noted(line: bytearray, *, oversized: bool) -> str:
        sampler.asked(line)
        return screened(line, oversized=oversized)

    async def noted_and_written(*arguments: object) -> None:
        sampler.answered()
        await write(*arguments)

    stdio.screened, stdio._write = screened_and_noted, noted_and_written
    atexit.register(lambda: report.write_text(json.dumps(sampler.seconds)))
    atexit.register(signal.signal, signal.SIGALRM, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, sampler.sample)
    signal.setitimer(signal.ITIMER_REAL, INTERVAL_S)
    melra()


if __name__ == "__main__":
    main()
