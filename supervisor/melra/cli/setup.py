"""`melra setup`"""

from melra.cli import doctor, shell
from melra.cli.init import NO_OPTIONS, Options, initialize


def setup(*, options: Options = NO_OPTIONS) -> int:
    """Make MELRA's home and policy, and add MELRA to your MCP clients.

    On a terminal it asks a few questions. It ends with `melra doctor`, and exits 1 if a check fails.
    """
    outcome = initialize(options)
    found = None if options.remove else doctor.examination()
    if shell.for_a_person():
        outcome.show()
        if found:
            print()
            doctor.show(found)
    else:
        shell.print_json(outcome.report() | ({"doctor": found.to_json()} if found else {}))
    return 0 if found is None or found.ready else 1
