"""What a jail is given directly. None of it passes the kernel, so none of it has a receipt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from melra.contract.errors import MelraError
from melra.effects.terminal.reaching import refuse_docker_port
from melra.egress.secrets import OWN_VARIABLES, unknown_credential
from melra.jail.agents import Agent, Provider
from melra.policy.hosts import destinations, hosts_of, surely_private
from melra.policy.model import Credential, CredentialSource, JailPolicy, Policy
from melra_executors.destinations import Destination


@dataclass
class Grants:
    hosts: list[str] = field(default_factory=list)
    # The proxy adds these, and the jail has a placeholder for each.
    credentials: dict[str, Credential] = field(default_factory=dict)
    # These the jail holds.
    variables: dict[str, str] = field(default_factory=dict)


def grants_for(
    agent: Agent, policy: Policy, environment: Mapping[str, str], hosts: Sequence[str], names: Sequence[str]
) -> Grants:
    """`hosts` and `names` of variables are those of the command line."""
    listed = policy.jail or JailPolicy()
    grants = Grants([*agent.hosts, *listed.hosts, *hosts])
    for provider in agent.providers:
        _grant_model(grants, provider, environment)
    named = destinations(grants.hosts)
    grants.hosts = list(map(str, named))
    for each in named:
        refuse_docker_port(each)
    if refusal := surely_private(grants.hosts, policy.allowed_addresses, loopback=True):
        raise refusal
    for name in listed.credentials:
        grants.credentials[name] = _listed_credential(name, policy, grants.hosts)
    secret = {*OWN_VARIABLES, *(each.source.env for each in policy.credentials.values())}
    for name in (*agent.passed_on, *listed.environment, *names):
        if name in secret:
            raise MelraError(
                f"jail_variable_is_secret:{name}",
                f"{name} holds a secret that MELRA keeps from agents.",
                "For a credential, name it in the policy's `jail.credentials`, and the proxy adds it.",
            )
        if name in environment:
            grants.variables[name] = environment[name]
    return grants


def _grant_model(grants: Grants, provider: Provider, environment: Mapping[str, str]) -> None:
    hosts, is_secure = provider.hosts, True
    if url := environment.get(provider.base_url_variable, "").strip():
        host, is_secure = _host_of(provider.base_url_variable, url)
        hosts = [str(host)]
        grants.variables[provider.base_url_variable] = url
    grants.hosts += hosts
    taken = set()
    for variable, injection in provider.keys.items():
        if not environment.get(variable, "").strip() or injection.header in taken:
            continue
        taken.add(injection.header)
        if is_secure:
            source = CredentialSource(env=variable)
            grants.credentials[variable] = Credential(source=source, inject=injection, hosts=hosts[:1])
        else:
            # Clients go round a proxy to reach a local model, which then would get no key at all.
            grants.variables[variable] = environment[variable]


def _host_of(variable: str, url: str) -> tuple[Destination, bool]:
    """And whether it is spoken to over TLS."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and "@" not in parts.netloc:
            return destinations([parts.netloc])[0], parts.scheme == "https"
    except (ValueError, MelraError):
        pass
    raise MelraError(
        f"setting_invalid:{variable}",
        f"{variable} is not an http or https URL, or has a password in it.",
        "Correct it, or unset it.",
    )


def _listed_credential(name: str, policy: Policy, hosts: list[str]) -> Credential:
    if (credential := policy.credentials.get(name)) is None:
        raise unknown_credential(name, policy)
    if not hosts_of(credential.hosts, hosts):
        raise MelraError(
            f"credential_host_not_named:{name}",
            f"The credential {name!r} is for {', '.join(credential.hosts)}: `jail.hosts` names none.",
            "Add the host itself, with no `*`.",
        )
    return credential
