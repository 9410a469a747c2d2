"""The pipe between the supervisor and an executor, from the executor's end.

A frame is two big-endian 32-bit lengths, a JSON object with a `type`, and raw bytes.
"""

from __future__ import annotations

import os
import time

from melra_executors import lean_json
from melra_executors.failure import Failure, failure_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Message = dict[str, Any]
    Answering = Callable[[Message], tuple[Message, bytes]]

HEADER_BYTES = 8
CHUNK_BYTES = 1 << 20
LEASE_LAPSED = "lease_lapsed"
_PULSE_SECONDS = 2.0


def frame(message: Message, blob: bytes = b"") -> bytes:
    text = lean_json.dumps(message).encode()
    return len(text).to_bytes(4, "big") + len(blob).to_bytes(4, "big") + text + blob


def lapse() -> Failure:
    return Failure(
        LEASE_LAPSED,
        "The supervisor stalled for so long that its lease may have ended, so this was not begun.",
        "Ask for the task's status.",
    )


def is_late(order: Message) -> bool:
    """The supervisor cannot check its lease and give an order at once, and may be frozen in between."""
    not_after = order.get("notAfterMs")
    return bool(not_after and time.clock_gettime(time.CLOCK_BOOTTIME) * 1000 > not_after)


class Pipe:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._last_frame = time.monotonic()

    @classmethod
    def from_stdin(cls) -> Pipe:
        """Move the pipe to a descriptor that closes on exec, so that no command inherits it."""
        fd = os.dup(0)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        return cls(fd)

    def send(self, message: Message, blob: bytes = b"") -> None:
        data = memoryview(frame(message, blob))
        try:
            while data:
                data = data[os.write(self.fd, data) :]
        except OSError:
            raise SupervisorGone from None
        self._last_frame = time.monotonic()

    def fail(self, failure: Failure) -> None:
        self.send({"type": "error", "code": failure.code, "cause": failure.cause, "fix": failure.fix})

    def pulse(self) -> None:
        """Long work calls this often, so that the supervisor can tell it from a hang."""
        if time.monotonic() - self._last_frame > _PULSE_SECONDS:
            self.send({"type": "pulse"})

    def receive(self) -> tuple[Message, bytes]:
        message, blob = self.receive_even_late()
        if is_late(message):
            raise lapse()
        return message, blob

    def receive_even_late(self) -> tuple[Message, bytes]:
        """For an executor that outlasts an order, and so asks `is_late` itself."""
        header = self._read(HEADER_BYTES)
        text_bytes = int.from_bytes(header[:4], "big")
        body = self._read(text_bytes + int.from_bytes(header[4:], "big"))
        self._last_frame = time.monotonic()
        return lean_json.loads(body[:text_bytes].decode()), body[text_bytes:]

    def answer_each(self, answer: Answering) -> None:
        """For an executor that stays: a request that fails does not end it."""
        while request := self.receive()[0]:
            try:
                message, blob = answer(request)
                self.send({"type": "result", **message}, blob)
            except Failure as failure:
                self.fail(failure)
            except OSError as error:
                self.fail(failure_of(error))

    def receive_descriptor(self) -> int:
        import socket  # Slow to import, and seldom needed.

        with socket.socket(fileno=os.dup(self.fd)) as line:
            if not (fds := socket.recv_fds(line, 1, 1)[1]):
                raise SupervisorGone
        os.set_inheritable(fds[0], False)
        return fds[0]

    def _read(self, count: int) -> bytes:
        pieces = []
        while count:
            try:
                piece = os.read(self.fd, count)
            except OSError:
                raise SupervisorGone from None
            if not piece:
                raise SupervisorGone
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)


class SupervisorGone(BaseException):
    """The other end closed. It is no `Exception`, so that no handler of failures takes it for one."""
