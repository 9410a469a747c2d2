"""One job: a command that goes on after the task that started it, in a sandbox of its own."""

import os
from contextlib import suppress
from typing import Annotated, Literal

import trio
from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.contract.wire import Wire
from melra.effects.terminal.launching import Count, Ending, Launch, still_hidden
from melra.effects.terminal.transcript import STREAMS, Transcript
from melra.sandbox.channel import ExecutorFault
from melra.sandbox.process import Sandbox
from melra_executors.changes import ancestors
from melra_executors.pipe import lapse

# The executor gives a job two seconds to end of itself.
_STOP_SECONDS = 5.0
_LOST_GUARDS = {
    "hidden": MelraError(
        "terminal_hidden_file_changed",
        "A hidden file appeared or was replaced, and a running job cannot be kept from seeing it.",
        "Start the job again. If it makes that file itself, have it use an empty folder in `writes`.",
    ),
    "protected": MelraError(
        "terminal_protected_file_changed",
        "A protected file within the job's `writes` was replaced, and can no longer be kept read-only.",
        "Start the job again, with `writes` that name only what it needs.",
    ),
}


class Started(Wire):
    pid: Count
    bound: bool


class _Output(Wire):
    stream: Literal[0, 1]
    # So many bytes were left out, at this place in the frame.
    skipped: Count
    at: Annotated[int, Field(ge=0)]


class _Fed(Wire):
    taken: bool
    late: bool = False


class Job:
    def __init__(
        self, job_id: str, owner: str, launch: Launch, sandbox: Sandbox, pid: int, started_ns: int
    ) -> None:
        self.id = job_id
        self.owner = owner
        self.launch = launch
        self.sandbox = sandbox
        self.report: JsonObject | None = None
        self.transcript = Transcript(launch.operation.max_output_chars)
        self.ending: Ending | None = None
        self.ended_at: str | None = None
        self.error: MelraError | None = None
        self._pid = pid
        self._started_at = stamp()
        self._news = trio.Event()
        self._sending = trio.Lock()
        self._inputs_sent = self._inputs_answered = 0
        self._fed = _Fed(taken=False)
        self._following = trio.CancelScope()
        self._started_ns = started_ns

    @property
    def running(self) -> bool:
        return self.ended_at is None

    async def follow(self) -> None:
        """Returns when the job has ended, or has to be."""
        channel = self.sandbox.channel
        with self._following:
            try:
                while self.ending is None:
                    kind, message, blob = await channel.receive("output", "fed", "result")
                    if kind != "fed":
                        # Before anything is kept, so that nothing it read of such a file is ever given out.
                        await self.require_nothing_newly_hidden()
                    if kind == "output":
                        self._add(channel.checked(_Output, message), blob)
                    elif kind == "fed":
                        self._fed = channel.checked(_Fed, message)
                        self._inputs_answered += 1
                    else:
                        self.ending = channel.checked(Ending, message)
                        self.error = _LOST_GUARDS.get(self.ending.ended_by or "")
                    self._announce()
            except MelraError as error:
                self.error = self.error or error

    def _add(self, output: _Output, data: bytes) -> None:
        self.transcript.add(output.stream, data[: output.at])
        self.transcript.add(output.stream, data[output.at :], output.skipped)

    def _announce(self) -> None:
        self._news.set()
        self._news = trio.Event()

    def mark_ended(self, at: str) -> None:
        self.ended_at = at
        self._announce()

    def kill(self, reason: MelraError) -> None:
        self.error = self.error or reason
        self.sandbox.kill()
        self._following.cancel()

    async def stop(self) -> None:
        """Ask it to end, then end it."""
        if self.running:
            with trio.move_on_after(_STOP_SECONDS), suppress(ExecutorFault):
                async with self._sending:
                    await self._send({"type": "stop"})
                await self.wait()
            self._following.cancel()
            await self.wait()

    async def send(self, data: bytes, warrant: JsonObject) -> bool:
        """Whether the job's input had room for it, and was still open."""
        async with self._sending:
            self._inputs_sent += 1
            await self._send({"type": "input"} | warrant, data)
            while self.running and self._inputs_answered < self._inputs_sent:
                await self._news.wait()
            if self._inputs_answered < self._inputs_sent:
                return False
            if self._fed.late:
                raise MelraError.of(lapse())
            return self._fed.taken

    async def _send(self, order: JsonObject, data: bytes = b"") -> None:
        # Half a frame would spoil the pipe for the orders after it.
        with trio.CancelScope(shield=True):
            await self.sandbox.channel.send(order, data)

    async def wait(self, past_cursor: int | None = None) -> None:
        """For its end, or for output past a cursor."""
        while self.running and (past_cursor is None or self.transcript.end <= past_cursor):
            await self._news.wait()

    async def require_nothing_newly_hidden(self) -> None:
        """Only what was hidden at the start has a mask. The executor sees to it that those stay."""
        surroundings = self.launch.surroundings
        if not surroundings.pool.backend.confines:
            return
        # A look that is cut short costs the next command a walk of the whole workspace.
        with trio.CancelScope(shield=True):
            survey = await surroundings.surveyor.look()
        hidden = still_hidden(surroundings.paths.root, survey.hidden, self.launch.footprint.reveal or [])
        if not all(map(self._is_its_own, set(hidden).difference(self.launch.hidden))):
            raise MelraError.of(_LOST_GUARDS["hidden"])

    def _is_its_own(self, path: str) -> bool:
        if self.launch.own_places.isdisjoint(ancestors(path)):
            return False
        # One that is older than the job has been hidden by a new rule.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            return os.lstat(f"{self.launch.surroundings.paths.root}/{path}").st_ctime_ns >= self._started_ns
        return True

    def status(self) -> JsonObject:
        operation = self.launch.operation
        return {
            "jobId": self.id,
            "running": self.running,
            "pid": self._pid,
            "command": operation.command,
            "args": operation.args,
            "cwd": self.launch.surroundings.paths.as_named(operation.cwd or "."),
            "startedAt": self._started_at,
            **({} if self.running else {"endedAt": self.ended_at, **self.outcome()}),
            "truncated": self.transcript.truncated,
        }

    def outcome(self) -> JsonObject:
        found: JsonObject = {"exitCode": None, "signal": "SIGKILL"}
        if ending := self.ending:
            found |= {"exitCode": ending.exit_code, "signal": ending.signal_name}
            if ending.ended_by == "timeout":
                found["error"] = "terminal_timed_out"
            elif ending.limit:
                found["error"] = f"terminal_limit_exceeded:{ending.limit}"
        if self.error:
            found |= {"error": self.error.code, "note": self.error.advice}
        return found

    def output(self, cursor: int, max_chars: int | None = None) -> JsonObject:
        found = self.status() | self.transcript.since(cursor, max_chars)
        if self.ending is None or self.ending.status > 0:
            # What went wrong may have been printed before the cursor.
            said = self.transcript.since(0)
            found |= self.launch.hints(*(said[name] for name in STREAMS))
        return found
