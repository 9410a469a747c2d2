"""Run every check, and say which of MELRA's promises hold here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import melra
from melra.clients.states import ClientState, client_states
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.doctor.boundary import check_boundary
from melra.doctor.browser import check_browser
from melra.doctor.check import Check
from melra.doctor.clients import check_clients, described
from melra.doctor.desktop import check_desktop
from melra.doctor.home import check_home
from melra.doctor.permissions import check_permissions
from melra.doctor.sandbox import Trial, try_sandbox
from melra.doctor.workspace import check_hidden, check_workspace
from melra.kernel.settings import Settings
from melra.store.home import find_home


@dataclass
class Examination:
    checks: list[Check] = field(default_factory=list)
    settings: Settings | None = None
    refused_as_enforced: bool = False
    trial: Trial = field(default_factory=lambda: Trial([]))
    clients: list[ClientState] = field(default_factory=list)

    @property
    def ready(self) -> bool:
        return all(check.status != "fail" for check in self.checks)

    def guarantees(self) -> dict[str, bool]:
        failed = {check.name for check in self.checks if check.status == "fail"}
        records = self.settings is not None and failed.isdisjoint({"store", "keys", "permissions"})
        return {
            "governed": records and self.settings is not None and not self.settings.policy.unhinged,
            "confined": self.trial.confined,
            "neverTwice": records,
            "verified": self.trial.confined,
            "reversible": records and self.trial.has_overlay,
            "provable": records,
            # An agent that keeps a shell of its own can go around MELRA.
            "unavoidable": False,
        }

    def to_json(self) -> JsonObject:
        policy = self.settings and self.settings.policy
        return {
            "product": "MELRA",
            "version": melra.__version__,
            "ready": self.ready,
            "unhinged": bool(policy and policy.unhinged),
            "mode": policy.mode if policy else "enforced" if self.refused_as_enforced else "developer",
            "checks": [check.to_json() for check in self.checks],
            "guarantees": self.guarantees(),
            "clients": described(self.clients),
        }


async def examine(environment: Mapping[str, str], load_settings: Callable[[], Settings]) -> Examination:
    found = Examination()
    try:
        settings = found.settings = load_settings()
    except MelraError as error:
        about = "workspace" if error.code.startswith("workspace_") else "policy"
        found.refused_as_enforced = error.code.startswith("enforced_mode_")
        found.checks += [
            Check.failed("boundary" if found.refused_as_enforced else about, error),
            Check("sandbox", "warn", f"Not tried, for want of a {about}."),
        ]
    else:
        found.trial = await try_sandbox(settings)
        found.checks += [*found.trial.checks, *await check_boundary(settings)]
        found.checks += [_check_policy(settings), check_workspace(settings)]
        found.checks += [check_hidden(settings, found.trial.survey)] if found.trial.survey else []
        found.checks += [*check_browser(settings), *check_desktop(settings)]
    found.checks += await check_home(find_home(environment), environment)
    found.clients = client_states(environment, found.settings.workspace if found.settings else Path())
    found.checks += [*_check_permissions(found, environment), *check_clients(found.clients)]
    return found


def _check_permissions(found: Examination, environment: Mapping[str, str]) -> list[Check]:
    # A project's entry may be anyone's, and must not choose what `--fix` changes.
    launches = [state.launch for state in found.clients if state.launch and not state.launch.in_project]
    homes = [find_home(environment), *(launch.home for launch in launches)]
    policies = [found.settings.policy_path] if found.settings else []
    policies += [launch.place("MELRA_POLICY") for launch in launches]
    return check_permissions(homes, filter(None, policies))


def _check_policy(settings: Settings) -> Check:
    if settings.policy.unhinged:
        return Check("policy", "warn", "None applies: everything is allowed, with no approval.")
    return Check("policy", "pass", f"{settings.policy.preset}, from {settings.policy_path or 'the defaults'}")
