"""Give a command's sandbox a proxy of its own."""

import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Annotated

import trio
from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.egress.upstream import certificate_bundles, upstream_proxies
from melra.policy.model import Policy
from melra.sandbox.backend import PRIVATE_HOME
from melra.sandbox.pool import Pool
from melra.sandbox.process import Sandbox
from melra_executors.destinations import parse
from melra_executors.proxy import MAX_LISTED

_REPORT_SECONDS = 5.0
_Count = Annotated[int, Field(ge=0, lt=2**53)]
_Text = Annotated[str, Field(max_length=1000)]


class _Listening(Wire):
    port: Annotated[int, Field(ge=1, le=65535)]


class _Reached(Wire):
    host: _Text
    connections: _Count
    sent_bytes: _Count
    received_bytes: _Count


class _Refused(Wire):
    host: _Text
    code: _Text
    count: _Count
    cause: _Text
    fix: _Text


class Traffic(Wire):
    hosts: Annotated[list[_Reached], Field(max_length=2 * MAX_LISTED)]
    refused: Annotated[list[_Refused], Field(max_length=2 * MAX_LISTED)]

    @property
    def sent_anything(self) -> bool:
        return any(each.sent_bytes for each in self.hosts)

    def for_receipt(self) -> JsonObject:
        refused = [each.model_dump(include={"host", "code", "count"}) for each in self.refused]
        return self.to_json() | {"refused": refused}


class Gateway:
    def __init__(self, proxy: Sandbox, variables: dict[str, str], files: dict[str, str]) -> None:
        self.variables = variables
        self.files = files
        # As of the last look. None if the proxy could not say.
        self.traffic: Traffic | None = None
        self._proxy = proxy
        self._turn = trio.Lock()

    async def look(self) -> Traffic | None:
        with trio.move_on_after(_REPORT_SECONDS, shield=True) as waiting:
            async with self._turn:
                self.traffic = None
                with suppress(MelraError):
                    await self._proxy.channel.send({"type": "report"})
                    self.traffic, _ = await self._proxy.channel.result(Traffic)
        if waiting.cancelled_caught:
            self._proxy.kill()
        return self.traffic


@asynccontextmanager
async def open_gateway(
    pool: Pool, command: Sandbox, hosts: Sequence[str], policy: Policy, environment: Mapping[str, str]
) -> AsyncIterator[Gateway]:
    """At the end the command's sandbox is ended first, so that the last count is the whole."""
    rules = {"hosts": list(hosts), "networks": policy.allowed_addresses, "loopback": policy.allow_localhost}
    order: JsonObject = {"type": "serve", **rules, "upstream": upstream_proxies(environment)}
    async with pool.proxy() as proxy:
        ends = socket.socketpair()
        with ends[0], ends[1]:
            for sandbox, message, end in zip(
                (proxy, command), (order, {"type": "listen"}), ends, strict=True
            ):
                await sandbox.channel.send(message)
                await sandbox.channel.hand_over(end.fileno())
            port = (await command.channel.found(_Listening)).port
        bundles = certificate_bundles(environment)
        paths = {name: f"{PRIVATE_HOME}/.{name.lower()}.pem" for name in bundles}
        gateway = Gateway(
            proxy, _variables(port, hosts) | paths, {paths[name]: bundles[name] for name in paths}
        )
        try:
            yield gateway
        finally:
            await command.end()
            await gateway.look()


def _variables(port: int, hosts: Sequence[str]) -> dict[str, str]:
    found = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    # A command has a loopback of its own, unless it has asked for the host's.
    if not any(parse(host, wildcard=True).is_loopback for host in hosts):
        found["no_proxy"] = "localhost,127.0.0.1,::1"
    return found | {name.upper(): value for name, value in found.items()} | {"NODE_USE_ENV_PROXY": "1"}
