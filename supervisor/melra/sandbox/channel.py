"""The pipe to an executor, from the supervisor's end. All that comes down it is untrusted."""

import json
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, TypeVar

import trio
from pydantic import Field, ValidationError

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra_executors.pipe import HEADER_BYTES, frame

# Room for a frame of rows with the longest paths, and for two streams of the largest output.
MAX_TEXT_BYTES = 32 << 20
MAX_BLOB_BYTES = 9 << 20
# A working executor says something every two seconds.
SILENCE_SECONDS = 30.0
_PULSE_GAP_SECONDS = 0.5

Reply = TypeVar("Reply", bound=Wire)
_Line = Annotated[str, Field(min_length=1, max_length=100_000)]


class ExecutorFault(MelraError):
    """The executor broke, as opposed to refusing. What it had done by then is unknown."""


class _Refusal(Wire):
    code: _Line
    cause: _Line
    fix: _Line


class Channel:
    def __init__(self, end: socket.socket, on_fault: Callable[[], None] = lambda: None) -> None:
        end.setblocking(False)
        self._socket = end
        self._received = bytearray()
        self._unsent = memoryview(b"")
        self._on_fault = on_fault
        self._peeked: tuple[str, JsonObject, bytes] | None = None
        # Whether the last thing on the pipe was the end of an answer.
        self.has_answered = False
        self.is_lost = False
        # What this executor may ask for in the middle of its work, by the type of the message.
        self.services: dict[str, Callable[[JsonObject], Awaitable[None]]] = {}

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    def start_sending(self, message: JsonObject) -> None:
        """For a first message. What the socket's buffer does not take waits for `flush`."""
        data = memoryview(frame(message))
        self._unsent = data[self._socket.send(data, socket.MSG_NOSIGNAL) :]

    def send_descriptor(self, fd: int) -> None:
        socket.send_fds(self._socket, [b"."], [fd], socket.MSG_NOSIGNAL)

    async def hand_over(self, fd: int) -> None:
        while True:
            try:
                return self.send_descriptor(fd)
            except BlockingIOError:
                await self._wait_for_room()
            except ConnectionError:
                return None

    async def send(self, message: JsonObject, blob: bytes = b"") -> None:
        await self.send_frames(frame(message, blob))

    async def send_frames(self, frames: bytes) -> None:
        """Says nothing if the executor has gone: the next `receive` finds its last word, or its loss."""
        self.has_answered = False
        self._unsent = memoryview(frames)
        await self.flush()

    async def flush(self) -> None:
        while self._unsent and self._socket.fileno() >= 0:
            try:
                self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await self._wait_for_room()
            except ConnectionError:
                break
        self._unsent = memoryview(b"")

    async def _wait_for_room(self) -> None:
        while True:
            if await self._wait(trio.lowlevel.wait_writable):
                return
            # An executor that is busy, and not reading, still sends pulses.
            if not self._take() or len(self._received) > MAX_BLOB_BYTES:
                raise self._hung()

    async def receive(self, *expected: str) -> tuple[str, JsonObject, bytes]:
        """The next message, which must be of an expected type. A refusal is raised."""
        hasty_pulses = 0
        while True:
            asked_at = trio.current_time()
            self.has_answered = False
            kind, message, blob = self._peeked or await self._next_frame()
            self._peeked = None
            self.has_answered = kind == "result" and kind in expected and not self._received
            if kind in expected:
                return kind, message, blob
            if kind == "error":
                refusal = self.checked(_Refusal, message)
                raise MelraError(refusal.code, refusal.cause, refusal.fix)
            if kind in self.services:
                await self.services[kind](message)
                continue
            if kind != "pulse":
                raise self.garbage("a message out of turn")
            hasty_pulses = hasty_pulses + 1 if trio.current_time() - asked_at < _PULSE_GAP_SECONDS else 0
            if hasty_pulses > 10_000:
                raise self.flood()

    async def peek(self) -> str:
        """The type of the next message, which is left for `receive`."""
        self._peeked = self._peeked or await self._next_frame()
        return self._peeked[0]

    async def result(self, model: type[Reply]) -> tuple[Reply, bytes]:
        _, message, blob = await self.receive("result")
        return self.checked(model, message), blob

    async def found(self, model: type[Reply]) -> Reply:
        return self.checked(model, (await self.receive("found"))[1])

    def checked(self, model: type[Reply], message: JsonObject) -> Reply:
        try:
            return model.model_validate(message)
        except ValidationError:
            raise self.garbage("a reply of the wrong shape") from None

    async def _next_frame(self) -> tuple[str, JsonObject, bytes]:
        await self._fill(HEADER_BYTES)
        text_bytes, blob_bytes = (int.from_bytes(self._received[at : at + 4], "big") for at in (0, 4))
        if text_bytes > MAX_TEXT_BYTES or blob_bytes > MAX_BLOB_BYTES:
            raise self.garbage("a frame larger than any reply")
        split, end = HEADER_BYTES + text_bytes, HEADER_BYTES + text_bytes + blob_bytes
        await self._fill(end)
        text, blob = self._received[HEADER_BYTES:split], bytes(self._received[split:end])
        del self._received[:end]
        try:
            message = json.loads(text.decode("ascii"))
        except (ValueError, RecursionError):
            raise self.garbage("something that is not JSON") from None
        if not isinstance(message, dict) or not isinstance(kind := message.pop("type", None), str):
            raise self.garbage("a message with no type")
        return kind, message, blob

    async def _fill(self, count: int) -> None:
        while len(self._received) < count:
            woken = await self._wait(trio.lowlevel.wait_readable)
            # Look before judging: it may be the supervisor that was stalled.
            if not self._take() and not woken:
                raise self._hung()

    async def _wait(self, until: Callable[[socket.socket], Awaitable[None]]) -> bool:
        """False if the executor has had all its time."""
        with trio.move_on_after(SILENCE_SECONDS) as waiting, suppress(trio.ClosedResourceError):
            if self._socket.fileno() >= 0:
                await until(self._socket)
        return not waiting.cancelled_caught

    def _take(self) -> bool:
        try:
            piece = self._socket.recv(65536) if self._socket.fileno() >= 0 else b""
        except BlockingIOError:
            return False
        except ConnectionError:
            piece = b""
        if not piece:
            self.is_lost = True
            raise ExecutorFault(
                "executor_lost",
                "The executor ended without an answer; it was killed, or it crashed.",
                "Check that the machine has free memory, then ask again.",
            )
        self._received += piece
        return True

    def _hung(self) -> ExecutorFault:
        return self._fault("executor_hung", f"said nothing for {SILENCE_SECONDS:g} s")

    def flood(self) -> ExecutorFault:
        return self._fault("executor_flooded", "sent more than its request allows")

    def garbage(self, what: str) -> ExecutorFault:
        return self._fault("executor_reply_invalid", f"sent {what}")

    def _fault(self, code: str, what: str) -> ExecutorFault:
        self.has_answered = False
        self._on_fault()
        return ExecutorFault(
            code, f"The executor {what}, so it was ended.", "Ask again. If it happens again, report it."
        )
