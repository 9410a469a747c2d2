"""`melra migrate`"""

import os

import trio

from melra.cli import shell
from melra.contract.errors import MelraError
from melra.store.home import database_path, find_home
from melra.store.membership import URL_VARIABLE, shared_database


def migrate() -> None:
    """Move this home's SQLite store into the PostgreSQL database that MELRA_DATABASE_URL names.

    It moves everything or nothing, and can be run again after an interruption. The SQLite file stays as a
    copy, which MELRA then refuses to use.
    """
    home = find_home(os.environ)
    if (url := shared_database(home, os.environ)) is None:
        raise MelraError("usage", f"{URL_VARIABLE} is not set.", "Set it to the database to move into.")
    if not database_path(home).exists():
        cause = f"{home} holds no SQLite store, so there is nothing to move."
        raise MelraError("store_not_found", cause, "A new home joins the fleet when it is first used.")
    from melra.store.postgres.moving import move

    membership, rows = trio.run(move, url, home, os.environ)
    if not shell.for_a_person():
        shell.print_json({"site": membership.site, "alreadyMoved": rows is None, "rows": rows or {}})
    elif rows is None:
        print(f"This home has been moved already. Its site is {membership.site}.")
    else:
        print(f"Moved and checked {sum(rows.values()):,} rows. This home's site is {membership.site}.")
        print(shell.visible(f"{database_path(home)} is now only a copy. Restart any supervisors."))
