"""Herdr starts only shells, so a lane is started by typing a line into one that is the user's choice.

Shells differ in their quoting, their line editors act on control characters, and a terminal cuts a long line.
So the command goes in a script for /bin/sh, and the line, in plain ASCII, only names the script.
"""

import os
import re
import shlex
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from melra.contract.errors import MelraError

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@contextmanager
def launch_line(home: Path, argv: Sequence[str], variables: Mapping[str, str], cwd: str) -> Iterator[str]:
    """The line works once, and only within this block. If any part of it fails, the terminal ends."""
    path = home.absolute() / "mesh" / f"launch-{uuid.uuid4().hex}.sh"
    script = [
        "set -e",
        f"command -p rm -- {shlex.quote(str(path))}",
        # The shell's start-up files may have gone elsewhere.
        f"cd -P -- {shlex.quote(cwd)}",
        *(f"export {name}={shlex.quote(variables[name])}" for name in filter(_VARIABLE.fullmatch, variables)),
        f"exec {shlex.join(argv)}",
    ]
    try:
        _write(path, os.fsencode("\n".join(script) + "\n"))
        # The space keeps the line out of many shells' history.
        yield f""" exec /bin/sh -c '. "$(printf "{_in_octal(path)}")"'"""
    finally:
        path.unlink(missing_ok=True)


def _write(path: Path, script: bytes) -> None:
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(script)
    except OSError as error:
        raise MelraError(
            "agent_start_failed",
            f"{path} could not be written: {error.strerror}.",
            "Make room there, or correct the folder's permissions.",
        ) from None


def _in_octal(path: Path) -> str:
    """Between single quotes fish, unlike the others, reads escapes, but a backslash and a digit is none."""
    return re.sub(rb"[^A-Za-z0-9/._-]", lambda found: rb"\%03o" % ord(found[0]), bytes(path)).decode()
