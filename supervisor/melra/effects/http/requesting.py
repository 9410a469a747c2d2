"""Make one request, from an executor of its own and through a proxy of its own."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import trio
from pydantic import Field

import melra
from melra.contract.canonical import JsonObject
from melra.contract.effect import Reach
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.effects.handler import Surroundings
from melra.effects.http.addressing import Url
from melra.egress.gateway import Gateway, Traffic, open_gateway
from melra.egress.upstream import all_authorities
from melra.sandbox.channel import Channel, ExecutorFault
from melra.workspace.landing import unconditional
from melra_executors.fetching import MAX_HEADER_CHARS

_MAX_BYTES_PER_BYTE = 4
_Text = Annotated[str, Field(max_length=MAX_HEADER_CHARS)]


class _Connected(Wire):
    pass


class _Response(Wire):
    status: Annotated[int, Field(ge=100, le=999)]
    status_text: _Text
    headers: Annotated[dict[_Text, _Text], Field(max_length=200)]
    bytes: Annotated[int, Field(ge=0, lt=2**53)]
    truncated: bool
    is_text: bool


@dataclass
class Call:
    url: Url
    method: str
    reach: Reach
    timeout_ms: int
    headers: Mapping[str, str] = field(default_factory=dict)
    content: str = ""
    max_bytes: int = 1 << 20
    # Filled in as it goes.
    sandbox: JsonObject | None = None
    gateway: Gateway | None = None

    @property
    def traffic(self) -> Traffic | None:
        return self.gateway.traffic if self.gateway else None

    async def make(
        self, surroundings: Surroundings, leaving: Callable[[], Awaitable[JsonObject]] = unconditional
    ) -> JsonObject:
        """`leaving` is called once there is a connection, and before any of the request is sent.

        It returns the warrant for sending it.
        """
        pool = surroundings.pool
        try:
            async with (
                pool.apart("http") as sandbox,
                open_gateway(surroundings.way_out(), sandbox, self.reach) as self.gateway,
            ):
                # It has no files, so there is nothing for Landlock to narrow.
                own = {"unenforced": sandbox.unenforced} if pool.backend.confines else {}
                self.sandbox = pool.report(sandbox) | own
                with trio.move_on_after(self.timeout_ms / 1000):
                    trusted = ""
                    if self.url.secure:
                        trusted = self.gateway.own_authority or all_authorities(surroundings.environment)
                    await sandbox.channel.send(self._request(trusted), self.content.encode())
                    await sandbox.channel.found(_Connected)
                    await sandbox.channel.send({"type": "go"} | await leaving())
                    return await self._reply(sandbox.channel)
        except ExecutorFault:
            raise
        except MelraError:
            # The proxy knows better why than its client does.
            if (traffic := self.traffic) and traffic.refused:
                raise MelraError.of(traffic.refused[0]) from None
            raise
        raise MelraError(
            "http_timeout", f"No whole reply came in {self.timeout_ms} ms.", "Raise `timeoutMs`."
        )

    def _request(self, authorities: str) -> JsonObject:
        usual = {"User-Agent": f"melra/{melra.__version__}", "Accept": "*/*", "Accept-Encoding": "gzip"}
        named = {name.lower() for name in self.headers}
        headers = {name: value for name, value in usual.items() if name.lower() not in named} | dict(
            self.headers
        )
        return {
            "type": "fetch",
            "destination": str(self.url.destination),
            "host": self.url.destination.host,
            "secure": self.url.secure,
            "authorities": authorities,
            "method": self.method,
            "target": self.url.path + self.url.query,
            "maxBytes": self.max_bytes,
            "headers": {"Host": self.url.authority, "Connection": "close", **headers},
        }

    async def _reply(self, channel: Channel) -> JsonObject:
        body = bytearray()
        while (frame := await channel.receive("data", "result"))[0] == "data":
            body += frame[2]
            if not frame[2] or len(body) > self.max_bytes * _MAX_BYTES_PER_BYTE:
                raise channel.flood()
        found = channel.checked(_Response, frame[1]).to_json()
        content = {"content": base64.b64encode(body).decode(), "encoding": "base64"}
        return {
            "success": 200 <= found["status"] < 300,
            **({"content": body.decode(errors="replace")} if found.pop("isText") else content),
            **found,
            "url": self.url.target + self.url.query,
            "method": self.method,
            "credentials": self.reach.credentials or [],
        }
