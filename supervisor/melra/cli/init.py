"""`melra init`, which is all of `melra setup` but the doctor."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from melra.cli import opening, shell, wizard
from melra.clients.catalog import CLIENTS, client_named
from melra.clients.host import Host
from melra.clients.planning import Plan, Planner
from melra.clients.preview import preview
from melra.clients.records import Records
from melra.clients.writing import carry_out
from melra.contract.canonical import JsonObject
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


@dataclass
class Outcome:
    options: Options
    plans: Sequence[Plan]
    # Whether the plans were carried out.
    wrote: bool
    # The files that were changed, each with its backup.
    changed: dict[Path, Path | None] = field(default_factory=dict)
    policy_path: Path | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def initialized(self) -> bool:
        return self.policy_path is not None

    def report(self) -> JsonObject:
        """The first client is at the top too, where a script that names just one looks."""
        clients = [self._client_report(plan) for plan in self.plans]
        return {
            "initialized": self.initialized,
            "policyPath": self.policy_path and str(self.policy_path),
            **(clients[0] if clients else {"client": None, "config": {}}),
            "note": " ".join(
                [*(note for plan in self.plans for note in self._notes(plan)), *self._last_notes()]
            ),
            "clients": clients,
        }

    def show(self) -> None:
        """For a person."""
        lines = [f"Policy: {self.policy_path}"] if self.policy_path else []
        for plan in self.plans:
            lines += [] if self.wrote and plan.config_path else preview(plan)
            for change in plan.changes:
                if change.path in self.changed:
                    backup = self.changed[change.path]
                    verb = "deleted" if change.after is None else "wrote"
                    saved = f" (backup: {backup})" if backup else ""
                    lines.append(f"{plan.client.title}: {verb} {change.path}{saved}")
            lines += self._notes(plan)
        for line in [*lines, *self._last_notes()]:
            print(shell.visible(line, keep=""))

    def _client_report(self, plan: Plan) -> JsonObject:
        report: JsonObject = {"client": plan.client.name, "config": plan.config}
        if plan.config_path is None:
            return report
        files = [
            {"path": str(change.path), "written": change.path in self.changed} | self._backup(change.path)
            for change in plan.changes
        ]
        written = any(change.path in self.changed for change in plan.changes)
        at_top = {"configPath": str(plan.config_path), "written": written, **self._backup(plan.config_path)}
        return {**report, **at_top, "files": files}

    def _backup(self, path: Path) -> JsonObject:
        return {"backup": str(backup)} if (backup := self.changed.get(path)) else {}

    def _notes(self, plan: Plan) -> list[str]:
        title, is_needed = plan.client.title, any(change.is_needed for change in plan.changes)
        if self.options.remove:
            return [*plan.notes] if is_needed or plan.notes else [f"{title}: there is nothing to remove."]
        if plan.config_path and not is_needed:
            return [f"{title} is already set up.", *plan.notes]
        is_next = self.wrote or plan.config_path is None
        return [*plan.notes, *([f"{title}: {plan.client.next_step}"] if is_next else [])]

    def _last_notes(self) -> list[str]:
        if not self.wrote and any(change.is_needed for plan in self.plans for change in plan.changes):
            return [*self.notes, "No client's file was changed. Add --write to make these changes."]
        return self.notes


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
    outcome = Outcome(options, plans, wrote=asks or options.write)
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
    return _carried_out(Outcome(options, plans, wrote=asks or options.write, notes=notes), planner)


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
