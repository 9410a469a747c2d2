"""Which database a home uses. One that has joined a fleet says so in `fleet.json`, and never goes back."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple

from melra.contract.errors import MelraError
from melra.store.home import database_path, find_home

URL_VARIABLE: Final = "MELRA_DATABASE_URL"
SITE_VARIABLE: Final = "MELRA_SITE"
# Either can hold the database's password.
SECRET_VARIABLES: Final = (URL_VARIABLE, "PGPASSWORD")


class Membership(NamedTuple):
    # Without its password.
    database: str
    fleet: str
    site: str


def membership_path(home: Path) -> Path:
    return home / "fleet.json"


def read_membership(home: Path) -> Membership | None:
    path = membership_path(home)
    if not os.path.lexists(path):
        return None
    try:
        fields = json.loads(path.read_bytes())
        return Membership(*(str(fields[name]) for name in Membership._fields))
    except (OSError, ValueError, TypeError, KeyError):
        cause = f"{path}, which names this home's database, cannot be read."
        raise MelraError("store_membership_damaged", cause, "Restore it from a backup.") from None


def shared_database(home: Path, environment: Mapping[str, str]) -> str | None:
    """The URL of the home's PostgreSQL. A scratch home, or the mesh's own, does not follow the variable."""
    if (url := environment.get(URL_VARIABLE, "").strip()) and home == find_home(environment):
        return url
    membership = read_membership(home)
    return membership.database if membership else None


def has_store(home: Path, environment: Mapping[str, str]) -> bool:
    return os.path.lexists(database_path(home)) or shared_database(home, environment) is not None


def not_moved(home: Path) -> MelraError:
    cause = f"{database_path(home)} has not been moved into the fleet's database."
    return MelraError("store_not_moved", cause, f"Run `melra migrate`, or unset {URL_VARIABLE}.")


def without_password(environment: Mapping[str, str]) -> dict[str, str]:
    """For another program."""
    return {name: value for name, value in environment.items() if name not in SECRET_VARIABLES}


def choose_site(home: Path, environment: Mapping[str, str], host_id: str) -> str:
    """The hosts of one site see the same files at the same paths. By default each is a site by itself."""
    named, joined = environment.get(SITE_VARIABLE, "").strip(), read_membership(home)
    if named and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", named):
        cause = f"{SITE_VARIABLE} is {named[:80]!r}."
        fix = "Use up to 63 letters, digits, dots, hyphens and underscores."
        raise MelraError(f"setting_invalid:{SITE_VARIABLE}", cause, fix)
    if joined and named not in ("", joined.site):
        cause = f"This home joined its fleet at the site {joined.site}, and {SITE_VARIABLE} says {named}."
        raise MelraError("store_other_site", cause, "Unset it, or use a new MELRA_HOME.")
    host_name = re.sub(r"[^A-Za-z0-9_-]", "-", os.uname().nodename.partition(".")[0])[:30]
    return joined.site if joined else named or f"{host_name}@{host_id[:8]}"


def is_named(site: str | None) -> bool:
    """Whether other hosts can be at this site too."""
    return site is not None and "@" not in site
