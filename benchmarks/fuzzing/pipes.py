"""The supervisor's end of a pipe, down which an executor has said all that it will."""

import json
import socket
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from benchmarks.fuzzing.target import require
from melra.sandbox.channel import Channel, ExecutorFault

T = TypeVar("T")
# A socket's buffer takes this much with nobody reading.
_MAX_BYTES = 100_000


def loose_frame(message: Any, blob: bytes = b"") -> bytes:
    """Unlike an executor's own, this will spell NaN."""
    text = json.dumps(message).encode()
    return len(text).to_bytes(4, "big") + len(blob).to_bytes(4, "big") + text + blob


def heard(said: bytes, listen: Callable[[Channel], Awaitable[T]]) -> T:
    ours, theirs = socket.socketpair()
    ended = []
    with ours, theirs:
        theirs.sendall(said[:_MAX_BYTES])
        theirs.shutdown(socket.SHUT_WR)
        try:
            return trio.run(listen, Channel(ours, lambda: ended.append(True)))
        except ExecutorFault as fault:
            require(ended or fault.code == "executor_lost", "an executor that sends nonsense is ended")
            raise
