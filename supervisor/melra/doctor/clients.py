"""Checks on the clients' entries for MELRA."""

from melra.clients.states import ClientState
from melra.contract.canonical import JsonObject
from melra.doctor.check import Check, melra


def check_clients(states: list[ClientState]) -> list[Check]:
    checks = []
    for state in states:
        name = f"client:{state.name}"
        if state.problem:
            fix = [word for each in state.fix or () for word in (melra() if each == "melra" else [each])]
            checks.append(Check(name, "fail" if state.fails else "warn", state.problem, fix, state.automatic))
        elif state.configured:
            checks.append(Check(name, "pass", str(state.config_path)))
    if not any(state.configured for state in states):
        found = ", ".join(state.name for state in states if state.installed) or "none"
        detail = f"No client has an entry for MELRA. Installed here: {found}."
        checks.append(Check("clients", "warn", detail, melra("setup"), automatic=False))
    return checks


def described(states: list[ClientState]) -> list[JsonObject]:
    return [
        {"name": state.name, "configPath": str(state.config_path), "configured": state.configured}
        for state in states
        if state.installed or state.configured
    ]
