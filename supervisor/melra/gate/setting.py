"""The settings that a gate runs under. The gate file is its policy; the operator's lends only the sandbox."""

import os
from collections.abc import Mapping
from dataclasses import replace

from melra.contract.errors import MelraError
from melra.kernel.layout import Layout, lay_out
from melra.kernel.settings import Settings
from melra.policy.model import CircuitBreaker, Policy
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.reach import leads_through


def gate_settings(usual: Settings) -> Settings:
    if usual.policy.sandbox.backend == "none":
        raise MelraError(
            "gate_refuses_unsafe_local",
            "A check that runs unconfined proves nothing, so the gate does not run one.",
            "Drop --unsafe-local, or the backend `none`.",
        )
    policy = Policy.model_validate({"preset": "ci", "version": "gate", "mode": usual.mode})
    policy = policy.model_copy(
        update={
            "sandbox": usual.policy.sandbox.model_copy(update={"backend": "bubblewrap", "container": None}),
            "allowed_addresses": usual.policy.allowed_addresses,
            # Only a bootstrap has hosts, and only those that the base or the command line names.
            "allowed_domains": ["*"],
            "allow_localhost": True,
            "reserved_environment": [],
            "circuit_breaker": CircuitBreaker(threshold=0),
            # Or this kernel would trim the workspace's history by other limits than its own.
            "journal": usual.policy.journal,
        }
    )
    settings = replace(
        usual,
        policy=policy,
        environment=outside_workspace(usual),
        policy_candidates=(),
        reload=lambda: settings,
    )
    return settings


def outside_workspace(usual: Settings) -> Mapping[str, str]:
    """A PATH, VIRTUAL_ENV or CARGO_HOME that led into the checkout would let the change bring its tools."""

    def leads_in(value: str) -> bool:
        return os.path.isabs(value) and leads_through(f"{value}/.any", usual.workspace)

    kept = {name: value for name, value in usual.environment.items() if not leads_in(value)}
    return kept | {"PATH": usual.path_outside_workspace}


def gate_layout(settings: Settings) -> Layout:
    usual = lay_out(settings)
    site = replace(usual.site, stage=settings.home / "gate")
    return replace(usual, site=site, backend=Bubblewrap(site, settings.environment["PATH"]))
