"""A lane's home is its own. In a shared one, a lane could leave hooks for another's jail to run."""

import json
import logging
import os
import stat
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.egress.variables import placeholders
from melra.jail.agents import merged
from melra.jail.grants import Grants
from melra.mesh.book import Book, Page
from melra.mesh.lane.profiles import Profile
from melra.mesh.turns import lane_resource
from melra_executors.removal import remove_tree
from melra_executors.tree import Tree

_log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 16 << 20


def home_of(mesh_home: Path, lease_id: str) -> Path:
    return _homes(mesh_home) / lease_id


def _homes(mesh_home: Path) -> Path:
    return mesh_home / "mesh" / "homes"


def seed(home: Path, source: Path, profile: Profile, grants: Grants, folders: Sequence[str]) -> None:
    """`source` is the home in which the user has logged in. An agent has written it, and may be writing."""
    found = {name: content for name in profile.copied if (content := _read(source, name)) is not None}
    above, below = (
        profile.settled(folders),
        profile.defaults(grants.variables | placeholders(grants.credentials)),
    )
    for name in {*above, *below}:
        if (own := _settings(found.get(name))) is not None:
            found[name] = json.dumps(merged(merged(below.get(name, {}), own), above.get(name, {}))).encode()
    for name, content in found.items():
        (home / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(os.open(home / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)


def _read(source: Path, name: str) -> bytes | None:
    """Only a regular file, with no link on the way to it."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), closing(Tree(str(source))) as tree, tree.open(name, flags) as fd:
        status = os.fstat(fd)
        if status.st_size > _MAX_FILE_BYTES:
            cause = f"{source / name} is larger than the limit of {_MAX_FILE_BYTES:,} bytes."
            raise MelraError("jail_home_unusable", cause, "Shorten it, or remove it.")
        return os.read(fd, _MAX_FILE_BYTES) if stat.S_ISREG(status.st_mode) else None
    return None


def _settings(content: bytes | None) -> JsonObject | None:
    """None for what is not plain JSON. It is copied as it is, for the agent to make sense of."""
    try:
        settings = json.loads(content or b"{}")
    except (ValueError, RecursionError):
        return None
    return settings if isinstance(settings, dict) else None


def remove(home: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            home.chmod(0o700)
        remove_tree(str(home))
    except OSError as error:
        _log.warning("%s could not be removed: %s", home, error)


async def sweep(book: Book) -> None:
    """The homes of lanes that were killed. A lane holds its lease from before it has a home."""
    homes = list(_homes(book.store.home).glob("*"))

    def abandoned(page: Page) -> list[Path]:
        return [each for each in homes if not page.records.leases.is_held(lane_resource(each.name))]

    for home in await book.read(abandoned):
        remove(home)
