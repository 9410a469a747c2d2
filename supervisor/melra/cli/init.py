"""`melra init`, which is all of `melra setup` but the doctor."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from melra.cli import opening, shell, wizard
from melra.cli.setup_outcome import Outcome
from melra.clients.catalog import CLIENTS, client_named
from melra.clients.host import Host
from melra.clients.planning import Plan, Planner
from melra.clients.records import Records
from melra.clients.writing import carry_out
from melra.contract.errors import MelraError
from melra.kernel.settings import Settings
from melra.policy.model import Preset
from melra.policy.writing import create_policy
from melra.store.home import find_home
from melra.store.sealing import PAYLOAD_KEY_VARIABLE
from melra.store.store import open_store


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    """
    Parameters
    ----------
    client
        A client to set up, such as `claude-code`, `codex` or `generic`. Repeat it for several. Without it, a
        terminal gets the wizard, and a script gets the clients that are installed.
    preset
        For a new policy. `coding`, the default, asks only for what cannot be undone, `careful` for every
        change, and `ci` never.
    write
        Change the clients' files, without asking. Otherwise the change is only shown, and a policy is made
        only with --preset.
    disable_builtin_tools
        Turn off the client's own shell and edit tools, which go around MELRA.
    remove
        Take out what setup wrote in the clients' files. The store, the keys and the policy stay.
    """

    client: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    preset: Preset | None = None
    write: bool = False
    disable_builtin_tools: bool = False
    remove: bool = False


NO_OPTIONS = Options()


def init(*, options: Options = NO_OPTIONS) -> None:
    """Make MELRA's home and policy, and add MELRA to your MCP clients. `setup` also runs the doctor."""
    outcome = initialize(options)
    if shell.for_a_person():
        outcome.show()
    else:
        shell.print_json(outcome.report())


def initialize(options: Options) -> Outcome:
    if options.remove and (options.preset or options.disable_builtin_tools):
        raise MelraError(
            "usage", "--remove takes no --preset or --disable-builtin-tools.", "Leave out one or the other."
        )
    asks = shell.for_a_person() and shell.can_ask() and not options.client and not options.write
    return _remove(options, asks=asks) if options.remove else _install(options, asks=asks)


def _install(options: Options, *, asks: bool) -> Outcome:
    """Every plan is made before anything is written, so a fault in one file leaves all as they were."""
    settings = opening.settings()
    planner = _planner(settings.workspace)
    preset = options.preset
    if asks:
        has_policy = not _lacks_policy(settings)
        plans, preset = wizard.ask_to_install(planner, preset, has_policy, options.disable_builtin_tools)
    else:
        named = [client_named(name) for name in dict.fromkeys(options.client)]
        clients = named or list(filter(planner.host.has, CLIENTS.values())) or [CLIENTS["generic"]]
        plans = [
            planner.install(each, disable_builtin_tools=options.disable_builtin_tools) for each in clients
        ]
    trio.run(_make_store, settings.home)
    outcome = Outcome(plans, removes=False, wrote=asks or options.write)
    path = settings.home / "policy.json"
    outcome.policy_path = settings.policy_path or path
    if _lacks_policy(settings) and (outcome.wrote or preset):
        create_policy(path, preset or "coding")
    elif _lacks_policy(settings):
        # Any policy would outlive a preview, and `coding` is looser than none.
        outcome.notes.append(
            f"No policy was written to {path}, and with none the preset is `careful`. "
            "--write or --preset makes one."
        )
    outcome.notes += _cautions(settings, preset, plans, planner.host)
    return _carried_out(outcome, planner)


def _remove(options: Options, *, asks: bool) -> Outcome:
    try:
        workspace = opening.settings().workspace
    except MelraError:
        # A broken policy must not keep anyone from leaving.
        workspace = Path(os.path.realpath(os.path.expanduser(os.environ.get("MELRA_WORKSPACE") or ".")))
    planner = _planner(workspace)
    names = options.client or [record.client for record in Records(planner.home).all()]
    clients = map(client_named, dict.fromkeys(names))
    plans = [planner.remove(client, in_every_project=not options.client) for client in clients]
    if asks and plans:
        wizard.ask_to_proceed(plans)
    notes = [] if plans else [f"Setup has recorded no changes in {planner.home}."]
    return _carried_out(Outcome(plans, removes=True, wrote=asks or options.write, notes=notes), planner)


def _planner(workspace: Path) -> Planner:
    # Links are not followed: the one on PATH outlives an upgrade, and what it leads to may not.
    return Planner(Host(os.environ, workspace), find_home(os.environ), Path(os.path.abspath(sys.argv[0])))


def _carried_out(outcome: Outcome, planner: Planner) -> Outcome:
    for plan in outcome.plans if outcome.wrote else ():
        try:
            outcome.changed |= carry_out(plan, planner.home)
        except MelraError as error:
            done = f" Already changed: {', '.join(map(str, outcome.changed))}." if outcome.changed else ""
            raise MelraError(error.code, error.cause + done, error.fix) from None
    return outcome


async def _make_store(home: Path) -> None:
    async with open_store(home, os.environ, create=True):
        pass


def _lacks_policy(settings: Settings) -> bool:
    """One workspace's own policy does not count, since most clients are set up for all of them."""
    return not os.environ.get("MELRA_POLICY") and not os.path.lexists(settings.home / "policy.json")


def _cautions(settings: Settings, preset: Preset | None, plans: Sequence[Plan], host: Host) -> list[str]:
    cautions = []
    wanted, present = preset or "coding", settings.policy.preset
    if settings.policy_path is not None and present != wanted:
        # A workspace's own policy wins over the home's, but not over these two.
        is_shared = settings.policy_path == settings.home / "policy.json" and not os.environ.get(
            "MELRA_POLICY"
        )
        own = f", or give this workspace a policy of its own with `melra policy init {wanted}`"
        cautions.append(
            f"{settings.policy_path} was kept, and its preset is `{present}`, not `{wanted}`. "
            f"To change that, edit it{own if is_shared else ''}."
        )
    names_workspace = any(not plan.client.starts_in_project for plan in plans)
    if names_workspace and host.workspace == host.user_home.resolve():
        cautions.append("The workspace is your whole home folder. Run setup again in a project's folder.")
    if os.environ.get(PAYLOAD_KEY_VARIABLE):
        cautions.append(
            f"{PAYLOAD_KEY_VARIABLE} is a secret and is in no entry, so have each client pass it on."
        )
    return cautions
