"""`melra doctor`"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from functools import partial

import trio

from melra.cli import shell, tables
from melra.contract.errors import MelraError
from melra.doctor.examination import Examination, examine
from melra.kernel.settings import load_settings
from melra.store.membership import without_password


def doctor(*, fix: bool = False, yes: bool = False) -> int:
    """Launch a real sandbox, check the store, keys, policy and clients, and say how to mend each fault.

    Exits 1 if a check fails.

    Parameters
    ----------
    fix
        Run each command that mends a fault, after asking.
    yes
        With --fix: do not ask.
    """
    if yes and not fix:
        raise MelraError("usage", "--yes answers the questions of --fix.", "Add --fix, or leave it out.")
    if fix and not (yes or shell.can_ask()):
        raise MelraError("usage", "--fix asks before each command, and there is no terminal.", "Add --yes.")
    found, offered = examination(), set[str]()
    # Mending one fault can uncover the next.
    while fix and _mend(found, offered, yes):
        found = examination()
    if shell.for_a_person():
        show(found)
    else:
        shell.print_json(found.to_json())
    return 0 if found.ready else 1


def examination() -> Examination:
    flags = shell.flags
    return trio.run(
        examine,
        os.environ,
        partial(load_settings, os.environ, mode=flags.mode, unsafe_local=flags.unsafe_local),
    )


def _mend(found: Examination, offered: set[str], yes: bool) -> bool:
    ran = False
    for check in found.checks:
        if not (check.fix and check.automatic) or (line := shlex.join(check.fix)) in offered:
            continue
        offered.add(line)
        shell.tell(f"{check.name}: {shell.visible(check.detail, keep='')}\n  {shell.visible(line, keep='')}")
        if yes or shell.confirm("Run this?"):
            ran = True
            try:
                code = subprocess.run(
                    check.fix, stdout=sys.stderr, env=without_password(os.environ), check=False
                ).returncode
            except OSError as error:
                shell.tell(f"It could not be started: {error.strerror}.")
            else:
                shell.tell(f"It exited with {code}." if code else "Done.")
    return ran


def show(found: Examination) -> None:
    width = max(len(check.name) for check in found.checks)
    indent, columns = " " * (width + 8), max(shutil.get_terminal_size().columns, width + 40)
    for check in found.checks:
        detail = shell.visible(check.detail, keep="")
        lines = textwrap.wrap(detail, columns - len(indent), break_long_words=False, break_on_hyphens=False)
        print(f"{tables.tinted(check.status)}  {check.name:<{width}}  " + f"\n{indent}".join(lines))
        if check.fix:
            print(indent + shell.coloured(f"$ {shell.visible(shlex.join(check.fix), keep='')}", "1"))
    print()
    promises = {re.sub("([A-Z])", r" \1", name).lower(): holds for name, holds in found.guarantees().items()}
    tables.print_fields(
        [
            ("Guaranteed here", ", ".join(name for name, holds in promises.items() if holds) or "nothing"),
            ("Not guaranteed", ", ".join(name for name, holds in promises.items() if not holds)),
        ]
    )
    if any(check.fix and check.automatic for check in found.checks):
        print("`melra doctor --fix` offers to run those commands.")
