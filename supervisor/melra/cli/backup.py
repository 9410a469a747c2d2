"""`melra backup`"""

import os
from contextlib import suppress
from pathlib import Path

import trio

from melra.cli import opening, shell
from melra.contract.errors import MelraError
from melra.kernel.settings import load_settings
from melra.store.backup import back_up
from melra.store.sealing import PAYLOAD_KEY_VARIABLE

# Not policy.json, which would put it in force for every workspace of the restored home.
_NAMED_POLICY = "named-policy.json"


def backup(destination: Path, /) -> None:
    """Copy the store, the keys and the policies into a new folder, while supervisors run.

    Parameters
    ----------
    destination
        It will hold private keys. To restore it, make it MELRA_HOME.
    """
    real = Path(os.path.realpath(destination.parent), destination.name)
    files = trio.run(_back_up, real)
    if os.environ.get(PAYLOAD_KEY_VARIABLE):
        shell.tell(f"melra: warning: {PAYLOAD_KEY_VARIABLE} is not in the backup, and a restore needs it.")
    if shell.for_a_person():
        print(shell.visible(f"Backed up {len(files)} files to {real}. It holds private keys."))
    else:
        shell.print_json({"backup": str(real), "files": files})


async def _back_up(destination: Path) -> list[str]:
    named = os.path.expanduser(os.environ.get("MELRA_POLICY", ""))
    others = {_NAMED_POLICY: Path(named)} if os.path.isfile(named) else {}
    async with opening.existing_store() as store:
        files = await back_up(store, destination, _present_workspace(), others)
    if store.site:
        shell.tell("melra: warning: the fleet's database is not in the backup. Back it up with `pg_dump`.")
    return files


def _present_workspace() -> list[Path]:
    """The store knows the others. A broken policy, or a timer that runs in /, must not stop a backup."""
    if named := os.environ.get("MELRA_WORKSPACE"):
        return [Path(os.path.realpath(os.path.expanduser(named)))]
    with suppress(MelraError):
        workspace = load_settings(os.environ).workspace
        # People stand in their home folder without meaning it as a workspace.
        return [] if workspace == Path.home().resolve() else [workspace]
    return []
