"""All that follows from the settings about how sandboxes are built."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.kernel.exposure import own_packages
from melra.kernel.settings import Settings
from melra.policy import defaults
from melra.sandbox.backend import Backend, LinkedGit, Site
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.container import Container
from melra.sandbox.unconfined import UnsafeUnconfined
from melra.toolchains.finding import Toolchains, find_ripgrep, find_toolchains, host_toolchains
from melra.toolchains.image import image_toolchains
from melra.workspace.linked import find_linked_git
from melra.workspace.paths import Paths
from melra_executors.patterns import literal


@dataclass(frozen=True)
class Layout:
    site: Site
    toolchains: Toolchains
    backend: Backend
    paths: Paths
    # What every executor is told of protected, hidden and scratch paths.
    patterns: JsonObject


def lay_out(settings: Settings) -> Layout:
    policy, environment, workspace = settings.policy, settings.environment, settings.workspace
    # Relative to the policy file, as `workspaceRoot` is.
    base = settings.policy_path.parent if settings.policy_path else settings.home
    listed = tuple(
        Path(os.path.normpath(base / os.path.expanduser(path))) for path in policy.sandbox.read_only
    )
    linked = find_linked_git(workspace, settings.home)
    git_folder = git_folder_of(workspace, linked)
    if policy.sandbox.backend == "container":
        toolchains = image_toolchains(environment, workspace, git_folder, listed)
    elif policy.sandbox.backend == "bubblewrap":
        toolchains = find_toolchains(environment, workspace, settings.home, git_folder, listed)
    else:
        toolchains = host_toolchains(environment)
    site = Site(
        workspace,
        settings.home,
        settings.aliases,
        listed,
        policy.sandbox.limits.memory_bytes or Site.private_bytes,
        toolchains.furnishings,
        linked,
        find_ripgrep(environment, workspace),
    )
    patterns = {
        "protected": [*defaults.PROTECTED, *policy.sandbox.protected, *_own_files(settings)],
        "hidden": policy.hidden_patterns,
        "scratch": [*defaults.SCRATCH, *policy.sandbox.scratch],
        "scratchIfIgnored": defaults.SCRATCH_IF_IGNORED,
    }
    return Layout(site, toolchains, _backend(settings, site), Paths(site, policy.hidden_patterns), patterns)


def git_folder_of(workspace: Path, linked: LinkedGit | None) -> Path:
    if linked is None:
        return workspace / ".git"
    return linked.folder / "worktrees" / linked.name if linked.name else linked.folder


def _backend(settings: Settings, site: Site) -> Backend:
    sandbox = settings.policy.sandbox
    if sandbox.backend == "none":
        return UnsafeUnconfined(site)
    if sandbox.backend == "container" and sandbox.container:
        return Container(site, sandbox.container, sandbox.limits, settings.environment)
    return Bubblewrap(site, settings.environment.get("PATH", os.defpath))


def _own_files(settings: Settings) -> list[str]:
    """MELRA's policy and code, where they lie in the workspace: a supervisor will obey them."""
    own = [sys.prefix, sys.base_prefix, *own_packages(), str(settings.policy_path or settings.home)]
    real = {Path(os.path.realpath(path)) for path in own} | {Path(path) for path in own}
    return sorted(
        literal(str(p.relative_to(settings.workspace))) for p in real if settings.workspace in p.parents
    )
