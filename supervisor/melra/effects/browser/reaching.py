"""Which hosts a browser's pages may reach, from one action until the next."""

from melra.contract.browser import BrowserOperation
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.effects.browser.session import Session
from melra.effects.handler import Surroundings
from melra.effects.http.addressing import Url
from melra.effects.terminal.reaching import refuse_docker_port
from melra.egress.gateway import Traffic
from melra.policy.hosts import destinations, surely_private, unlisted
from melra.policy.model import Policy
from melra_executors.destinations import WEB_PORTS

_MAX_HOSTS = 200
_MAX_TOLD = 10


def address_of(operation: BrowserOperation) -> str | None:
    """Spelt so that Chromium cannot read it otherwise than planning did."""
    if operation.url is None:
        return None
    url, (_, mark, fragment) = Url.parsed(operation.url), operation.url.strip().partition("#")
    return url.target + url.query + mark + fragment


def reach_of(
    surroundings: Surroundings, operation: BrowserOperation, owner: str, session: Session | None
) -> JsonObject:
    """What the operation names, what earlier ones named and policy still allows, and what policy lists."""
    policy, hosts, ports = surroundings.policy, set[str](), set[int]()
    in_url = [Url.parsed(operation.url).authority] if operation.url is not None else []
    for each in destinations([*in_url, *(operation.hosts or ())]):
        if surroundings.is_own_job(each, owner):
            ports.add(each.port or 0)
        else:
            refuse_docker_port(each)
            hosts.add(str(each))
    if session:
        hosts.update(host for host in session.reach.hosts or () if _still_allowed(policy, session, host))
        ports.update(
            port for port in session.reach.ports or () if surroundings.served_ports.get(port) == owner
        )
    if len(hosts) > _MAX_HOSTS:
        cause = f"One browser may be given {_MAX_HOSTS} hosts."
        raise MelraError("browser_too_many_hosts", cause, "Close all its tabs, and start afresh.")
    found = {"hosts": sorted(hosts), "ports": sorted(ports), "domains": _domains(policy)}
    return {name: items for name, items in found.items() if items}


def _still_allowed(policy: Policy, session: Session, host: str) -> bool:
    is_admitted = host in session.admitted and policy.preset != "careful" and policy.approvals == "ask"
    if not is_admitted and unlisted(policy.allowed_domains, [host]):
        return False
    return surely_private([host], policy.allowed_addresses, loopback=policy.allow_localhost) is None


def _domains(policy: Policy) -> list[str]:
    """A server on this machine is reached only where a request names it, whatever policy lists."""
    listed = destinations(entry for entry in policy.allowed_domains if entry != "*")
    return ["*"] * ("*" in policy.allowed_domains) + [str(each) for each in listed if not each.is_loopback]


def blocked(traffic: Traffic) -> list[JsonObject]:
    """What an agent needs in order to go on."""
    told = []
    for each in traffic.refused[:_MAX_TOLD]:
        name, _, port = each.host.rpartition(":")
        host = name if port in map(str, WEB_PORTS) else each.host
        is_unnamed = each.code == "destination_not_in_footprint"
        fix = "If the page needs it, navigate again with it in `hosts`." if is_unnamed else each.fix
        told.append({"host": host, "code": each.code, "fix": fix})
    return told


def refusal_of(traffic: Traffic, url: str | None) -> MelraError | None:
    """Why there is no page, if the proxy is why. With no `url`, the browser could not say where it got to."""
    try:
        wanted = str(Url.parsed(url).destination) if url else None
    except MelraError:
        return None
    for each in reversed(traffic.refused):
        if wanted in (None, each.host):
            if each.code != "destination_not_in_footprint":
                return MelraError.of(each)
            cause = f"The page leads to {each.host}, which is not among the browser's hosts."
            return MelraError(each.code, cause, "Navigate again with it in `hosts`.")
    return None
