"""Give an effect's sandbox a proxy of its own."""

import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import trio
from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.effect import Reach
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.egress.secrets import for_the_proxy, unknown_credential
from melra.egress.upstream import all_authorities, certificate_bundles, upstream_proxies
from melra.egress.variables import git_variables, placeholders, proxy_variables
from melra.policy.hosts import destinations
from melra.policy.model import Policy
from melra.sandbox.backend import PRIVATE_HOME
from melra.sandbox.pool import Pool
from melra.sandbox.process import Sandbox
from melra_executors.proxy import MAX_LISTED

_REPORT_SECONDS = 5.0
_FIRST_FREE_PORT = 1024
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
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
    def __init__(self, proxy: Sandbox, variables: dict[str, str], files: dict[str, str], own: str) -> None:
        self.variables = variables
        self.files = files
        # The certificate of the effect's own authority, if it has credentials.
        self.own_authority = own
        # As of the last look. None if the proxy could not say.
        self.traffic: Traffic | None = None
        self._proxy = proxy
        self._turn = trio.Lock()

    async def allow(self, policy: Policy, reach: Reach, domains: Sequence[str] = ()) -> None:
        """For a sandbox that is kept. This replaces what it could reach, and cuts connections to the rest."""
        ports = reach.ports or []
        own = [f"{name}:{port}" for port in ports for name in (*_LOOPBACK_NAMES, "*.localhost")]
        rules = {
            "type": "allow",
            "hosts": [*(reach.hosts or ()), *own],
            "domains": list(domains),
            "networks": policy.allowed_addresses,
            "loopback": policy.allow_localhost or policy.unhinged or bool(ports),
            "jobPorts": ports,
        }
        async with self._turn:
            await self._proxy.channel.send(rules)
            await self._proxy.channel.receive("found")

    async def look(self, *, afresh: bool = False) -> Traffic | None:
        """With `afresh`, the next look counts from this one."""
        with trio.move_on_after(_REPORT_SECONDS, shield=True) as waiting:
            async with self._turn:
                self.traffic = None
                with suppress(MelraError):
                    await self._proxy.channel.send({"type": "report", "afresh": afresh})
                    self.traffic, _ = await self._proxy.channel.result(Traffic)
        if waiting.cancelled_caught:
            self._proxy.kill()
        return self.traffic


class WayOut(NamedTuple):
    pool: Pool
    policy: Policy
    # The supervisor's own.
    environment: Mapping[str, str]
    # The folders that commands can read.
    shown: Sequence[Path]


@asynccontextmanager
async def open_gateway(
    way_out: WayOut, effect: Sandbox, reach: Reach, published: Sequence[int] = ()
) -> AsyncIterator[Gateway]:
    """At the end the effect's sandbox is ended first, so that the last count is the whole."""
    pool, policy, environment, _ = way_out
    hosts, ports = reach.hosts or [], reach.ports or []
    brokered, own_authority = _brokering(way_out, reach)
    # A program that knows nothing of proxies finds these on its own loopback.
    direct = [
        each
        for each in destinations(hosts)
        if each.host in ("localhost", "127.0.0.1")
        and (each.port or 0) >= _FIRST_FREE_PORT
        and not any(str(each) in credential["hosts"] for credential in brokered["credentials"])
    ]
    local = sorted({*ports, *(each.port or 0 for each in direct)})
    listen = {"type": "listen", "bridged": local if pool.backend.confines else []}
    order = {
        **listen,
        "hosts": [
            *hosts,
            *(f"{name}:{port}" for port in local for name in _LOOPBACK_NAMES),
        ],
        "networks": policy.allowed_addresses,
        # Planning has refused any other name for loopback, unless the policy allows it.
        "loopback": policy.allow_localhost or policy.unhinged or bool(ports),
        "published": list(published),
        "jobPorts": ports if pool.backend.confines else [],
        "upstream": upstream_proxies(environment),
        **brokered,
    }
    async with pool.apart("proxy") as proxy:
        ends = socket.socketpair()
        with ends[0], ends[1]:
            for sandbox, message, end in zip((proxy, effect), (order, listen), ends, strict=True):
                await sandbox.channel.send(message)
                await sandbox.channel.hand_over(end.fileno())
        port = (await effect.channel.found(_Listening)).port
        await proxy.channel.receive("found")
        proxied = [each for each in destinations(hosts) if each not in direct]
        variables = proxy_variables(port, proxied) | git_variables(proxied) if hosts else {}
        variables |= placeholders({name: policy.credentials[name] for name in reach.credentials or ()})
        bundles = certificate_bundles(environment, also=own_authority)
        paths = {
            text: f"{PRIVATE_HOME}/.authorities-{number}.pem" for number, text in enumerate(bundles.values())
        }
        variables |= {name: paths[text] for name, text in bundles.items()}
        gateway = Gateway(proxy, variables, {path: text for text, path in paths.items()}, own_authority)
        try:
            yield gateway
        finally:
            await effect.end()
            await gateway.look()


def _brokering(way_out: WayOut, reach: Reach) -> tuple[JsonObject, str]:
    """What the proxy needs to add the credentials, and the authority that the effect must trust."""
    _, policy, environment, shown = way_out
    if missing := [name for name in reach.credentials or () if name not in policy.credentials]:
        raise unknown_credential(missing[0], policy)
    credentials = [
        for_the_proxy(name, policy.credentials[name], reach.hosts or (), environment, shown)
        for name in reach.credentials or ()
    ]
    if not (hosts := [host for each in credentials for host in each["hosts"]]):
        return {"credentials": []}, ""
    # Only when needed, since it is slow to load.
    from melra.egress.authority import mint

    authority, identity = mint(destinations(hosts))
    return {
        "credentials": credentials,
        "identity": identity,
        "authorities": all_authorities(environment),
    }, authority
