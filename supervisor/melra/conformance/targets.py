"""The ways to a server. Each bounds what it takes in, which the SDK's own transports do not."""

import ipaddress
import os
import shlex
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Final, cast

import anyio
import httpx2
import trio
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from melra.conformance.peer import quoted
from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError

_LAST_WORDS_BYTES: Final = 2000
_EXIT_WAIT_S: Final = 2
_TOO_LARGE: Final = f"it sent a message of more than {MAX_DOCUMENT_BYTES:,} bytes"


@dataclass
class Clues:
    """What a transport saw that may explain a failure."""

    fault: str | None = None
    stderr: bytes = b""

    def __str__(self) -> str:
        last = self.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        said = f"its last words were {last!r}" if last else None
        return "; ".join(filter(None, (self.fault, said)))


@dataclass(frozen=True)
class Target:
    # For the report, so it holds no token.
    label: str
    connect: Callable[[Clues], Any] = field(repr=False)


def on_stdio(argv: Sequence[str], environment: Mapping[str, str], label: str | None = None) -> Target:
    # A command's arguments may hold a secret.
    return Target(label or f"stdio:{shlex.quote(argv[0])}", partial(_process, argv, environment))


def at_socket(path: Path, token: str | None) -> Target:
    return Target(f"unix:{path}", partial(_http, "http://localhost/mcp", _headers(token), str(path)))


def at_url(text: str, token: str | None, local_token: str | None) -> Target:
    """`local_token` is that of this machine's own server, and so goes to no other."""
    try:
        url = httpx2.URL(text)
    except (httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
        raise MelraError("usage", "--url is not an HTTP address.", "Write it as http://127.0.0.1:7457/mcp.")
    if _is_loopback(url.host):
        token = token or (None if "token" in url.params else local_token)
    elif url.scheme == "http" and (token or url.query or url.userinfo):
        raise MelraError(
            "conformance_token_needs_tls",
            f"{url.host!r} is not loopback, and plain HTTP would show the token to the network.",
            "Use https, or an SSH tunnel.",
        )
    url = url.copy_with(path="/mcp") if url.path == "/" else url
    label = f"{url.scheme}://{url.netloc.decode()}{url.path}"
    return Target(label, partial(_http, str(url), _headers(token), None))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _headers(token: str | None) -> dict[str, str]:
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise MelraError("usage", "The token is not printable ASCII.", "Copy it again.")
    return {"Accept-Encoding": "identity", **({"Authorization": f"Bearer {token}"} if token else {})}


@asynccontextmanager
async def _http(url: str, headers: dict[str, str], socket: str | None, clues: Clues) -> AsyncIterator[Any]:
    async def watch(response: httpx2.Response) -> None:
        if response.request.method == "POST" and response.status_code >= 300:
            clues.fault = f"it answered HTTP {response.status_code}"
        # What is compressed has no bound that can be seen here, and was not asked for.
        response.headers.pop("content-encoding", None)
        response.stream = _Bounded(cast(httpx2.AsyncByteStream, response.stream), clues)

    # With a transport of its own, the client uses no proxy that the environment names.
    async with (
        httpx2.AsyncClient(
            transport=httpx2.AsyncHTTPTransport(uds=socket),
            headers=headers,
            timeout=None,
            event_hooks={"response": [watch]},
        ) as client,
        streamable_http_client(url, http_client=client) as streams,
    ):
        yield streams


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, clues: Clues) -> None:
        self._stream = stream
        self._clues = clues

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_DOCUMENT_BYTES:
                self._clues.fault = _TOO_LARGE
                raise httpx2.ReadError(_TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def _process(argv: Sequence[str], environment: Mapping[str, str], clues: Clues) -> AsyncIterator[Any]:
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    all_overheard = trio.Event()

    async def read(stdout: trio.abc.ReceiveStream) -> None:
        with to_client, suppress(anyio.BrokenResourceError):
            rest = b""
            async for chunk in stdout:
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(bytes.strip, lines):
                    try:
                        message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                    except ValueError:
                        clues.fault = f"it wrote {quoted(line.decode(errors='replace'))}, which is not MCP"
                        return
                    await to_client.send(SessionMessage(message))
                if len(rest) > MAX_DOCUMENT_BYTES:
                    clues.fault = _TOO_LARGE
                    return
            # Why it ended may still be in the other pipe.
            with trio.move_on_after(_EXIT_WAIT_S):
                await all_overheard.wait()

    async def write(stdin: trio.abc.SendStream) -> None:
        async for each in from_client:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(trio.BrokenResourceError):
                await stdin.send_all(f"{line}\n".encode())

    async def overhear(stderr: trio.abc.ReceiveStream) -> None:
        # It never reaches the terminal as it is.
        async for chunk in stderr:
            clues.stderr = (clues.stderr + chunk)[-_LAST_WORDS_BYTES:]
        all_overheard.set()

    with incoming, outgoing, from_client:
        async with _started(argv, environment) as (stdin, stdout, stderr), trio.open_nursery() as nursery:
            nursery.start_soon(read, stdout)
            nursery.start_soon(write, stdin)
            nursery.start_soon(overhear, stderr)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _started(argv: Sequence[str], environment: Mapping[str, str]) -> AsyncIterator[tuple[Any, ...]]:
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
            for ending in (signal.SIGTERM, signal.SIGKILL):
                with trio.move_on_after(_EXIT_WAIT_S):
                    await process.wait()
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, ending)
            for each in pipes[1:]:
                await each.aclose()
            with trio.move_on_after(_EXIT_WAIT_S):
                await process.wait()
