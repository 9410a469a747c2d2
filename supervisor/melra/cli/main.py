"""The `melra` command."""

import gc
import os
import sys
from typing import TYPE_CHECKING

from melra.cli import shell
from melra.contract.errors import MelraError, sole_error

if TYPE_CHECKING:
    from cyclopts import App

_ALLOCATIONS_PER_COLLECTION = 400_000
_FOR_THE_PARSER = frozenset({"--help", "-h", "--json"})

# Each is imported only when it is used.
_GROUPS = {
    "Setting up": (
        "setup",
        "init",
        "doctor",
        "policy",
        "serve",
        "connect",
        "clients",
        "conformance",
        "demo",
        "completion",
    ),
    "Every day": (
        "jail",
        "mesh",
        "status",
        "tasks",
        "watch",
        "inspect",
        "approve",
        "diff",
        "undo",
        "resolve",
        "memory",
        "run",
        "workflow",
        "worker",
    ),
    "Receipts": ("gate", "verify", "export", "key", "prune", "backup", "migrate"),
}


def load_commands() -> "App":
    """Help and completion know only the commands that have been imported."""
    from melra.cli import parser

    parser.register(_GROUPS)
    return parser.import_commands(_GROUPS)


def main() -> None:
    _name_files_in_utf8()
    # A plugin would be a stranger's code that sees every request.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    # Imports make many objects and little garbage.
    shell.collect_after(_ALLOCATIONS_PER_COLLECTION)
    shell.prepare_streams()
    code = _exit_code()
    # Spares Python a last walk over everything.
    gc.freeze()
    sys.exit(code)


def _name_files_in_utf8() -> None:
    """Executors do, so in another locale the path that was checked would not be the one that they use."""
    encoding = sys.getfilesystemencoding()
    if encoding != "utf-8" and "utf8" not in sys._xoptions:
        # The terminal still speaks the locale's encoding.
        os.environ.setdefault("PYTHONIOENCODING", encoding)
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def _dispatch() -> object:
    if sys.platform != "linux":
        raise MelraError(
            "platform_unsupported",
            f"MELRA's sandbox needs Linux, and this is {sys.platform}.",
            "Run it in a Linux VM: Lima on macOS, WSL2 on Windows.",
        )
    if sys.argv[1:2] == ["connect"] and _FOR_THE_PARSER.isdisjoint(sys.argv):
        # One runs beside every agent, for as long as that does, so it loads next to nothing.
        from melra_executors import bridge

        return bridge.main(sys.argv[2:])
    from melra.cli import parser

    parser.register(_GROUPS)
    ours, _ = parser.split_arguments()
    if not ours or {"help", "--help", "-h"}.intersection(ours):
        load_commands()
    code = parser.run(ours)
    sys.stdout.flush()
    return code


def _exit_code() -> int:
    try:
        try:
            code = _dispatch()
        except BaseExceptionGroup as group:
            raise sole_error(group) from None
    except MelraError as error:
        shell.complain(error)
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # What is still buffered would fail again, noisily, as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if not isinstance(error, BrokenPipeError):
            shell.complain(MelraError("os_error", f"{error}.", "Mend that, then run the command again."))
    except Exception as error:
        if os.environ.get("MELRA_DEBUG"):
            raise
        fix = "Please report it, with the traceback that MELRA_DEBUG=1 prints."
        shell.complain(MelraError("internal_error", f"MELRA failed: {error!r}.", fix))
    else:
        return code if isinstance(code, int) else 0
    return 1
