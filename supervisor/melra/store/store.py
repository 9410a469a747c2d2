"""The one interface to what MELRA keeps."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from melra.contract.errors import MelraError
from melra.store.chain import ChainEntries, KnownHead
from melra.store.database import Connection, Database, T
from melra.store.grants import GrantUses
from melra.store.holder import Holder
from melra.store.home import database_path
from melra.store.journal import JournalRows
from melra.store.keys import Keys, open_keys
from melra.store.leases import Leases
from melra.store.membership import shared_database
from melra.store.memories import Memories
from melra.store.mesh import MeshRows
from melra.store.rotation import follow_rotation
from melra.store.sharing import Sharing
from melra.store.sqlite import SqliteDatabase
from melra.store.standing import StandingApprovals
from melra.store.tasks import Tasks
from melra.store.workflows import WorkflowRows

_UNSHARED = Sharing()


class Records:
    """The tables, within one transaction."""

    def __init__(
        self,
        database: Database,
        connection: Connection,
        keys: Keys,
        holder: Holder,
        known_head: KnownHead,
        sharing: Sharing,
    ) -> None:
        # For the modules of this package whose work spans the tables.
        self.connection = connection
        self.sharing = sharing
        self.tasks = Tasks(connection, keys.sealer, sharing)
        self.leases = Leases(connection, holder, sharing)
        self.chain = ChainEntries(connection, keys, known_head, sharing)
        self.journal = JournalRows(connection, keys.sealer, database.require_room, sharing)
        self.grants = GrantUses(connection)
        self.memories = Memories(connection, keys.sealer, database.require_room, sharing)
        self.mesh = MeshRows(connection, keys.sealer, sharing)
        self.workflows = WorkflowRows(connection, keys.sealer, holder, sharing)
        self.standing = StandingApprovals(connection, keys.sealer, self.leases, sharing)


class Store:
    # In a fleet, where this host's workspaces are.
    site: str | None = None

    def __init__(self, database: Database, keys: Keys, home: Path) -> None:
        self.keys = keys
        self.home = home
        self._database = database
        self._holder = Holder.of_this_process(keys.host_id)
        self._known_head = KnownHead()

    async def read(self, work: Callable[[Records], T]) -> T:
        return await self._database.read(lambda connection: work(self._records(connection)))

    async def write(self, work: Callable[[Records], T], *, durable: bool = True) -> T:
        """See `Database.write`. Intent, and every entry of the chain, must be durable."""
        return await self._database.write(lambda connection: work(self._records(connection)), durable=durable)

    async def wait_for_news(self, heard: int, seconds: float) -> int:
        """For a decision, or a run that can go on. Pass what the last call returned, or 0."""
        return await self._database.wait_for_news(heard, seconds)

    async def reclaim(self) -> None:
        await self._database.reclaim()

    def _records(self, connection: Connection) -> Records:
        self.keys = follow_rotation(self.home, self.keys, connection)
        return Records(self._database, connection, self.keys, self._holder, self._known_head, _UNSHARED)


@asynccontextmanager
async def open_store(home: Path, environment: Mapping[str, str], *, create: bool) -> AsyncIterator[Store]:
    if url := shared_database(home, environment):
        from melra.store.postgres.fleet import open_fleet_store

        async with open_fleet_store(url, home, environment, create=create) as store:
            yield store
        return
    path = database_path(home)
    exists = os.path.exists(path)
    if not exists and not create:
        raise MelraError(
            "store_not_found", f"{home} holds no MELRA store.", "Set MELRA_HOME to the home that was used."
        )
    # Keys come before a new database, so that a database never exists without them. An old one
    # is looked at first, since it may not be ours.
    keys = None if exists else open_keys(home, environment, create=True)
    database = SqliteDatabase(path)
    try:
        await database.migrate()
        yield Store(database, keys or open_keys(home, environment, create=False), home)
    finally:
        database.close()
