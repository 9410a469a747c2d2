"""One run's dealings with a server: its file, its tasks, and tidying up after them."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

import trio

from melra.conformance.approving import Operator
from melra.conformance.peer import Failed, Peer, Reply, at, expect, parsed, quoted, require
from melra.contract.canonical import JsonObject

AWAITING_OPERATOR: Final = "approval_awaiting_operator"
_UUID: Final = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_POLL_S: Final = 0.5


@dataclass(frozen=True)
class Planned:
    request: JsonObject
    # Checked to be a whole id, since it goes on a command line and to a person.
    id: str
    answer: JsonObject


class Trial:
    def __init__(
        self, peer: Peer, operator: Operator, operator_wait_s: float, wanted_mode: str | None
    ) -> None:
        self.peer = peer
        self.wanted_mode = wanted_mode
        self.file = f"melra-conformance-{secrets.token_hex(4)}.txt"
        self.content = f"Written by melra conformance, and safe to delete. {secrets.token_hex(16)}\n"
        self.mode = "developer"
        self.tools: dict[str, JsonObject] = {}
        # The outcome of the approved write, once there is one.
        self.written: JsonObject | None = None
        self.may_have_left_file = False
        self._operator = operator
        self._operator_wait_s = operator_wait_s
        self._operator_is_away = False
        self._write: Planned | None = None
        self._pending: set[str] = set()

    def request(self, action: str, **fields: object) -> JsonObject:
        operation = {"kind": "file", "action": action, "path": self.file, **fields}
        return {"goal": f"melra conformance: {action} {operation['path']}", "operation": operation}

    async def plan(self, request: JsonObject) -> Planned:
        answer = await self.peer.result("melra_plan", **request)
        task_id = answer.get("id")
        if not (isinstance(task_id, str) and _UUID.fullmatch(task_id)):
            raise Failed(f"the task's id is {quoted(task_id)}, which is not a UUID")
        self._pending.add(task_id)
        return Planned(request, task_id, answer)

    async def write(self) -> Planned:
        """The one write, which is refused at level 2 and approved at level 3."""
        self._write = self._write or await self.plan(self.request("write", content=self.content))
        return self._write

    async def attempt(self, task: Planned, approval: JsonObject | None = None) -> Reply:
        arguments: JsonObject = {"taskId": task.id, **({"approval": approval} if approval else {})}
        # A server that takes this would otherwise hold the call until an operator comes.
        if self.mode == "enforced" and at(self.tools, "melra_execute.properties.waitMs") is not None:
            arguments["waitMs"] = 0
        is_write = task is self._write
        before, self.may_have_left_file = self.may_have_left_file, self.may_have_left_file or is_write
        reply = await self.peer.reply("melra_execute", **arguments)
        if reply.is_error:
            self.may_have_left_file = before
        return reply

    async def carry_out(self, task: Planned) -> JsonObject:
        """Gets it approved if it waits for that, executes it, and gives the outcome."""
        if task.answer.get("status") != "awaiting_approval":
            reply = await self.attempt(task)
        elif self.mode == "developer":
            answer = {name: at(task.answer, f"approval.{name}") for name in ("approvalId", "phrase")}
            reply = await self.attempt(task, answer)
        else:
            reply = await self._through_operator(task)
        require(not reply.is_error, f"melra_execute gave the error {quoted(reply.text)}")
        outcome = parsed(reply, "melra_execute")
        with trio.move_on_after(self.peer.answer_s):
            while at(outcome, "task.status") in ("running", "verifying"):
                outcome = await self._look_again(task)
        self._pending.discard(task.id)
        return outcome

    async def _look_again(self, task: Planned) -> JsonObject:
        await trio.sleep(_POLL_S / 10)
        status = await self.peer.result("melra_task_status", taskId=task.id)
        return {"task": status, "output": status.get("output"), "receipt": status.get("receipt")}

    async def _through_operator(self, task: Planned) -> Reply:
        require(not self._operator_is_away, "not tried, since nobody approved the task before")
        if await self._operator.approve(task.id, task.request):
            return await self.attempt(task)
        deadline = trio.current_time() + self._operator_wait_s
        # Until somebody has come, so that an interrupted run does not wait again to tidy up.
        self._operator_is_away = True
        while (reply := await self.attempt(task)).is_error and reply.text == AWAITING_OPERATOR:
            late = f"nobody approved task {task.id} in {self._operator_wait_s:g} s"
            require(trio.current_time() < deadline, late)
            await trio.sleep(_POLL_S)
        self._operator_is_away = False
        return reply

    async def observe(self, action: str) -> JsonObject:
        """By a task of its own, so that the answer owes nothing to the one that is being checked."""
        task = await self.plan(self.request(action))
        require(task.answer.get("status") != "awaiting_approval", "a read needs approval")
        return await self.carry_out(task)

    async def file_exists(self) -> bool:
        seen = await self.observe("stat")
        exists, error = at(seen, "output.exists"), at(seen, "task.error")
        # The contract lets `stat` of a missing file fail, but no other failure shows that it is missing.
        if isinstance(error, str) and error.startswith("ENOENT"):
            exists = False
        require(isinstance(exists, bool), f"stat did not say whether the file exists: {quoted(error)}")
        self.may_have_left_file = exists
        return bool(exists)

    async def tidy_up(self) -> None:
        # A server that hung on one call may yet answer another.
        self.peer.lost = None
        for task_id in sorted(self._pending):
            with suppress(Failed):
                await self.peer.reply("melra_task_cancel", taskId=task_id)
        with suppress(Failed):
            if self._write and await self.file_exists():
                delete = await self.plan(self.request("delete"))
                try:
                    expect(await self.carry_out(delete), "task.status", "verified_success")
                    await self.file_exists()
                finally:
                    await self.peer.reply("melra_task_cancel", taskId=delete.id)
