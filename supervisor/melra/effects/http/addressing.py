"""What a URL leads to, and which credentials go with a request to it."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from melra.contract.effect import Reach
from melra.contract.errors import MelraError
from melra.effects.handler import Surroundings
from melra.policy.hosts import hosts_of
from melra_executors.coverage import covering
from melra_executors.destinations import Destination, parse
from melra_executors.failure import Failure

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/?#]*))?([^?#]*)(\?[^#]*)?(?:#.*)?", re.DOTALL)
_KEPT = "%/:?@!$&'()*+,;=[]"


@dataclass(frozen=True)
class Url:
    secure: bool
    destination: Destination
    path: str
    query: str

    @classmethod
    def parsed(cls, text: str) -> Self:
        found = _URL.fullmatch(text.strip())
        if found is None or found[1].lower() not in ("http", "https") or found[2] is None:
            raise MelraError("destination_protocol_not_allowed", "That is no http or https URL.", "Use one.")
        if "@" in found[2]:
            raise MelraError(
                "destination_credentials_not_allowed",
                "The URL holds a user name or a password.",
                "Leave it out. The operator can add a credential to the policy.",
            )
        try:
            named, secure = parse(found[2]), found[1].lower() == "https"
        except Failure as failure:
            raise MelraError.of(failure) from None
        destination = Destination(named.host, named.port or (443 if secure else 80))
        return cls(secure, destination, _without_dots(quote(found[3], _KEPT)), quote(found[4] or "", _KEPT))

    @property
    def authority(self) -> str:
        usual = self.destination.port == (443 if self.secure else 80)
        return str(self.destination._replace(port=None) if usual else self.destination)

    @property
    def target(self) -> str:
        """As an effect's target: without the query, which may hold secrets."""
        return f"http{'s' * self.secure}://{self.authority}{self.path}"


def _without_dots(path: str) -> str:
    """So that a grant on a path is about where the request really goes."""
    kept: list[str] = []
    names = path.split("/")[1:]
    for number, name in enumerate(names, 1):
        plain = name.lower().replace("%2e", ".")
        if plain == "..":
            del kept[-1:]
        kept += [name] if plain not in (".", "..") else [""] * (number == len(names))
    return "/" + "/".join(kept)


def reach_of(surroundings: Surroundings, url: Url, method: str, owner: str) -> Reach:
    destination, asked = url.destination, f"http.{method.lower()}:{url.target}"
    if destination.port and surroundings.is_own_job(destination, owner):
        return Reach(ports=[destination.port])
    own = {
        name: (each.capability, each.inject.header)
        for name, each in surroundings.policy.credentials.items()
        if each.inject.header and hosts_of(each.hosts, [url.authority])
    }
    try:
        names = covering(own, asked)
    except Failure as failure:
        raise MelraError.of(failure) from None
    if names and not (url.secure or destination.is_loopback):
        raise MelraError("credential_needs_tls", f"{names[0]!r} is never sent in the clear.", "Use https.")
    return Reach(hosts=[url.authority], credentials=names or None)
