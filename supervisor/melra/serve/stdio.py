"""Serve MCP as lines of JSON: on stdin and stdout, or on any stream of bytes.

The SDK's own streams block in threads, which costs every call two hand-overs, cannot be cancelled,
and reads a line of any length.
"""

import math
import os
import re
import select
import stat
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, cast

import trio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError
from melra.serve.probing import without_opening_probes
from melra.serve.screening import ID_BYTES, refusal, screened

_READ_BYTES = 1 << 16
_SETTLING_SECONDS = 1.0
_NOT_AN_ANSWER = re.compile(r'[^{]*\{[^{]*"method"')


async def serve_stdio(server: Server[Any]) -> None:
    fd, room = os.dup(1), select.poll()
    room.register(fd, select.POLLOUT)
    # Stray prints must not land among the messages.
    os.dup2(2, 1)
    await serve_lines(server, _chunks(0), partial(_write, fd, room))


async def serve_lines(
    server: Server[Any],
    chunks: AsyncIterator[bytes],
    write: Callable[[bytes], Awaitable[None]],
    *,
    paced: bool = False,
) -> None:
    """`paced` reads no further while the peer leaves an answer unread, so that answers cannot pile up."""
    output = _Output(write)
    lines = _lines(chunks, output, paced=paced)
    async with (
        aclosing(lines),
        aclosing(without_opening_probes(server, lines, output.write)) as rest,
        stdio_server(cast(Any, rest), cast(Any, output)) as (reader, writer),
    ):
        await server.run(reader, writer, server.create_initialization_options())


class _Output:
    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._turn = trio.Lock()
        self._last_asked = -math.inf
        self._owed = 0

    async def write(self, text: str) -> None:
        async with self._turn:
            await self._write(text.encode())
        self._owed = max(0, self._owed - (_NOT_AN_ANSWER.match(text) is None))

    def expect_answer_to(self, line: bytearray) -> None:
        """By its look alone. A wrong guess only ends the session a moment early or late."""
        self._owed += b'"id"' in line and b'"method"' in line
        self._last_asked = trio.current_time()

    async def settled(self) -> None:
        """The end of input cancels whatever is running, so messages that were piped in get a moment first."""
        with trio.move_on_at(self._last_asked + _SETTLING_SECONDS):
            while self._owed:  # noqa: ASYNC110  # It happens once, and briefly.
                await trio.sleep(0.005)

    async def flush(self) -> None:
        """Nothing is buffered."""

    async def taken(self) -> None:
        async with self._turn:
            pass


async def _lines(chunks: AsyncIterator[bytes], output: _Output, *, paced: bool) -> AsyncGenerator[str, None]:
    line, oversized = bytearray(), False
    while True:
        data = await anext(chunks, None)
        *ended, rest = (b"", b"") if data is None else data.split(b"\n")
        for piece in ended:
            line += piece
            if paced:
                await output.taken()
            try:
                if line.strip():
                    output.expect_answer_to(line)
                    yield screened(line, oversized=oversized)
            except MelraError as error:
                await output.write(refusal(line, error))
            line.clear()
            oversized = False
        if data is None:
            await output.settled()
            return
        line += rest
        if len(line) > MAX_DOCUMENT_BYTES:
            # The id is at one end or the other, so the ends are kept.
            del line[ID_BYTES:-ID_BYTES]
            oversized = True


async def _chunks(fd: int) -> AsyncIterator[bytes]:
    mode = os.fstat(fd).st_mode
    can_wait = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd)
    while True:
        if can_wait:
            await trio.lowlevel.wait_readable(fd)
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            continue
        except OSError:
            return
        if not data:
            return
        yield data


async def _write(fd: int, room: "select.poll", data: bytes) -> None:
    rest = memoryview(data)
    # The descriptor may be shared, so it stays blocking. This much fits once it is writable.
    while rest:
        if not room.poll(0):
            await trio.lowlevel.wait_writable(fd)
        try:
            rest = rest[os.write(fd, rest[: select.PIPE_BUF]) :]
        except BlockingIOError:
            continue
        except ConnectionError:
            # The client has gone, and the end of stdin will say so.
            return
