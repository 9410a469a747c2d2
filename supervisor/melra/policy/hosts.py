"""The hosts that a request names, and what the policy says of them."""

from collections.abc import Iterable, Sequence

from melra.contract.errors import MelraError
from melra_executors.destinations import Destination, Rules, parse
from melra_executors.failure import Failure
from melra_executors.globs import glob_matches

GROUPS = {
    "@pypi": ("pypi.org", "files.pythonhosted.org"),
    "@npm": ("registry.npmjs.org", "registry.yarnpkg.com"),
    "@crates": ("index.crates.io", "static.crates.io"),
    "@go": ("proxy.golang.org", "sum.golang.org"),
}


def destinations(names: Iterable[str]) -> list[Destination]:
    found = set()
    for name in names:
        if name.startswith("@") and name not in GROUPS:
            raise MelraError(
                "destination_invalid", f"There is no group {name[:40]!r}.", f"Use {', '.join(GROUPS)}."
            )
        try:
            found |= {parse(each, wildcard=True) for each in GROUPS.get(name, (name.strip(),))}
        except Failure as failure:
            raise MelraError.of(failure) from None
    return sorted(found, key=str)


def unlisted(allowed_domains: Sequence[str], hosts: Sequence[str]) -> list[str]:
    """An entry covers its subdomains, and with no port of its own, every port."""
    if "*" in allowed_domains or not hosts:
        return []
    listed = destinations(allowed_domains)

    def is_listed(asked: Destination) -> bool:
        return any(
            entry.port in (None, asked.port)
            and (asked.host == entry.host or asked.host.endswith(f".{entry.host.removeprefix('*.')}"))
            for entry in listed
        )

    return [str(asked) for asked in destinations(hosts) if not is_listed(asked)]


def hosts_of(globs: Sequence[str], hosts: Sequence[str]) -> list[str]:
    """Those of a footprint's hosts that a credential is for. A glob with no port is for every port."""
    patterns = [each.lower().rstrip(".") for glob in globs for each in GROUPS.get(glob, (glob,))]

    def matches(*names: str) -> bool:
        return any(glob_matches(pattern, name) for pattern in patterns for name in names)

    found = []
    for each in destinations(hosts):
        if each.host.startswith("*"):
            continue
        if matches(each.host, str(each)):
            found.append(str(each))
        elif each.port is None and matches(secure := str(each._replace(port=443))):
            found.append(secure)
    return found


def surely_private(hosts: Sequence[str], networks: Sequence[str], *, loopback: bool) -> MelraError | None:
    """What can be told with no resolver. The proxy checks the rest."""
    rules = Rules(hosts, networks, loopback=loopback)
    for asked in destinations(hosts):
        try:
            if asked.address or asked.is_loopback:
                rules.require_reachable(asked, asked.host if asked.address else "127.0.0.1")
        except Failure as failure:
            return MelraError.of(failure)
    return None
