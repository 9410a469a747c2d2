"""Serve MCP on stdin and stdout.

The SDK's own streams block in threads, which costs every call two hand-overs, cannot be cancelled,
and reads a line of any length.
"""

import os
import select
import stat
from collections.abc import AsyncIterator
from typing import Any, cast

import trio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError
from melra.serve.screening import ID_BYTES, refusal, screened

_READ_BYTES = 1 << 16


async def serve_stdio(server: Server[Any]) -> None:
    output = _Output(os.dup(1))
    # Stray prints must not land among the messages.
    os.dup2(2, 1)
    async with stdio_server(cast(Any, _lines(0, output)), cast(Any, output)) as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def _can_wait_on(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd)


class _Output:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._turn = trio.Lock()
        self._room = select.poll()
        self._room.register(fd, select.POLLOUT)

    async def write(self, text: str) -> None:
        rest = memoryview(text.encode())
        async with self._turn:
            # The descriptor may be shared, so it stays blocking. This much fits once it is writable.
            while rest:
                if not self._room.poll(0):
                    await trio.lowlevel.wait_writable(self._fd)
                try:
                    rest = rest[os.write(self._fd, rest[: select.PIPE_BUF]) :]
                except BlockingIOError:
                    continue
                except ConnectionError:
                    # The client has gone, and the end of stdin will say so.
                    return

    async def flush(self) -> None:
        """Nothing is buffered."""


async def _lines(fd: int, output: _Output) -> AsyncIterator[str]:
    waits = _can_wait_on(fd)
    line, oversized = bytearray(), False
    while True:
        if waits:
            await trio.lowlevel.wait_readable(fd)
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            continue
        except OSError:
            data = b""
        *ended, rest = data.split(b"\n") if data else (b"", b"")
        for piece in ended:
            line += piece
            try:
                if line.strip():
                    yield screened(line, oversized=oversized)
            except MelraError as error:
                await output.write(refusal(line, error))
            line.clear()
            oversized = False
        if not data:
            return
        line += rest
        if len(line) > MAX_DOCUMENT_BYTES:
            # The id is at one end or the other, so the ends are kept.
            del line[ID_BYTES:-ID_BYTES]
            oversized = True
