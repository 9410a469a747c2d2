"""The ways to a server, under trio. Each bounds what it takes in, which the MCP SDK's own do not."""

import ipaddress
import json
import os
import signal
import subprocess
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Final, cast

import anyio
import httpx2
import trio
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError

SOCKET_URL: Final = "http://localhost/mcp"

_LAST_WORDS_BYTES: Final = 8000
_QUOTED_BYTES: Final = 160
_EXIT_WAIT_S: Final = 2


@dataclass
class Clues:
    """What a transport saw that may explain a failure."""

    max_message_bytes: int = MAX_DOCUMENT_BYTES
    fault: str | None = None
    stderr: bytes = b""
    on_stderr: Callable[[bytes], None] = lambda _: None
    # Nothing more can come from the server's process.
    has_ended: bool = False

    def __str__(self) -> str:
        said = f"its last words were {self.last_words!r}" if self.last_words else None
        return "; ".join(filter(None, (self.fault, said)))

    @property
    def last_words(self) -> str:
        return self.stderr.decode(errors="replace").strip().rpartition("\n")[2]

    def is_too_large(self, size_bytes: int) -> bool:
        if too_large := size_bytes > self.max_message_bytes:
            self.fault = f"it sent a message of more than {self.max_message_bytes:,} bytes"
        return too_large


def endpoint(text: str) -> httpx2.URL | None:
    """The MCP endpoint at an HTTP address, if it is one."""
    try:
        url = httpx2.URL(text)
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
            return None
    except (httpx2.InvalidURL, UnicodeError):
        return None
    return url.copy_with(path="/mcp") if url.path == "/" else url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def headers_with(token: str | None) -> dict[str, str]:
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise MelraError("usage", "The token is not printable ASCII.", "Copy it again.")
    return {"Accept-Encoding": "identity", **({"Authorization": f"Bearer {token}"} if token else {})}


@asynccontextmanager
async def over_http(
    url: str,
    headers: dict[str, str],
    socket: str | None,
    clues: Clues,
    *,
    screen: Callable[[httpx2.Response], Awaitable[None]] | None = None,
) -> AsyncIterator[Any]:
    """With a `screen`, a network error fails only its own request, as does a `RequestError` from that."""

    async def watch(response: httpx2.Response) -> None:
        # What is compressed has no bound that can be seen here, and was not asked for.
        response.headers.pop("content-encoding", None)
        response.stream = _Bounded(cast(httpx2.AsyncByteStream, response.stream), clues)
        if screen:
            await screen(response)
        elif response.request.method == "POST" and response.status_code >= 300:
            clues.fault = f"it answered HTTP {response.status_code}"

    # With a transport of its own, the client uses no proxy that the environment names.
    async with (
        httpx2.AsyncClient(
            transport=httpx2.AsyncHTTPTransport(uds=socket),
            headers=headers,
            timeout=None,
            event_hooks={"response": [watch]},
        ) as client,
        streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=clues.max_message_bytes,
            keep_open_on_network_error=screen is not None,
        ) as streams,
    ):
        yield streams


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, clues: Clues) -> None:
        self._stream = stream
        self._clues = clues

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if self._clues.is_too_large(size := size + len(chunk)):
                raise httpx2.ReadError(str(self._clues.fault))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def over_stdio(
    argv: Sequence[str], environment: Mapping[str, str], clues: Clues, *, grace_s: float = _EXIT_WAIT_S
) -> AsyncIterator[Any]:
    """`grace_s` is how long the server has between SIGTERM and SIGKILL."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    all_overheard = trio.Event()

    async def read(stdout: trio.abc.ReceiveStream) -> None:
        with to_client, suppress(anyio.BrokenResourceError):
            async with aclosing(_messages(stdout, clues)) as messages:
                async for message in messages:
                    await to_client.send(message)
            clues.has_ended = True
            # Why it ended may still be in the other pipe.
            with trio.move_on_after(0 if clues.fault else _EXIT_WAIT_S):
                await all_overheard.wait()

    async def write(stdin: trio.abc.SendStream) -> None:
        async for each in from_client:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(trio.BrokenResourceError):
                await stdin.send_all(f"{line}\n".encode())

    async def overhear(stderr: trio.abc.ReceiveStream) -> None:
        async for chunk in stderr:
            clues.stderr = (clues.stderr + chunk)[-_LAST_WORDS_BYTES:]
            clues.on_stderr(bytes(chunk))
        all_overheard.set()

    with incoming, outgoing, from_client:
        async with (
            _started(argv, environment, grace_s) as (stdin, stdout, stderr),
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(read, stdout)
            nursery.start_soon(write, stdin)
            nursery.start_soon(overhear, stderr)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


async def _messages(stdout: trio.abc.ReceiveStream, clues: Clues) -> AsyncGenerator[SessionMessage, None]:
    line = bytearray()
    async for chunk in stdout:
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            whole, line = line + ending, bytearray()
            if not whole.strip():
                continue
            try:
                message = jsonrpc_message_adapter.validate_json(whole, by_name=False)
            except ValueError:
                start = json.dumps(whole[:_QUOTED_BYTES].decode(errors="replace"))
                clues.fault = f"it wrote {start}, which is not MCP"
                return
            yield SessionMessage(message)
        line += rest
        if clues.is_too_large(len(line)):
            return


@asynccontextmanager
async def _started(
    argv: Sequence[str], environment: Mapping[str, str], grace_s: float
) -> AsyncIterator[tuple[Any, ...]]:
    pipe = subprocess.PIPE
    # In a session of its own it has no terminal, and outlasts Ctrl-C for long enough to clean up.
    process = await trio.lowlevel.open_process(
        list(argv), stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
    )
    pipes: tuple[Any, ...] = (process.stdin, process.stdout, process.stderr)
    try:
        yield pipes
    finally:
        with trio.CancelScope(shield=True):
            await pipes[0].aclose()
            for seconds, ending in ((_EXIT_WAIT_S, signal.SIGTERM), (grace_s, signal.SIGKILL)):
                with trio.move_on_after(seconds):
                    await process.wait()
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, ending)
            for each in pipes[1:]:
                await each.aclose()
            with trio.move_on_after(_EXIT_WAIT_S):
                await process.wait()
