"""One agent's round of work in a folder of its own. Each step is checked, on disk where it shows there."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import trio

from benchmarks.support.failure import expect
from benchmarks.support.mcp_servers import Reply, Server


class Agent:
    def __init__(self, melra: Server, name: str, pause_s: Callable[[], float], calls: Counter[str]) -> None:
        self._melra, self._name, self._pause_s, self._calls = melra, name, pause_s, calls
        self._folder = melra.workspace / name

    async def work(self, number: int, *, with_job: bool) -> None:
        """It leaves the workspace as it found it, and never uses a name twice."""
        text = f"Round {number} of {self._name} needs a plain text file of some length.\n" * 70
        await self._files(f"{self._name}/{number}", text)
        await self._commands(f"{self._name}/{number}", text)
        if with_job:
            await self._job()
        await self._refusals(f"{self._name}/{number}")
        await self._memory(f"{self._name}x{number}")
        await self._ok("delete_file", path=f"{self._name}/{number}", recursive=True)
        expect("What the round left", list(self._folder.iterdir()), [])

    async def _files(self, folder: str, text: str) -> None:
        path = f"{folder}/a.txt"
        await self._ok("write_file", path=path, content=text)
        expect("The write", self._on_disk(path), text)
        expect("The read", (await self._ok("read_file", path=path))["content"], text)
        edit = await self._call("edit_file", "verified_success", path=path, old="plain", new="odd", all=True)
        expect("The edit", self._on_disk(path), text.replace("plain", "odd"))
        expect("The search", len((await self._ok("search_files", pattern="odd", path=folder))["matches"]), 70)
        await self._ok("undo", taskId=edit["taskId"])
        expect("The undo", self._on_disk(path), text)
        expect("The list", len((await self._ok("list_files", path=folder))["entries"]), 1)

    async def _commands(self, folder: str, text: str) -> None:
        await self._ok("run_command", command="cp", args=["a.txt", "b.txt"], cwd=folder)
        expect("The command's copy", self._on_disk(f"{folder}/b.txt"), text)
        expect("The read", (await self._ok("read_file", path=f"{folder}/b.txt"))["content"], text)

    async def _job(self) -> None:
        job = await self._ok("start_command", command="sh", args=["-c", "echo up; exec sleep 600"])
        output = await self._ok("command_output", jobId=job["jobId"], pollMs=30_000)
        expect("The job's output", output["stdout"], "up\n")
        expect("The job", (await self._ok("stop_command", jobId=job["jobId"]))["running"], False)

    async def _refusals(self, folder: str) -> None:
        await self._call("read_file", "blocked", path=".env")
        await self._call("read_file", "failed", path=f"{folder}/missing")
        held = await self._call("write_file", "approval_required", path=f"{folder}/.envrc", content="A=1")
        expect("The write that waits", self._on_disk(f"{folder}/.envrc"), None)
        await self._call("melra_task_cancel", "cancelled", taskId=held["taskId"])

    async def _memory(self, word: str) -> None:
        await self._ok("remember", key=word, value=f"The word is {word}.")
        expect("The memory", f"The word is {word}." in json.dumps(await self._ok("recall", query=word)), True)

    async def _ok(self, tool: str, **arguments: Any) -> Any:
        return (await self._call(tool, "verified_success", **arguments))["result"]

    async def _call(self, tool: str, status: str, **arguments: Any) -> Any:
        await trio.sleep(self._pause_s())
        [content] = (await self._melra.client.call_tool(tool, arguments)).content
        self._calls[tool] += 1
        return Reply(content.text, 0).with_status(status)

    def _on_disk(self, path: str) -> str | None:
        file = self._melra.workspace / path
        return file.read_text() if file.exists() else None
