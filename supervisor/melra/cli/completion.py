"""`melra completion`"""

from typing import Literal


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and flags in your shell.

    Parameters
    ----------
    shell
        The shell to print it for.
    """
    from melra.cli.main import load_commands

    print(load_commands().generate_completion(prog_name="melra", shell=shell))
