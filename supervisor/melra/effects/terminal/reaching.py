"""The part of a command's footprint that is about the network."""

import re

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.operations import TerminalOperation
from melra.effects.handler import Surroundings
from melra.egress.secrets import require_header, unknown_credential
from melra.policy.hosts import destinations, hosts_of, surely_private
from melra.policy.model import Policy
from melra_executors.destinations import Destination

DOCKER_SOCKET = re.compile(r"\b(?:docker|podman|containerd)\.sock\b")
DOCKER_RECIPE = (
    "Ask the user to start the services outside, with their ports on 127.0.0.1. Name those in `ports`."
)
# The same daemon, over TCP.
_DOCKER_PORTS = (2375, 2376)


def refuse_docker_socket(operation: TerminalOperation) -> None:
    if any(map(DOCKER_SOCKET.search, operation.reveal or ())):
        raise _no_docker("Docker's socket")


def refuse_docker_port(asked: Destination) -> None:
    if asked.is_loopback and asked.port in _DOCKER_PORTS:
        raise _no_docker(f"Port {asked.port}, which is Docker's,")


def _no_docker(what: str) -> MelraError:
    return MelraError("docker_socket_refused", f"{what} would be a way out of every sandbox.", DOCKER_RECIPE)


def _require_host_port(policy: Policy, asked: Destination) -> None:
    """The policy would refuse it too, but would not name the likelier mistake."""
    if refusal := surely_private([str(asked)], policy.allowed_addresses, loopback=policy.allow_localhost):
        raise MelraError(
            refusal.code,
            f"No running job of yours serves port {asked.port}, and this machine's own ports are closed.",
            "Start the job with it in `ports`. For a server outside, the operator can set `allowLocalhost`.",
        )


def network_of(surroundings: Surroundings, operation: TerminalOperation, owner: str) -> JsonObject:
    """A job serves its `ports`, and a command connects to them."""
    ports, is_job = sorted(set(operation.ports or ())), operation.action == "start"
    named = destinations([*(operation.hosts or ()), *(f"localhost:{port}" for port in ports if not is_job)])
    if is_job and any(each.is_loopback and each.port in ports for each in named):
        raise MelraError("port_unavailable", "A job cannot both serve a port and reach it.", "Name it once.")
    own = [each for each in named if surroundings.is_own_job(each, owner)]
    for each in named:
        if each not in own:
            refuse_docker_port(each)
        if not is_job and each.is_loopback and each.port in ports and each not in own:
            _require_host_port(surroundings.policy, each)
    hosts, credentials = (
        [str(each) for each in named if each not in own],
        sorted(set(operation.credentials or ())),
    )
    for name in credentials:
        if (credential := surroundings.policy.credentials.get(name)) is None:
            raise unknown_credential(name, surroundings.policy)
        require_header(name, credential)
        if not hosts_of(credential.hosts, hosts):
            raise MelraError(
                f"credential_host_not_named:{name}",
                f"The credential {name!r} is for {', '.join(credential.hosts)}: `hosts` names none.",
                "Add the host itself, with no `*`.",
            )
    found = {"hosts": hosts, "ports": sorted({each.port or 0 for each in own}), "credentials": credentials}
    return {name: items for name, items in (*found.items(), ("published", ports * is_job)) if items}
