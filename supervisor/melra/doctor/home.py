"""Checks on MELRA's home: its keys, store and chain. They change nothing, but may join it to its fleet."""

import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from melra.contract.errors import MelraError
from melra.doctor.check import Check, melra
from melra.store.checking import check_latest
from melra.store.home import database_path
from melra.store.keys import open_keys
from melra.store.membership import shared_database
from melra.store.overview import open_overview
from melra.store.store import Records, Store, open_store

_LOW_BYTES = 200 << 20
# Setup ends with the doctor, which must stay quick however long the chain is.
_CHECKED_ENTRIES = 5000


async def check_home(home: Path, environment: Mapping[str, str]) -> list[Check]:
    try:
        is_in_fleet = bool(shared_database(home, environment))
    except MelraError as error:
        return [Check.failed("store", error)]
    if not (is_in_fleet or os.path.lexists(database_path(home))):
        above = next(folder for folder in (home, *home.parents) if os.path.lexists(folder))
        if not (above.is_dir() and os.access(above, os.W_OK | os.X_OK)):
            return [Check("store", "fail", f"{home} cannot be made. Set MELRA_HOME to a folder of your own.")]
        return [
            Check("store", "pass", f"There is none in {home} yet. It and the keys are made on first use.")
        ]
    if is_in_fleet:
        # Joining makes the keys, and it is how the database is known to be usable.
        try:
            async with open_store(home, environment, create=True):
                pass
        except MelraError as error:
            return [Check.failed("store" if error.code.startswith("store_") else "keys", error)]
    try:
        keys = Check(
            "keys", "pass", f"Signing with {open_keys(home, environment, create=False).signer.key_id}."
        )
    except MelraError as error:
        keys = Check.failed("keys", error, _tightening(home, error))
    try:
        async with open_store(home, environment, create=False) as store:
            checked, stored = await store.read(partial(_look_at_records, store))
    except MelraError as error:
        # A fault in the keys keeps the store from being looked at. Another program's store has none of ours.
        if error.code.startswith("store_"):
            return [Check.failed("store", error)]
        return [keys] if keys.status == "fail" else [keys, Check.failed("store", error)]
    detail = f"All {stored:,} entries are whole, up to a signed head." if stored else "It has no entries yet."
    if checked < stored:
        detail = f"Only the latest {checked:,} of {stored:,} entries were checked. `melra verify` checks all."
    return [keys, Check("store", "pass", detail), *_room(home), *_unsettled(home, environment)]


def _look_at_records(store: Store, records: Records) -> tuple[int, int]:
    records.tasks.require_sound()
    records.chain.head()
    return check_latest(records, store.keys.trusted, _CHECKED_ENTRIES)


def _tightening(home: Path, error: MelraError) -> list[str] | None:
    if error.code != "key_too_open":
        return None
    secrets = [path for path in (home / "keys", home / "payload.key") if path.exists()]
    return ["chmod", "-R", "go-rwx", *map(str, secrets)]


def _room(home: Path) -> list[Check]:
    free = shutil.disk_usage(home).free
    detail = f"{free >> 20} MiB are free, and MELRA does nothing that it cannot record."
    return [Check("disk", "warn", detail, melra("prune"), automatic=False)] * (free < _LOW_BYTES)


def _unsettled(home: Path, environment: Mapping[str, str]) -> list[Check]:
    with open_overview(home, environment) as overview:
        count = overview.counts().get("recovery_required", 0)
    detail = f"The outcome of {count} is unknown. Look at each, then run `melra resolve`."
    look = melra("tasks", "--status", "recovery_required")
    return [Check("tasks", "warn", detail, look, automatic=False)] * bool(count)
