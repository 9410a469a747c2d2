"""One host's store, in a database that it shares."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

from melra.contract.errors import MelraError
from melra.receipts.signing import TrustedKeys
from melra.store.database import CommitUnknown, T
from melra.store.home import database_path
from melra.store.keys import Keys, open_keys
from melra.store.leases import Lease
from melra.store.membership import URL_VARIABLE, Membership, choose_site, not_moved, read_membership
from melra.store.postgres.database import PostgresDatabase, find_fleet
from melra.store.postgres.hosts import Hosts, remember_membership
from melra.store.postgres.sharing import MAC_PURPOSE, FleetSharing
from melra.store.postgres.transaction import Transaction
from melra.store.rotation import follow_rotation
from melra.store.store import Records, Store


class FleetStore(Store):
    """Its `keys` trust every host of the fleet.

    A commit whose answer is lost counts as a crash of that work: the leases that it took or relied on are
    given up, so whoever held them can write nothing more, and recovery goes on from what was recorded.
    """

    def __init__(self, database: PostgresDatabase, keys: Keys, home: Path, membership: Membership) -> None:
        super().__init__(database, keys, home)
        self.site, database.chain = membership.site, keys.host_id
        self._postgres = database
        self._membership = membership
        self._own_keys = keys
        self._mac_key = keys.sealer.derive(MAC_PURPOSE)
        self._roster: str | None = None
        self._forfeited: set[Lease] = set()

    async def read(self, work: Callable[[Records], T]) -> T:
        await self._give_up_forfeited()
        return await self._postgres.read(lambda transaction: work(self._records_in(transaction)))

    async def write(self, work: Callable[[Records], T], *, durable: bool = True) -> T:
        relied_on: set[Lease] = set()

        def watched(transaction: Transaction) -> T:
            records = self._records_in(transaction)
            # They may have been forfeited while this waited for its turn.
            if self._forfeited:
                raise _Forfeits
            result = work(records)
            relied_on.update(records.leases.relied_on)
            if records.chain.successor_keys:
                self._hosts(transaction).enrol(self.keys.host_id, self._with(records.chain.successor_keys))
            return result

        while True:
            await self._give_up_forfeited()
            try:
                return await self._postgres.write(watched, durable=durable)
            except _Forfeits:
                continue
            except CommitUnknown:
                self._forfeited |= relied_on
                raise

    async def _give_up_forfeited(self) -> None:
        def release(transaction: Transaction) -> set[Lease]:
            leases = self._records_in(transaction).leases
            for lease in self._forfeited:
                leases.release(lease)
            return set(self._forfeited)

        if self._forfeited:
            released = await self._postgres.write(release, durable=True)
            self._forfeited -= released

    async def enrol(self, *, must_be_known: bool) -> None:
        def record(transaction: Transaction) -> None:
            hosts = self._hosts(transaction)
            listed = hosts.public_keys().get(self.keys.host_id)
            if listed is None and must_be_known:
                raise not_moved(self.home)
            # A row that is missing or has been put back is mended here.
            self._records_in(transaction)
            if listed != (pem := self._with(listed or "")):
                hosts.enrol(self.keys.host_id, pem)

        await self._postgres.write(record, durable=True)

    def _with(self, pem: str) -> str:
        return TrustedKeys.from_pem((self._own_keys.trusted.pem + pem).encode()).pem

    def _hosts(self, transaction: Transaction) -> Hosts:
        return Hosts(transaction, self.keys.sealer, self._membership.fleet)

    def _records_in(self, transaction: Transaction) -> Records:
        own = follow_rotation(self.home, self._own_keys, transaction)
        if own is not self._own_keys or transaction.roster != self._roster:
            listed = "".join(self._hosts(transaction).public_keys().values())
            self.keys = replace(own, trusted=TrustedKeys.from_pem((own.trusted.pem + listed).encode()))
            self._own_keys, self._roster = own, transaction.roster
        site, era = self._membership.site, self._postgres.era
        sharing = FleetSharing(transaction, site, own.host_id, self._mac_key, era)
        return Records(self._database, transaction, self.keys, self._holder, self._known_head, sharing)


class _Forfeits(Exception):
    pass


@asynccontextmanager
async def open_fleet_store(
    url: str, home: Path, environment: Mapping[str, str], *, create: bool
) -> AsyncIterator[Store]:
    has_sqlite = os.path.exists(database_path(home))
    with closing(PostgresDatabase(url)) as database:
        await database.connect()
        if (fleet := find_fleet(database, home, create=create or has_sqlite)) is None:
            cause = f"The database {database.address.name} holds no MELRA store."
            raise MelraError("store_not_found", cause, f"Set {URL_VARIABLE} to the one that was used.")
        keys = open_keys(home, environment, create=not (has_sqlite or read_membership(home)))
        site = choose_site(home, environment, keys.host_id)
        membership = Membership(database.address.without_password, fleet, site)
        store = FleetStore(database, keys, home, membership)
        await store.enrol(must_be_known=has_sqlite)
        remember_membership(home, membership)
        yield store
