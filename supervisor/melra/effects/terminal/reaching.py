"""The part of a command's footprint that is about the network."""

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.operations import TerminalOperation
from melra.effects.handler import Surroundings
from melra.egress.secrets import unknown_credential
from melra.policy.hosts import destinations, hosts_of


def network_of(surroundings: Surroundings, operation: TerminalOperation, owner: str) -> JsonObject:
    """A job serves its `ports`, and a command connects to them."""
    ports, is_job = sorted(set(operation.ports or ())), operation.action == "start"
    named = destinations([*(operation.hosts or ()), *(f"localhost:{port}" for port in ports if not is_job)])
    if is_job and any(each.is_loopback and each.port in ports for each in named):
        raise MelraError("port_unavailable", "A job cannot both serve a port and reach it.", "Name it once.")
    own = [
        each for each in named if each.is_loopback and surroundings.served_ports.get(each.port or 0) == owner
    ]
    hosts, credentials = (
        [str(each) for each in named if each not in own],
        sorted(set(operation.credentials or ())),
    )
    for name in credentials:
        if (credential := surroundings.policy.credentials.get(name)) is None:
            raise unknown_credential(name, surroundings.policy)
        if not hosts_of(credential.hosts, hosts):
            raise MelraError(
                f"credential_host_not_named:{name}",
                f"The credential {name!r} is for {', '.join(credential.hosts)}: `hosts` names none.",
                "Add the host itself, with no `*`.",
            )
    found = {"hosts": hosts, "ports": sorted({each.port or 0 for each in own}), "credentials": credentials}
    return {name: items for name, items in (*found.items(), ("published", ports * is_job)) if items}
