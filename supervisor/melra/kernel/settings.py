"""Where a supervisor works and under what policy, from flags, the environment and the policy file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

from melra.contract.errors import MelraError
from melra.contract.task import Mode
from melra.egress.secrets import refuse_exposed
from melra.kernel.exposure import Asset, own_code, refuse_agents_command, refuse_reachable
from melra.policy.lanes import Lane
from melra.policy.loading import load_policy
from melra.policy.model import Policy
from melra.sandbox.reach import leads_through
from melra.store.home import database_path, find_home, home_as_spelt, workspace_folder

UNHINGED_WARNING = "--unsafe-local: no policy, no approvals and no sandbox. Commands can do all that you can."
HOSTS_FILE = "hosts.json"
_ON, _OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
# An operator is not in the conversation, and takes longer to answer.
_OPERATOR_TTL_MS = 30 * 60_000
# A sandbox needs these for itself.
_NOT_WORKSPACES = ("/", "/dev", "/etc", "/proc", "/run", "/sys", "/usr")


@dataclass(frozen=True)
class Settings:
    home: Path
    workspace: Path
    # How the workspace was spelt, if that goes through a link.
    aliases: tuple[Path, ...]
    policy: Policy
    policy_path: Path | None
    environment: Mapping[str, str]
    # The files that could hold the policy, and a way to read them again.
    policy_candidates: tuple[Path, ...]
    reload: Callable[[], "Settings"]
    # Limits that no policy and no approval can widen.
    lane: Lane | None = None

    @property
    def mode(self) -> Mode:
        return self.policy.mode

    @property
    def path_outside_workspace(self) -> str:
        folders = filter(os.path.isabs, self.environment.get("PATH", os.defpath).split(os.pathsep))
        return os.pathsep.join(each for each in folders if not leads_through(f"{each}/.any", self.workspace))

    @property
    def assets(self) -> list[tuple[Asset, str]]:
        """What the supervisor obeys or keeps secret, each as it is spelt."""
        return [("data", home_as_spelt(self.environment)), *self.assets_in_files]

    @property
    def assets_in_files(self) -> list[tuple[Asset, str]]:
        sources = (credential.source.file for credential in self.policy.credentials.values())
        secrets = [self.home / "keys", self.home / "payload.key", database_path(self.home)]
        groups: dict[Asset, Iterable[object]] = {
            "data": [*secrets, *(os.path.expanduser(each) for each in sources if each)],
            "policy": self.policy_candidates,
            "code": own_code(),
        }
        return [(asset, str(path)) for asset, paths in groups.items() for path in paths]


def load_settings(
    environment: Mapping[str, str],
    *,
    mode: str | None = None,
    unsafe_local: bool = False,
    workspace: str | None = None,
    lane: Lane | None = None,
    policy_of: Sequence[Path] = (),
    hidden: Sequence[str] = (),
) -> Settings:
    """After the workspace, `policy_of` names checkouts whose hosts apply, up to the first with a policy."""
    home = find_home(environment)
    named = environment.get("MELRA_POLICY")
    policy, policy_path, has_file = home_policy(environment)
    from_policy = policy.workspace_root and str(
        policy_path.parent / os.path.expanduser(policy.workspace_root)
    )
    spelt = _absolute(workspace or environment.get("MELRA_WORKSPACE") or from_policy or ".", environment)
    real = _checked_workspace(Path(os.path.realpath(spelt)), home)
    aliases = (spelt,) if spelt != real and ".." not in spelt.parts else ()

    modes = [mode, environment.get("MELRA_MODE"), policy.mode]
    checkouts = [real]
    for checkout in policy_of:
        if named or not os.path.lexists(own_policy_path(home, checkouts[-1])):
            checkouts.append(checkout)
    own_paths = [] if named else [own_policy_path(home, each) for each in checkouts]
    hosts_paths = [allowed_hosts_path(home, each) for each in checkouts]
    candidates = (policy_path, *own_paths, *hosts_paths)
    if own := next(filter(os.path.lexists, own_paths), None):
        policy_path, has_file, policy = own, True, load_policy(own)
    if added := [host for path in hosts_paths for host in load_allowed_hosts(path)]:
        policy = policy.model_copy(update={"allowed_domains": [*policy.allowed_domains, *added]})
    if hidden:
        sandbox = policy.sandbox.model_copy(update={"hidden": [*policy.sandbox.hidden, *hidden]})
        policy = policy.model_copy(update={"sandbox": sandbox})
    for name, credential in policy.credentials.items():
        if credential.source.file:
            refuse_exposed(name, credential.source.file, [real])
    unsafe = unsafe_local or is_on(environment, "MELRA_UNHINGED") or policy.unhinged
    if strictest_mode([*modes, policy.mode]) == "enforced":
        policy = _enforced(policy, unsafe=unsafe)
    if lane and (unsafe or policy.sandbox.backend == "none"):
        raise MelraError(
            "lane_needs_sandbox",
            "Nothing would keep a command to its lane under --unsafe-local or the backend `none`.",
            "Turn the sandbox on.",
        )
    if unsafe:
        sandbox = policy.sandbox.model_copy(update={"backend": "none"})
        policy = policy.model_copy(update={"unhinged": True, "sandbox": sandbox})
    # The current folder is not looked at again, since it may have been replaced.
    fixed = None if from_policy and not (workspace or environment.get("MELRA_WORKSPACE")) else str(spelt)
    reload = partial(
        load_settings,
        environment,
        mode=mode,
        unsafe_local=unsafe_local,
        workspace=fixed,
        lane=lane,
        policy_of=policy_of,
        hidden=hidden,
    )
    settings = Settings(
        home, real, aliases, policy, policy_path if has_file else None, environment, candidates, reload, lane
    )
    if policy.notify_command:
        refuse_agents_command(policy.notify_command, settings.path_outside_workspace, real)
    if settings.mode == "enforced":
        refuse_reachable([real], settings.assets)
    return settings


def home_policy(environment: Mapping[str, str]) -> tuple[Policy, Path, bool]:
    """The policy of every workspace that has none of its own, its path, and whether that file exists."""
    named = environment.get("MELRA_POLICY")
    path = (
        Path(os.path.abspath(os.path.expanduser(named))) if named else find_home(environment) / "policy.json"
    )
    has_file = bool(named) or os.path.lexists(path)
    return load_policy(path) if has_file else Policy(), path, has_file


def allowed_hosts_path(home: Path, workspace: Path) -> Path:
    """The hosts that a person has added for one workspace, to whichever policy is in force there."""
    return workspace_folder(home, workspace) / HOSTS_FILE


def load_allowed_hosts(path: Path) -> list[str]:
    added = load_policy(path) if os.path.lexists(path) else None
    return added.allowed_domains if added and "allowed_domains" in added.model_fields_set else []


def own_policy_path(home: Path, workspace: Path) -> Path:
    """In the home and never in the repository, where the agent, or whoever wrote that, could change it."""
    return workspace_folder(home, workspace) / "policy.json"


def is_on(environment: Mapping[str, str], name: str, *, unset: bool = False) -> bool:
    value = environment.get(name, "").strip().lower() or str(int(unset))
    if value not in _ON + _OFF:
        raise MelraError(f"setting_invalid:{name}", f"{name} is {value!r}.", "Set it to 1 or 0.")
    return value in _ON


def strictest_mode(modes: Iterable[str | None]) -> Mode:
    chosen = {mode.strip().lower() for mode in modes if mode}
    if unknown := chosen.difference(get_args(Mode)):
        raise MelraError(
            "deployment_mode_unknown", f"{min(unknown)!r} is not a mode.", "Use `developer` or `enforced`."
        )
    return "enforced" if "enforced" in chosen else "developer"


def _enforced(policy: Policy, *, unsafe: bool) -> Policy:
    if unsafe or policy.sandbox.backend == "none":
        raise MelraError(
            "enforced_mode_refuses_unsafe_local",
            "Enforced mode never runs unconfined, as --unsafe-local and the backend `none` would.",
            "Drop one of the two.",
        )
    longer = {} if "approval_ttl_ms" in policy.model_fields_set else {"approval_ttl_ms": _OPERATOR_TTL_MS}
    return policy.model_copy(update={"mode": "enforced", **longer})


def _absolute(path: str, environment: Mapping[str, str]) -> Path:
    path = os.path.expanduser(path)
    if os.path.isabs(path):
        return Path(path)
    try:
        current = os.getcwd()
    except OSError:
        raise _no_workspace("The current folder") from None
    # The shell knows the spelling by which the user came here.
    typed = environment.get("PWD", "")
    return Path(typed if os.path.isabs(typed) and os.path.realpath(typed) == current else current, path)


def _checked_workspace(workspace: Path, home: Path) -> Path:
    if not os.path.isdir(workspace):
        raise _no_workspace(str(workspace))
    if (
        str(workspace) in _NOT_WORKSPACES
        or workspace.is_relative_to(home)
        or not str(workspace).isprintable()
    ):
        raise MelraError(
            "workspace_not_allowed",
            f"{str(workspace)!r} is a system folder, lies in MELRA's home, or has an unprintable name.",
            "Set MELRA_WORKSPACE to the project's folder.",
        )
    return workspace


def _no_workspace(name: str) -> MelraError:
    return MelraError("workspace_not_found", f"{name} is not a folder.", "Set MELRA_WORKSPACE to one.")
