"""The shelves of memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from melra.store.database import Connection
from melra.store.memory_index import drop_some_terms
from melra.store.memory_shelf import Address, Shelf
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing, site_and_path
from melra.store.sharing import place as at_site

_TERMS_PER_PURGE = 20_000
_RECORDS_PER_PURGE = 500
_ADDRESS = "owner = ? AND place = ? AND scope = ? AND name = ?"
_STATE = "number, records, words, analyzer, stale_below"


class Usage(NamedTuple):
    shelves: int
    records: int
    bytes: int


class Memories:
    def __init__(
        self, connection: Connection, sealer: Sealer, require_room: Callable[[int], None], sharing: Sharing
    ) -> None:
        self._connection = connection
        self._sql = connection.execute
        self._sealer = sealer
        self._require_room = require_room
        self._site = sharing.site

    def _stored(self, address: Address) -> Address:
        """An owner is somebody else at another site, so even what is for everywhere stays at its own."""
        return address._replace(place=at_site(self._site, address.place))

    def _ours(self, row: Sequence[str]) -> Address | None:
        site, path = site_and_path(row[1]) if self._site else (None, row[1])
        return Address(row[0], path, row[2], row[3]) if site == self._site else None

    def shelf(self, address: Address) -> Shelf | None:
        address = self._stored(address)
        row = self._sql(f"SELECT {_STATE} FROM memory_shelves WHERE {_ADDRESS}", address).fetchone()
        return (
            None if row is None else Shelf(self._connection, self._sealer, self._require_room, address, *row)
        )

    def add_shelf(self, address: Address) -> Shelf:
        address = self._stored(address)
        sql = f"INSERT INTO memory_shelves (owner, place, scope, name) VALUES (?, ?, ?, ?) RETURNING {_STATE}"
        [row] = self._sql(sql, address)
        return Shelf(self._connection, self._sealer, self._require_room, address, *row)

    def addresses(self) -> list[Address]:
        rows = self._sql("SELECT owner, place, scope, name FROM memory_shelves WHERE owner <> ''")
        return sorted(filter(None, map(self._ours, rows)))

    def usage(self, owner: str, place: str) -> Usage:
        sums = "count(*), coalesce(sum(records), 0), coalesce(sum(bytes), 0)"
        sql = f"SELECT {sums} FROM memory_shelves WHERE owner = ? AND place = ?"
        return Usage(*self._sql(sql, (owner, at_site(self._site, place))).fetchone())

    def cleared_shelf(self) -> int | None:
        row = self._sql("SELECT number FROM memory_shelves WHERE owner = '' LIMIT 1").fetchone()
        return None if row is None else int(row[0])

    def purge_some(self) -> None:
        shelf = self.cleared_shelf()
        if shelf is None or drop_some_terms(self._connection, shelf, _TERMS_PER_PURGE):
            return
        sql = "DELETE FROM memories WHERE number IN (SELECT number FROM memories WHERE shelf = ? LIMIT ?)"
        if self._sql(sql, (shelf, _RECORDS_PER_PURGE)).rowcount < _RECORDS_PER_PURGE:
            self._sql("DELETE FROM memory_shelves WHERE number = ?", (shelf,))

    def starting_with(self, prefix: str) -> list[tuple[Address, str]]:
        rows = self._sql(
            "SELECT owner, place, scope, name, id FROM memories"
            " JOIN memory_shelves ON memory_shelves.number = shelf WHERE id >= ? AND id < ? AND owner <> ''",
            (prefix, prefix + "~"),
        )
        return [(address, row[4]) for row in rows if (address := self._ours(row))]
