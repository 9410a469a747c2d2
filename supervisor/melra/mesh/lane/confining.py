"""From a lease, all that its jail is and is not given."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.jail.agents import Agent, agent_for
from melra.jail.grants import Grants, grants_for
from melra.kernel.exposure import refuse_reachable
from melra.kernel.layout import lay_out
from melra.kernel.settings import Settings, load_settings
from melra.mesh.book import find_mesh_home
from melra.mesh.heritage import forebears, hidden_by
from melra.mesh.lane.profiles import Profile
from melra.mesh.records import AgentLease
from melra.policy.lanes import Lane
from melra.store.home import find_home
from melra.toolchains.layouts import located
from melra.workspace.linked import primary_checkout, top_of

# With these, and a way to the socket, an agent could type into any pane.
_OF_THE_MULTIPLEXER = ("TMUX", "HERDR_")


class Confinement(NamedTuple):
    settings: Settings
    agent: Agent
    grants: Grants
    # Those that the agent is told to trust.
    folders: list[str]


def confine(lease: AgentLease, profile: Profile, environment: Mapping[str, str]) -> Confinement:
    workspace = Path(lease.worktree or top_of(Path(lease.cwd)) or lease.cwd)
    sources = forebears(environment, workspace)
    primary = primary_checkout(workspace, find_home(environment))
    scopes = (*(lease.owned_scopes or ()), *(lease.shared_scopes or ()))
    settings = load_settings(
        {name: value for name, value in environment.items() if not name.startswith(_OF_THE_MULTIPLEXER)},
        mode="enforced",
        workspace=str(workspace),
        lane=Lane(scopes, lease.branch) if lease.lease_type == "writer" else Lane(),
        policy_of=sources,
        hidden=hidden_by(sources, workspace),
    )
    # Agents differ in which of these they ask about.
    folders = list(dict.fromkeys(map(str, (settings.workspace, lease.cwd, primary or lease.cwd))))
    command = [lease.agent_kind, *lease.arguments]
    agent = agent_for(command, lease.agent_kind, keep_tools=False, hooked=profile.hooked(folders))
    _refuse_exposure(settings, agent, lease, environment)
    grants = grants_for(agent, settings.policy, settings.environment, (), ())
    return Confinement(settings, agent, grants, folders)


def _refuse_exposure(
    settings: Settings, agent: Agent, lease: AgentLease, environment: Mapping[str, str]
) -> None:
    """Sandboxes keep clear of MELRA's home by themselves. They do not know the mesh's, or its socket."""
    layout, user_home = lay_out(settings), located(environment, "~")
    roots = [settings.workspace, *([layout.site.linked.folder] if layout.site.linked else [])]
    instructions = [os.path.realpath(user_home / name) for name in agent.instructions] if user_home else []

    def is_in_reach(spelt: str) -> bool:
        try:
            refuse_reachable(roots, [("data", spelt)])
        except MelraError as refusal:
            if "_data_" in refusal.code:
                return True
            raise
        real = Path(os.path.realpath(spelt))
        is_shown = layout.toolchains.shows(str(real)) or any(map(real.is_relative_to, instructions))
        return is_shown and not real.is_relative_to(settings.home)

    home = find_mesh_home(environment)
    spelt = os.path.expanduser(environment.get("HERDR_MESH_STATE_DIR") or home)
    if any(map(is_in_reach, (spelt, str(home / "mesh" / "homes"), str(home / "keys")))):
        raise MelraError(
            "mesh_home_exposed",
            f"The mesh's state, {spelt}, lies in the workspace or in a folder that the jail is shown.",
            "Set HERDR_MESH_STATE_DIR to a folder outside them, or unset it.",
        )
    if os.path.isabs(lease.server) and is_in_reach(lease.server):
        raise MelraError(
            "mesh_socket_exposed",
            f"The socket {lease.server} lies in the workspace or in a folder that the jail is shown.",
            "Start tmux or Herdr with its socket outside them.",
        )
