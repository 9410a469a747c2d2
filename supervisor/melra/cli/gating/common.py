"""What the gate's commands share."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from melra.cli import shell
from melra.contract.errors import MelraError
from melra.gate import KEY_VARIABLE

if TYPE_CHECKING:
    from melra.kernel.settings import Settings
    from melra.receipts.signing import Signer

_MAX_KEY_BYTES = 1 << 16
# `##[` is GitHub's, `##vso[` Azure's and `##teamcity[` TeamCity's.
_RUNNER_COMMAND = re.compile(r"##(?=\w*\[)")


def start_folder() -> Path:
    return Path(os.path.realpath(os.path.expanduser(os.environ.get("MELRA_WORKSPACE") or ".")))


def settings() -> "Settings":
    """For the repository that holds MELRA_WORKSPACE, or the current folder."""
    from melra.gate.repository import find_checkout
    from melra.gate.setting import gate_settings
    from melra.kernel.settings import load_settings

    # Not through `opening`, which loads the store.
    flags, checkout = shell.flags, str(find_checkout(start_folder()))
    return gate_settings(
        load_settings(os.environ, mode=flags.mode, unsafe_local=flags.unsafe_local, workspace=checkout)
    )


def private_key(path: Path | None) -> "Signer | None":
    """From the file, or else from the variable. Never from an argument, which any process can read."""
    pem = os.environ.get(KEY_VARIABLE, "").strip()
    if path is None and not pem:
        return None
    from melra.receipts.signing import Signer

    if path is None:
        return Signer.from_pem(os.fsencode(pem), KEY_VARIABLE)
    # The second is how PEM starts in base64. The error below would print either.
    if "PRIVATE KEY" in str(path) or str(path).startswith("LS0tLS1CRUdJTi"):
        raise MelraError(
            "usage", "--key takes a file, not the key itself.", f"Put the key in {KEY_VARIABLE}."
        )
    try:
        with path.open("rb") as file:
            return Signer.from_pem(file.read(_MAX_KEY_BYTES), str(path))
    except OSError as error:
        raise MelraError(
            "private_key_unreadable", f"{path} cannot be read ({error.strerror}).", "Check the path."
        ) from None


def log(line: str) -> None:
    """On one line, and never as a command to a CI runner, some of which look for those anywhere in it."""
    shell.tell(_RUNNER_COMMAND.sub("## ", shell.visible(line, keep="\t")))


def print_json(value: object) -> None:
    """As safe in a CI's log as `log` is. The escape is JSON's own, so the value is the same."""
    text = json.dumps(value, indent=2)
    print(text.replace("##", "#\\u0023"))
