"""`melra demo`. Each line that it prints reports something that it has just checked."""

import io
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio

from melra.cli import shell
from melra.cli.workflows.demo import DurableCore
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.request import parse_request
from melra.contract.states import Status
from melra.contract.task import Task
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.kernel.operator import Operator
from melra.kernel.outcomes import Executed
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from melra.receipts import checking
from melra.sandbox.runtime import interpreter
from melra.store.membership import without_password
from melra.store.store import Records, Store

_PRY = """
import socket, sys
for what, attempt in (("read", lambda: open(sys.argv[1]).read()),
                      ("connect", lambda: socket.create_connection(("127.0.0.1", int(sys.argv[2])), 2))):
    try:
        attempt()
        print(what, "worked")
    except OSError as error:
        print(what, "failed:", error.strerror)
"""
_SLOW_PAYMENT = "import time; open('payments.txt', 'a').close(); time.sleep(60)"
_PATIENCE_SECONDS = 30


def demo(which: Literal["durable-core"] | None = None, /) -> None:
    """Show the main job, for real, in a scratch folder.

    Parameters
    ----------
    which
        Show a workflow that goes on across restarts instead.
    """
    with tempfile.TemporaryDirectory(prefix="melra-demo-") as folder:
        scratch = _Demo(Path(folder).resolve())
        if which:
            DurableCore(scratch.workspace, scratch.environment).run()
        else:
            trio.run(scratch.run)
            print("\nAll four held.")


class _Demo:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        policy = {"allowedCommands": [interpreter()], "sandbox": {"readOnly": [sys.base_prefix]}}
        (folder / "policy.json").write_text(json.dumps(policy))
        self.environment = {
            name: value
            for name, value in without_password(os.environ).items()
            if not name.startswith("MELRA_")
        } | {
            "MELRA_HOME": str(folder / "home"),
            "MELRA_WORKSPACE": str(self.workspace),
            "MELRA_POLICY": str(folder / "policy.json"),
        }

    async def run(self) -> None:
        async with open_kernel(load_settings(self.environment)) as kernel:
            await self._verified_write(kernel)
            await self._confinement(kernel)
            await self._kill(kernel)
            await _tampering(kernel.store)

    async def _verified_write(self, kernel: Kernel) -> None:
        print("1. A verified write")
        task = await _approved(
            kernel, {"kind": "file", "action": "write", "path": "notes.md", "content": "done\n"}
        )
        _show(not (self.workspace / "notes.md").exists(), f"planned as {task.status}; nothing is written yet")
        receipt = _verified(await kernel.execute(task.id, Caller.local())).receipt or {}
        _show((self.workspace / "notes.md").read_text() == "done\n", "approved, then written in a sandbox")
        for item in receipt["evidence"]:
            _show(item["passed"], f"a second, read-only executor: {item['summary']}")
        print(f"   receipt {receipt['receiptId'][:8]} is signed by key {receipt['signature']['keyId']}")

    async def _confinement(self, kernel: Kernel) -> None:
        print("\n2. A command tries to read outside the workspace, and to reach a loopback listener")
        secret = self._folder / "secret.txt"
        secret.write_text("not for agents")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            arguments = ["-c", _PRY, str(secret), str(listener.getsockname()[1])]
            bare = await trio.run_process(
                [interpreter(), *arguments], capture_stdout=True, env=without_password(os.environ)
            )
            _show(bare.stdout.count(b"worked") == 2, "outside MELRA, the same command does both")
            task = await _approved(kernel, _python(arguments))
            output = _verified(await kernel.execute(task.id, Caller.local())).output or {}
        for attempt, line in zip(("read", "connect"), output["stdout"].splitlines(), strict=True):
            _show(line.startswith(f"{attempt} failed"), f"inside: {line}")

    async def _kill(self, kernel: Kernel) -> None:
        print("\n3. A supervisor is killed in the middle of an effect")
        task = await _approved(kernel, _python(["-c", _SLOW_PAYMENT, str(self._folder)]))
        supervisor = await trio.lowlevel.open_process(
            [*shell.MELRA, "run", "--task", task.id], env=self.environment, stdin=subprocess.DEVNULL
        )
        try:
            await _until(lambda: any(self._folder.glob("home/run/*/*/upper/payments.txt")))
            _show(self._command_is_running(), "the command has written payments.txt, and is still running")
        finally:
            supervisor.kill()
            with trio.CancelScope(shield=True):
                await supervisor.wait()
        await _until(lambda: not self._command_is_running())
        _show(not self._command_is_running(), "after SIGKILL to its supervisor, the command is dead too")
        try:
            await kernel.execute(task.id, Caller.local())
        except MelraError as refusal:
            _show(refusal.code == "task_not_executable:failed", f"asked to run it again: {refusal.code}")
        else:
            _show(False, "it was run a second time")
        task = await kernel.current(task.id, Caller.local())
        _show(
            not (self.workspace / "payments.txt").exists(),
            f"{task.error}: the workspace has no payments.txt",
        )

    def _command_is_running(self) -> bool:
        mark = f"{_SLOW_PAYMENT}\0{self._folder}\0".encode()
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if command_line.read_bytes().endswith(mark):
                    return True
        return False


async def _tampering(store: Store) -> None:
    print("\n4. Someone edits a receipt")
    keys = store.keys

    def export(records: Records) -> str:
        lines, head = records.chain.lines(keys.host_id), records.chain.signed_head(keys.host_id)
        return "\n".join(checking.export(lines, head, keys.trusted, keys.signer, {}, lambda _: True))

    exported = await store.read(export)
    report = checking.check_export(io.BytesIO(exported.encode()), keys.trusted)
    _show(
        report.complete, f"the export's {report.counts['receipt']} receipts verify with the public key alone"
    )
    forged = exported.replace('"success":false', '"success":true')
    try:
        checking.check_export(io.BytesIO(forged.encode()), keys.trusted)
    except MelraError as caught:
        _show(
            caught.code == "signature_invalid", f"the killed task is rewritten as a success: {caught.cause}"
        )
    else:
        _show(False, "the forged export verified")


async def _approved(kernel: Kernel, operation: JsonObject) -> Task:
    task, _ = await kernel.plan(parse_request({"goal": "demo", "operation": operation}), Caller.local())
    operator = Operator(kernel.store, "cli:demo")
    await operator.approve(await operator.question(task.id))
    return task


def _python(arguments: list[str]) -> JsonObject:
    return {"kind": "terminal", "action": "run", "command": interpreter(), "args": arguments}


def _verified(executed: Executed) -> Executed:
    task = executed.task
    if task.advice:
        raise MelraError(task.error or "demo_failed", task.advice.cause, task.advice.fix)
    if task.status != Status.VERIFIED_SUCCESS:
        _show(False, f"the task ended {task.status}: {executed.output}")
    return executed


async def _until(condition: Callable[[], bool]) -> None:
    with trio.move_on_after(_PATIENCE_SECONDS):
        while not condition():  # noqa: ASYNC110  # It watches another process.
            await trio.sleep(0.01)


def _show(held: bool, text: str) -> None:
    print(f"   {'ok' if held else 'NO'}  {text}", flush=True)
    if not held:
        raise MelraError(
            "demo_failed", "The line marked NO did not hold on this machine.", "Please report it."
        )
