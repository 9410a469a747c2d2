"""`melra policy`"""

import os
from pathlib import Path

import trio
from cyclopts import App

from melra.cli import opening, shell
from melra.cli.allow import allow
from melra.cli.explain import explain
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.kernel.caller import Caller
from melra.kernel.settings import own_policy_path
from melra.kernel.startup import open_kernel
from melra.policy.model import Preset
from melra.policy.schema import policy_schema
from melra.policy.writing import create_policy
from melra.store.home import make_workspace_folder

policy = App(name="policy", help="Choose, find and try the policy.")
policy.command(explain)
policy.command(allow)


@policy.command
def init(preset: Preset = "coding", /) -> None:
    """Give this workspace a policy of its own, kept in MELRA's home, and print its path.

    Parameters
    ----------
    preset
        `coding` asks only for what cannot be undone, `careful` for every change, and `ci` never.
    """
    settings = opening.settings()
    target = own_policy_path(settings.home, settings.workspace)
    make_workspace_folder(target.parent)
    if not create_policy(target, preset):
        raise MelraError("policy_exists", f"{target} is there already.", "Edit it, or delete it first.")
    _print_path(target)
    if os.environ.get("MELRA_POLICY"):
        shell.tell("melra: warning: MELRA_POLICY is set, and wins over this file.")
    elif settings.policy_path:
        shell.tell(f"melra: warning: nothing in {settings.policy_path} applies to this workspace any more.")


@policy.command
def path() -> None:
    """Print the path of the policy file that is in force here."""
    if (found := opening.settings().policy_path) is None:
        raise MelraError(
            "policy_not_found", "There is none, so the preset is `careful`.", "Run `melra policy init`."
        )
    _print_path(found)


def _print_path(policy_path: Path) -> None:
    # A pipe gets the bare path too, for `$EDITOR "$(melra policy path)"`.
    if shell.flags.json:
        shell.print_json({"policyPath": str(policy_path)})
    else:
        print(shell.visible(str(policy_path)))


@policy.command
def schema() -> None:
    """Print the policy file's JSON Schema, for an editor."""
    shell.print_json(policy_schema())


@policy.command
def test(*, request: Path | None = None) -> None:
    """Print the decision on a request. Nothing is recorded or run, and a denial still exits 0.

    Parameters
    ----------
    request
        A JSON file. Without it, the request is read from stdin.
    """
    shell.print_json(trio.run(_rehearse, opening.read_request(request)))


async def _rehearse(request: Request) -> JsonObject:
    async with open_kernel(opening.settings(), rehearsal=True) as kernel:
        return await kernel.rehearse(request, Caller.local())
