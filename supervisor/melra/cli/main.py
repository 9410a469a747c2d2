"""The `melra` command."""

import gc
import os
import re
import sys
from typing import Annotated

from cyclopts import App, CycloptsError, Group, Parameter

import melra
from melra.cli import shell
from melra.cli.examples import epilogue
from melra.contract.errors import MelraError, sole_error

_ALLOCATIONS_PER_COLLECTION = 50_000

app = App(
    name="melra",
    help="A sandboxed supervisor for AI agents.",
    version=melra.__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    help_epilogue=epilogue(""),
)
# Each is imported only when it is used.
_GROUPS = {
    "Setting up": ("setup", "init", "doctor", "policy", "serve", "clients", "demo", "completion"),
    "Every day": ("status", "tasks", "watch", "inspect", "approve", "diff", "undo", "resolve", "run"),
    "Receipts": ("verify", "export", "key", "prune", "backup"),
}
_MODULES = [name for names in _GROUPS.values() for name in names]
for _order, (_title, _names) in enumerate(_GROUPS.items()):
    _group = Group(_title, sort_key=_order)
    for _name in _names:
        app.command(
            f"melra.cli.{_name}:{_name}",
            name=_name,
            group=_group,
            sort_key=_names.index(_name),
        )


def load_commands() -> App:
    """Help and completion know only the commands that have been imported."""
    for name in _MODULES:
        app[name].help_epilogue = epilogue(name)
    return app.meta


@app.command
def version() -> None:
    """Print the version."""
    print(melra.__version__)


@app.command(name="help")
def show_help(*command: str) -> None:
    """Show the commands, or help on one."""
    if command and command[0] not in app:
        raise MelraError("usage", f"There is no command {command[0]!r}.", "See `melra --help`.")
    app.help_print(command)


@app.meta.default
def _with_global_flags(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    mode: str | None = None,
    unsafe_local: Annotated[bool, Parameter(alias="--unhinged")] = False,
    json: bool = False,
) -> object:
    """
    Parameters
    ----------
    mode
        `developer` or `enforced`. The strictest of this, MELRA_MODE and the policy wins.
    unsafe_local
        No policy, no approvals and no sandbox.
    json
        Print JSON on a terminal too.
    """
    # An unset shell variable must not quietly turn `--key "$KEY"` into no key at all.
    if mode == "" or any(re.fullmatch(r"(--[\w-]+=)?", token) for token in tokens):
        raise MelraError("usage", "An argument is empty.", "Give it a value, or leave it out.")
    shell.flags = shell.Flags(mode, unsafe_local, json)
    # The parser would take a lone `-` for an unknown flag.
    named = [shell.STDIN if token == "-" else token for token in tokens]
    return app([*named, *_split_arguments()[1]], exit_on_error=False, print_error=False)


def _split_arguments() -> tuple[list[str], list[str]]:
    """From `--` on, the words are another program's: none is a flag of ours, and any may be empty."""
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end:]


def main() -> None:
    _name_files_in_utf8()
    # A plugin would be a stranger's code that sees every request.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    # Imports make many objects and little garbage.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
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
    ours, _ = _split_arguments()
    if not ours or {"help", "--help", "-h"}.intersection(ours):
        load_commands()
    code = app.meta(ours, exit_on_error=False, print_error=False)
    sys.stdout.flush()
    return code


def _exit_code() -> int:
    try:
        try:
            code = _dispatch()
        except BaseExceptionGroup as group:
            raise sole_error(group) from None
    except CycloptsError as error:
        shell.complain(MelraError("usage", str(error), "See `melra --help`."))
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
