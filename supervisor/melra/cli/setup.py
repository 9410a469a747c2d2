"""`melra setup`"""

from melra.cli import shell
from melra.cli.init import NO_OPTIONS, Options, initialize


def setup(*, options: Options = NO_OPTIONS) -> None:
    """Make MELRA's home and policy, and add MELRA to your MCP clients.

    On a terminal it asks a few questions. For example:

    ```
    melra setup
    melra setup --client codex --disable-builtin-tools --write
    melra setup --remove --write
    ```
    """
    outcome = initialize(options)
    # The doctor's report joins the outcome here, unless `options.remove`.
    if shell.for_a_person():
        outcome.show()
    else:
        shell.print_json(outcome.report())
