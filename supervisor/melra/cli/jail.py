"""`melra jail`"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from melra.cli import shell
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

if TYPE_CHECKING:
    from melra.jail.running import Ended, Jail
    from melra.kernel.settings import Settings

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_REFUSALS_SHOWN = 5


def jail(
    *command: str,
    name: str | None = None,
    host: list[str] | None = None,
    env: list[str] | None = None,
    keep_tools: bool = False,
) -> int:
    """Run an agent with MELRA, in enforced mode, as its only way to act. It exits as the agent does.

    claude, codex, gemini and opencode come configured. Any other command can run `melra connect`.

    Parameters
    ----------
    command
        The agent and its arguments.
    name
        Whose home and tasks these are. The default is the program's name.
    host
        One more host that the agent may reach directly. Repeat it for several.
    env
        The name of a variable to pass in. Repeat it for several.
    keep_tools
        Leave the agent its own shell and editor, which can read the workspace and not change it.
    """
    import trio

    from melra.cli import opening
    from melra.jail.agents import agent_for
    from melra.jail.grants import grants_for
    from melra.jail.log import log_under
    from melra.jail.running import Jail, run_jail

    if not (command and command[0]):
        raise MelraError("usage", "There is no agent to run.", "Write `melra jail -- claude`.")
    name = name or re.sub(r"[^A-Za-z0-9._-]", "-", os.path.basename(command[0])).lstrip("._-")[:64] or "agent"
    if not re.fullmatch(_NAME, name):
        raise MelraError("usage", f"--name is {name!r}.", "Use up to 64 letters, digits, dots and dashes.")
    if unset := [each for each in env or () if each not in os.environ]:
        raise MelraError(
            "usage", f"--env names {unset[0].partition('=')[0]!r}, which is not set.", "Give only its name."
        )
    settings = opening.settings(at_least="enforced")
    agent = agent_for(list(command), name, keep_tools=keep_tools)
    grants = grants_for(agent, settings.policy, settings.environment, host or (), env or ())
    chosen = Jail(name, agent, grants, _made(settings.home / "jails" / name))
    log_under(settings.home)
    shell.settle_memory()
    ended = trio.run(run_jail, settings, chosen, lambda given: _announce(settings, chosen, given))
    _tell_of_refusals(ended)
    return ended.exit_code


def _made(home: Path) -> Path:
    from melra.store.home import make_workspace_folder

    make_workspace_folder(home)
    return home


def _announce(settings: "Settings", chosen: "Jail", given: JsonObject) -> None:
    hidden = given["hiddenPaths"]
    rows = {
        "Workspace": f"{settings.workspace}, read-only; MELRA changes it, under `{settings.policy.preset}`",
        "Hidden": f"{hidden or 'no'} path{'s' * (hidden != 1)}; .melraignore hides more",
        "Approvals": "run `melra approve` in another terminal",
    }
    direct = {
        "Home": str(chosen.home),
        "Reads": ", ".join(f"~/{each}" for each in given["instructions"]),
        "Hosts": ", ".join(given["hosts"]),
        "Uses": ", ".join(given["credentials"]) + " (added by the proxy)" * bool(given["credentials"]),
        "Holds": ", ".join(given["variables"]),
    }
    for title, fields in ((f"melra: {chosen.owner}", rows), ("Given directly, with no receipts:", direct)):
        shell.tell(title)
        for label, text in fields.items():
            if text:
                shell.tell(shell.visible(f"  {label:<11}{text}", keep=""))


def _tell_of_refusals(ended: "Ended") -> None:
    refused = ended.traffic.refused if ended.traffic else []
    unlisted = [each.host for each in refused if each.code == "destination_not_in_footprint"]
    if unlisted:
        hosts = ", ".join(unlisted[:_REFUSALS_SHOWN]) + ", and more" * (len(unlisted) > _REFUSALS_SHOWN)
        note = f"melra: note: the agent was refused {hosts}. --host, or `jail.hosts`, would let it through."
        shell.tell(shell.visible(note, keep=""))
    for each in [each for each in refused if each.host not in unlisted][:_REFUSALS_SHOWN]:
        shell.complain(MelraError(each.code, each.cause, each.fix))
