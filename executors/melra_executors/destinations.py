"""Which hosts and addresses an effect may reach. Pure: the proxy enforces this, and planning foresees it."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from melra_executors.failure import Failure

WEB_PORTS = (80, 443)
_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_NOT_PUBLIC = tuple(
    map(
        ipaddress.ip_network,
        (
            *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
            *("192.0.0.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"),
            # Azure's host agent.
            "168.63.129.16/32",
            # Teredo, among others, and 6to4: each carries an IPv4 address.
            *("2001::/23", "2002::/16"),
        ),
    )
)
_PUBLIC_IPV6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_AUTHORITY = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([^\s:/?#@\[\]\\%]+))(?::([0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")
# The C library reads such a name as an address: 2130706433, 0x7f.1, 0177.0.0.1.
_ENDS_IN_A_NUMBER = re.compile(r"(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")


class Destination(NamedTuple):
    """`host` is a name in lower-case ASCII, or an address. In a rule it may start with `*.`."""

    host: str
    # None stands for the two ports of the web.
    port: int | None = None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def covers(self, other: Destination) -> bool:
        ports = (self.port,) if self.port else (*WEB_PORTS, None)
        is_below = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return other.port in ports and (other.host == self.host or is_below)

    @property
    def address(self) -> _Address | None:
        try:
            return _unwrapped(ipaddress.ip_address(self.host))
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        """By its spelling alone."""
        return self.address.is_loopback if self.address else f".{self.host}".endswith(".localhost")


def parse(text: str, *, wildcard: bool = False) -> Destination:
    star = "*." if wildcard and text.startswith("*.") else ""
    try:
        if (found := _AUTHORITY.fullmatch(text.removeprefix(star))) is None:
            raise ValueError
        port = int(found[3]) if found[3] else None
        host = str(ipaddress.IPv6Address(found[1])) if found[1] else _name(found[2])
        if not 0 < (443 if port is None else port) < 65536:
            raise ValueError
        if star and (Destination(host).address or ("." not in host and host != "localhost")):
            raise ValueError
    except ValueError:
        raise Failure(
            "destination_invalid",
            f"{text[:100]!r} is not a host.",
            "Write a name such as pypi.org, *.example.com or example.com:8443, with no scheme or path.",
        ) from None
    return Destination(star + host, port)


def _name(text: str) -> str:
    name = (text if text.isascii() else text.encode("idna").decode()).lower().removesuffix(".")
    if _ENDS_IN_A_NUMBER.fullmatch(name):
        return str(ipaddress.IPv4Address(name))
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError
    return name


def _unwrapped(address: _Address) -> _Address:
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address


def leads_here(text: str) -> bool:
    address = _unwrapped(ipaddress.ip_address(text))
    return address.is_loopback or address.is_unspecified


class Rules:
    def __init__(
        self, hosts: Iterable[str], networks: Iterable[str], *, loopback: bool, domains: Sequence[str] = ()
    ) -> None:
        """`networks` are those that the operator has opened, though they are not public.

        `domains` are allowed with their subdomains, but never lead to this machine. `*` is any public host.
        """
        self._hosts = [parse(host, wildcard=True) for host in hosts]
        listed = [parse(domain, wildcard=True) for domain in domains if domain != "*"]
        below = [each._replace(host=f"*.{each.host.removeprefix('*.')}") for each in listed]
        self._domains, self._any_domain = [*listed, *below], "*" in domains
        self._networks = [ipaddress.ip_network(network, strict=False) for network in networks]
        self._loopback = loopback

    def require_named(self, destination: Destination) -> None:
        is_listed = _covered(destination, self._domains) or (
            self._any_domain and destination.port in WEB_PORTS
        )
        if not (_covered(destination, self._hosts) or (is_listed and not destination.is_loopback)):
            wanted = destination._replace(port=None) if destination.port in WEB_PORTS else destination
            raise Failure(
                "destination_not_in_footprint",
                f"{wanted} is not among this command's hosts.",
                f"Run it again with {str(wanted)!r} in `hosts`.",
            )

    def addresses(self, destination: Destination, resolve: Callable[[str], Sequence[str]]) -> list[str]:
        """Where to connect. A name is resolved once, and only if allowed: a query carries data too."""
        self.require_named(destination)
        if destination.address:
            found: Sequence[str] = [destination.host]
        else:
            found = ["127.0.0.1", "::1"] if destination.is_loopback else resolve(destination.host)
        for each in found:
            self.require_reachable(destination, each)
        return list(dict.fromkeys(found))

    def require_reachable(self, destination: Destination, text: str) -> None:
        address = _unwrapped(ipaddress.ip_address(text))
        is_public = (address.version == 4 or address in _PUBLIC_IPV6) and not _in_any(address, _NOT_PUBLIC)
        # Unless its address is listed, a name must say that it leads here, or an approval would mislead.
        is_named = _covered(destination, self._hosts)
        is_listed = is_named or _covered(destination, self._domains)
        is_open = is_public or (is_listed and _in_any(address, self._networks))
        if is_here := leads_here(text):
            is_open = (
                is_named and self._loopback and (is_open or (address.is_loopback and destination.is_loopback))
            )
        if not is_open:
            key = "allowLocalhost" if is_here and not self._loopback else "allowedAddresses"
            raise Failure(
                "destination_private_blocked",
                f"{destination.host} leads to an address that is not public.",
                f"The operator can open it with `{key}` in the policy.",
            )


def _covered(destination: Destination, rules: Iterable[Destination]) -> bool:
    return any(rule.covers(destination) for rule in rules)


def _in_any(address: _Address, networks: Iterable[ipaddress.IPv4Network | ipaddress.IPv6Network]) -> bool:
    return any(address in network for network in networks)
