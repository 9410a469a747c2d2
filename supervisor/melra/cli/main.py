"""The `melra` command."""

import os
import sys
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter

import melra
from melra.cli import shell
from melra.contract.errors import MelraError, sole_error

app = App(
    name="melra",
    help="A sandboxed supervisor for AI agents.",
    version=melra.__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for _name in ("serve", "run", "approve", "resolve", "inspect", "export", "verify", "key", "policy", "demo"):
    app.command(f"melra.cli.{_name}:{_name}", name=_name)


@app.command
def version() -> None:
    """Print the version."""
    print(melra.__version__)


@app.command(name="help")
def show_help(*command: str) -> None:
    """Show the commands, or help on one."""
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
    shell.flags = shell.Flags(mode, unsafe_local, json)
    return app(tokens, exit_on_error=False, print_error=False)


def main() -> None:
    sys.exit(_exit_code())


def _exit_code() -> int:
    try:
        try:
            if sys.platform != "linux":
                raise MelraError(
                    "platform_unsupported",
                    f"MELRA's sandbox needs Linux, and this is {sys.platform}.",
                    "Run it in a Linux VM: Lima on macOS, WSL2 on Windows.",
                )
            code = app.meta(exit_on_error=False, print_error=False)
            sys.stdout.flush()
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
    else:
        return code if isinstance(code, int) else 0
    return 1
