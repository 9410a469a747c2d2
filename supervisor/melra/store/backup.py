"""Copy a home while it is in use. The copy is a home itself. A fleet's database is not part of any home."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from melra.contract.errors import MelraError
from melra.store.home import database_path
from melra.store.rotation import keys_held
from melra.store.sqlite import BUSY_SECONDS
from melra.store.store import Records, Store

# By name, so that caches, layers and jails' homes stay out, with whatever an agent has put in them.
_KEPT = (
    "payload.key",
    "keys/host-id",
    "keys/**/*.pem",
    "*.json",
    "workspaces/*/*.json",
    "setup/*",
    "spent/*",
)


async def back_up(
    store: Store, destination: Path, workspaces: Iterable[Path], others: Mapping[str, Path]
) -> list[str]:
    """It appears whole or not at all. `others` are files from outside the home. Returns the files' names."""
    if os.path.lexists(destination):
        raise _exists(destination)
    with keys_held(store.home, to_change=False):
        _refuse_workspaces(destination, [*workspaces, *await store.read(_recorded_workspaces)])
        found = (path for pattern in _KEPT for path in store.home.glob(pattern) if path.is_file())
        files = {**others, **{str(path.relative_to(store.home)): path for path in found}}
        try:
            _write(destination, None if store.site else database_path(store.home), files)
        except (OSError, sqlite3.Error) as error:
            raise MelraError(
                "backup_failed",
                f"No backup was made at {destination}: {getattr(error, 'strerror', None) or error}.",
                "Name a new folder within one that you can write, on a disk with room.",
            ) from None
    return sorted([*([] if store.site else [database_path(destination).name]), *files])


def _recorded_workspaces(records: Records) -> list[Path]:
    rows = records.connection.execute("SELECT DISTINCT workspace FROM chain_entries WHERE workspace <> ''")
    return [Path(row[0]) for row in rows]


def _refuse_workspaces(destination: Path, workspaces: Iterable[Path]) -> None:
    for workspace in workspaces:
        if destination.is_relative_to(workspace):
            raise MelraError(
                "backup_in_workspace",
                f"{destination} lies in the workspace {workspace}, where an agent could read the keys.",
                "Choose a folder outside every workspace.",
            )


def _write(destination: Path, database: Path | None, files: Mapping[str, Path]) -> None:
    draft = Path(tempfile.mkdtemp(dir=destination.parent, prefix=".melra-backup.", suffix=".partial"))
    mask = os.umask(0o077)
    try:
        if database:
            _copy_database(database, database_path(draft))
        for name, source in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, draft / name)
        for path in (*draft.rglob("*"), draft):
            _sync(path)
        # A rename alone would replace an empty folder that is someone else's.
        try:
            destination.mkdir()
        except FileExistsError:
            raise _exists(destination) from None
        draft.rename(destination)
        _sync(destination.parent)
    finally:
        os.umask(mask)
        shutil.rmtree(draft, ignore_errors=True)


def _copy_database(source: Path, target: Path) -> None:
    with (
        closing(sqlite3.connect(source, timeout=BUSY_SECONDS)) as live,
        closing(sqlite3.connect(target)) as copy,
    ):
        # In one step, which reads one snapshot and holds up no writer.
        live.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        if (finding := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            cause = f"{source} is damaged ({finding}), so no backup was made."
            raise MelraError("store_corrupt", cause, "Keep your earlier backups, and restore one.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exists(destination: Path) -> MelraError:
    return MelraError(
        "backup_exists", f"{destination} is there already, and is untouched.", "Name a new folder."
    )
