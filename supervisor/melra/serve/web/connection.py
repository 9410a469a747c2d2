"""HTTP/1.1 on one connection, with a deadline on every wait for the peer.

h11 does the protocol. The ASGI servers built on it can neither say who the peer is, nor refuse a request
before reading its body, nor hand the connection over to another protocol.
"""

import socket
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import unquote

import h11
import trio
from starlette.requests import Request
from starlette.types import ASGIApp, Message

from melra.contract.errors import MelraError
from melra.serve.web.shares import Limits

_CHUNK_BYTES = 1 << 16
_LINGER_SECONDS = 2
_ALWAYS = {b"cache-control": b"no-store", b"x-content-type-options": b"nosniff"}


class Connection:
    def __init__(self, stream: trio.SocketStream, limits: Limits) -> None:
        self.stream = stream
        self._limits = limits
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=limits.head_bytes)
        self._is_head = False
        self._is_gone = False

    @property
    def can_answer(self) -> bool:
        return self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE) and not self._is_gone

    @property
    def is_gone(self) -> bool:
        return self._is_gone

    async def next_request(self, idle_seconds: float) -> Request | None:
        """Its head. None if the peer has gone or stays silent, or the last exchange did not end cleanly."""
        if self._is_gone or self._http.our_state not in (h11.IDLE, h11.DONE):
            return None
        if self._http.our_state is h11.DONE:
            if self._http.their_state is not h11.DONE:
                return None
            self._http.start_next_cycle()
        self._is_head = False
        if not self._http.trailing_data[0]:
            with trio.move_on_after(idle_seconds) as silence:
                await self._read()
            if silence.cancelled_caught:
                return None
        event = await self._next_event(trio.current_time() + self._limits.head_seconds)
        if not isinstance(event, h11.Request):
            return None
        self._is_head = event.method == b"HEAD"
        framing = dict(list(event.headers))
        if b"transfer-encoding" not in framing and not int(framing.get(b"content-length", 0)):
            self._http.next_event()
        path, _, query = event.target.partition(b"?")
        return Request(
            {
                "type": "http",
                "asgi": {"version": "3.0", "spec_version": "2.3"},
                "http_version": event.http_version.decode(),
                "method": event.method.decode(),
                "scheme": "http",
                "path": unquote(path.decode("latin-1")),
                "raw_path": path,
                "root_path": "",
                "query_string": query,
                "headers": list(event.headers),
            }
        )

    async def read_body(self, request: Request, limit_bytes: int) -> bytearray:
        cause = f"The body is larger than the limit of {limit_bytes:,} bytes."
        too_large = MelraError("request_too_large", cause, "Send less in one call.")
        if int(request.headers.get("content-length", 0)) > limit_bytes:
            raise too_large
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body, deadline = bytearray(), trio.current_time() + self._limits.body_seconds
        while self._http.their_state is h11.SEND_BODY:
            if isinstance(event := await self._next_event(deadline), h11.Data):
                body += event.data
                if len(body) > limit_bytes:
                    raise too_large
        return body

    async def answer(self, request: Request | None, app: ASGIApp, body: bytes = b"") -> None:
        """Runs an ASGI application, of which a Starlette response is one."""
        unread, watching = [body], trio.Lock()

        async def receive() -> Message:
            if unread:
                return {"type": "http.request", "body": unread.pop(), "more_body": False}
            async with watching:
                await self._until_gone()
            return {"type": "http.disconnect"}

        await app(request.scope if request else {"type": "http"}, receive, self._send_message)

    async def switch_to(self, protocol: str) -> bytes:
        """Gives what the peer has already sent in that protocol."""
        headers = [("connection", "upgrade"), ("upgrade", protocol)]
        await self._send(h11.InformationalResponse(status_code=101, headers=headers))
        return self._http.trailing_data[0]

    async def linger(self) -> None:
        """To close with input unread would reset the connection, and the peer would lose our answer."""
        if self._http.their_state in (h11.SEND_BODY, h11.ERROR) and not self._is_gone:
            with trio.move_on_after(_LINGER_SECONDS):
                await self.stream.send_eof()
                while await self.stream.receive_some(_CHUNK_BYTES):
                    pass

    async def _until_gone(self) -> None:
        while self._http.their_state is not h11.SEND_BODY and not self._http.trailing_data[0]:
            if self._http.trailing_data[1]:
                return
            await self._read()
        # What follows is another request. It waits its turn, unread.
        await trio.sleep_forever()

    async def _read(self) -> None:
        try:
            self._http.receive_data(await self.stream.receive_some(_CHUNK_BYTES))
        except trio.BrokenResourceError:
            self._is_gone = True
            self._http.receive_data(b"")

    async def _next_event(self, deadline: float) -> object:
        try:
            with trio.fail_at(deadline):
                while (event := self._http.next_event()) is h11.NEED_DATA:
                    await self._read()
        except trio.TooSlowError:
            raise MelraError("request_timeout", "The request came too slowly.", "Send it again.") from None
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
                cause = f"The headers are larger than the limit of {self._limits.head_bytes:,} bytes."
                raise MelraError("headers_too_large", cause, "Send fewer.") from None
            # h11's message can quote a header, and so the token.
            cause = "The request is not complete and valid HTTP/1.1."
            raise MelraError("request_malformed", cause, "Use an HTTP client, or `melra connect`.") from None
        return event

    async def _send_message(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [(name.lower(), value) for name, value in message.get("headers", [])]
            given = dict(headers)
            headers += [(name, value) for name, value in _ALWAYS.items() if name not in given]
            if self._http.their_state in (h11.IDLE, h11.SEND_BODY, h11.ERROR):
                headers.append((b"connection", b"close"))
            status = HTTPStatus(message["status"])
            await self._send(h11.Response(status_code=status.value, headers=headers, reason=status.phrase))
        elif message["type"] == "http.response.body":
            data = [h11.Data(message["body"])] if message.get("body") and not self._is_head else []
            await self._send(*data, *([] if message.get("more_body") else [h11.EndOfMessage()]))

    async def _send(self, *events: h11.Event) -> None:
        if self._is_gone:
            return
        data = memoryview(b"".join(self._http.send(event) or b"" for event in events))
        # If this is cancelled, half a message may be out, and nothing can follow it.
        sent = False
        try:
            for start in range(0, len(data), _CHUNK_BYTES):
                with trio.fail_after(self._limits.send_seconds):
                    await self.stream.send_all(data[start : start + _CHUNK_BYTES])
            sent = True
        except (trio.BrokenResourceError, trio.TooSlowError):
            pass
        finally:
            if not sent:
                self._is_gone = True
                # Wakes whatever waits for the peer to go.
                with suppress(OSError):
                    self.stream.socket.shutdown(socket.SHUT_RDWR)
