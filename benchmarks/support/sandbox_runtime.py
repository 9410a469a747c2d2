"""Anthropic's sandbox-runtime as a library, in a Node process that does its own timing."""

import json
import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from benchmarks.support.failure import BenchmarkError

SANDBOX_RUNTIME = "@anthropic-ai/sandbox-runtime"
DRIVER = Path(__file__).with_name("sandbox_runtime_driver.mjs")
# Where AppArmor restricts user namespaces, the peer too needs the copy of bwrap that set-up puts here.
PERMITTED_BWRAP_FOLDER = "/usr/local/libexec/melra"
REPLY_TIMEOUT_S = 30
SHUTDOWN_TIMEOUT_S = 5


@dataclass(frozen=True)
class Outcome:
    elapsed_ms: float
    exit_code: int | None
    stdout: str
    stderr: str


@dataclass(frozen=True)
class SandboxRuntime:
    driver: trio.Process
    workspace: Path

    async def run(self, command: str) -> Outcome:
        line = b""
        with trio.fail_after(REPLY_TIMEOUT_S):
            await self.driver.stdin.send_all(json.dumps(command).encode() + b"\n")
            while not line.endswith(b"\n"):
                if not (received := await self.driver.stdout.receive_some()):
                    raise BenchmarkError("sandbox-runtime stopped; its error is above.")
                line += received
        return Outcome(**json.loads(line))


@asynccontextmanager
async def sandbox_runtime(scratch: Path) -> AsyncIterator[SandboxRuntime]:
    workspace = scratch / "sandbox-runtime-workspace"
    workspace.mkdir()
    driver = await trio.lowlevel.open_process(
        ["node", DRIVER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=workspace,
        # No more than the MCP servers get: a variable such as BASH_ENV would slow the peer's shells.
        env={"PATH": f"{PERMITTED_BWRAP_FOLDER}:{os.environ['PATH']}", "HOME": str(Path.home())},
    )
    try:
        yield SandboxRuntime(driver, workspace)
    finally:
        # At the end of its input the driver stops the proxies that it started.
        with trio.move_on_after(SHUTDOWN_TIMEOUT_S, shield=True):
            await driver.stdin.aclose()
            await driver.wait()
        driver.kill()
