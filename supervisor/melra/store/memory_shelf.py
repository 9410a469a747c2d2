"""The sealed records on one shelf of memory, which is all that one search sees."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from pydantic_core import from_json, to_json

from melra.contract.canonical import JsonObject
from melra.store.database import Connection
from melra.store.memory_index import Sieve, TermIndex, count_packed, pack
from melra.store.sealing import PayloadCorrupt, Sealer

# About what a term takes, in the index and in its record.
_TERM_BYTES = 32
# Removing takes time by the terms, and one record can have as many as thousands of others.
_TERMS_PER_BATCH = 50_000
_PASSES = "(near.expires_at IS NULL OR near.expires_at > ?) AND (? <> 0 OR near.superseded_at IS NULL)"


class Address(NamedTuple):
    owner: str
    place: str
    scope: str
    name: str = ""


class Terms(NamedTuple):
    occurrences: Mapping[str, int]
    words: int


class Entry(NamedTuple):
    """What can be known of a record without the key."""

    number: int
    expires_at: str | None
    superseded_by: str | None


@lru_cache(64)
def _named(address: Address) -> str:
    return f"on the shelf {json.dumps(address)}"


def memory_context(memory_id: str, address: Address) -> str:
    # A record opens only on the shelf that it was sealed for.
    return f"memory {memory_id} {_named(address)}"


def index_of(connection: Connection, sealer: Sealer, address: Address, number: int) -> TermIndex:
    return TermIndex(connection, number, sealer.derive(f"memory {_named(address)}"))


class Shelf:
    """Good for one transaction. A record's number goes by when it was last written."""

    def __init__(
        self,
        connection: Connection,
        sealer: Sealer,
        require_room: Callable[[int], None],
        address: Address,
        number: int,
        records: int,
        words: int,
        analyzer: str,
        stale_below: int,
    ) -> None:
        self.records, self.words = records, words
        self._sql = connection.execute
        self._sealer = sealer
        self._require_room = require_room
        self._number = number
        self._analyzer, self._stale_below = analyzer, stale_below
        self._address = address
        self.index = index_of(connection, sealer, address, number)

    def entry(self, memory_id: str) -> Entry | None:
        sql = "SELECT number, expires_at, superseded_by FROM memories WHERE id = ? AND shelf = ?"
        row = self._sql(sql, (memory_id, self._number)).fetchone()
        return None if row is None else Entry(*row)

    def read(self, numbers: Iterable[int]) -> Iterator[JsonObject]:
        sql = "SELECT id, superseded_by, sealed_record FROM memories WHERE number = ?"
        for number in numbers:
            memory_id, successor, sealed = self._sql(sql, (number,)).fetchone()
            try:
                record = from_json(self._sealer.unseal(sealed, memory_context(memory_id, self._address)))
            except PayloadCorrupt as error:
                fix = f"The operator can restore a backup, or run `melra memory forget {memory_id}`."
                raise PayloadCorrupt(error.code, error.cause, fix) from None
            yield record | {"supersededById": successor} if successor else record

    def newest(self, sieve: Sieve, limit: int) -> list[int]:
        facets, digests = self.index.having(sieve.facets[1:], "near.number")
        source = "memories AS near WHERE shelf = ?"
        first = [self.index.digest(each) for each in sieve.facets[:1]]
        if first:
            source = "memory_terms AS led CROSS JOIN memories AS near WHERE led.shelf = ? AND term = ?"
            source += " AND number = record"
        rows = self._sql(
            f"SELECT number FROM {source} AND {_PASSES}{facets}"
            f" ORDER BY {'record' if first else 'number'} DESC LIMIT ?",
            (self._number, *first, sieve.at, sieve.superseded, *digests, limit),
        )
        return [row[0] for row in rows]

    def near(
        self, numbers: Collection[int], reach: int, sieve: Sieve, limit: int
    ) -> Iterable[tuple[int, ...]]:
        """An episode, one of these records in it, another within `reach` of that, and how far it is."""
        facets, digests = self.index.having(sieve.facets, "near.number")
        # Not a range, which would pass over every record that has the same place as the match.
        places = ", ".join(f"hit.sequence + {step}" for step in range(-reach, reach + 1) if step)
        return self._sql(
            "SELECT hit.episode, hit.number, near.number, abs(near.sequence - hit.sequence)"
            " FROM memories AS hit CROSS JOIN memories AS near"
            f" WHERE hit.number IN ({', '.join('?' * len(numbers))}) AND near.shelf = hit.shelf"
            f" AND near.episode = hit.episode AND near.sequence IN ({places}) AND {_PASSES}{facets} LIMIT ?",
            (*numbers, sieve.at, sieve.superseded, *digests, limit),
        )

    def ids(self, expired_by: str | None) -> list[str]:
        if expired_by is None:
            return [row[0] for row in self._sql("SELECT id FROM memories WHERE shelf = ?", (self._number,))]
        sql = "SELECT id FROM memories WHERE shelf = ? AND expires_at <= ?"
        return [row[0] for row in self._sql(sql, (self._number, expired_by))]

    def expired(self, at: str, limit: int) -> list[int]:
        return self._numbers("expires_at <= ? ORDER BY expires_at", at, limit)

    def superseded(self, by_when: str, limit: int) -> list[int]:
        return self._numbers("superseded_at <= ? ORDER BY superseded_at", by_when, limit)

    def after(self, number: int, limit: int) -> list[int]:
        return self._numbers("number > ? ORDER BY number", number, limit)

    def _numbers(self, which: str, bound: object, limit: int) -> list[int]:
        sql = f"SELECT number FROM memories WHERE shelf = ? AND {which} LIMIT ?"
        return [row[0] for row in self._sql(sql, (self._number, bound, limit))]

    def add(self, record: JsonObject, terms: Terms) -> None:
        sealed = self._sealer.seal(to_json(record), memory_context(record["id"], self._address))
        digests = self.index.digests(terms.occurrences)
        size = len(sealed) + _TERM_BYTES * len(digests)
        self._require_room(size)
        episode = self.index.digest(record["episodeId"]) if "episodeId" in record else None
        [(number,)] = self._sql(
            "INSERT INTO memories (shelf, id, episode, sequence, expires_at, words, bytes, sealed_record,"
            " terms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
            (
                *(self._number, record["id"], episode, record.get("sequence"), record.get("expiresAt")),
                *(terms.words, size, sealed, pack(digests)),
            ),
        )
        self.index.add(number, digests, terms.words, superseded=False)
        self._count(1, terms.words, size)

    def supersede(self, number: int, successor: str, at: str) -> None:
        sql = "UPDATE memories SET superseded_at = ?, superseded_by = ? WHERE number = ? RETURNING terms"
        [(packed,)] = self._sql(sql, (at, successor, number))
        self.index.mark_superseded(number, packed)

    def first_batch(self, numbers: list[int]) -> list[int]:
        """As many of these as can be removed without holding the store for long, and at least one."""
        terms, sql = 0, "SELECT length(terms) FROM memories WHERE number = ?"
        for taken, number in enumerate(numbers):
            terms += count_packed(self._sql(sql, (number,)).fetchone()[0])
            if taken and terms > _TERMS_PER_BATCH:
                return numbers[:taken]
        return numbers

    def remove(self, numbers: Iterable[int]) -> int:
        before = self.records
        for number in numbers:
            sql = "DELETE FROM memories WHERE number = ? RETURNING words, bytes, terms"
            [(words, size, packed)] = self._sql(sql, (number,))
            self.index.remove(number, packed)
            self._count(-1, -words, -size)
        return before - self.records

    def clear(self) -> int:
        """At once, however large it is: the shelf becomes nobody's, and `Memories.purge_some` empties it."""
        sql = "UPDATE memory_shelves SET owner = '', place = '', scope = '', name = ? WHERE number = ?"
        self._sql(sql, (str(self._number), self._number))
        return self.records

    def _count(self, records: int, words: int, size: int) -> None:
        self.records, self.words = self.records + records, self.words + words
        self._sql(
            "UPDATE memory_shelves SET records = ?, words = ?, bytes = bytes + ? WHERE number = ?",
            (self.records, self.words, size, self._number),
        )

    def is_indexed_by(self, analyzer: str) -> bool:
        return self._analyzer == self._signed(analyzer) and not self._stale_below

    def reindex_some(self, analyzer: str, analyze: Callable[[JsonObject], Terms], max_terms: int) -> None:
        """Newest first. Any process can go on from where another stopped."""
        below = self._stale_below if self._analyzer == self._signed(analyzer) else (1 << 63) - 1
        while below and max_terms > 0:
            row = self._sql(
                "SELECT number, words, terms, superseded_at IS NOT NULL FROM memories"
                " WHERE shelf = ? AND number < ? ORDER BY number DESC LIMIT 1",
                (self._number, below),
            ).fetchone()
            below = row[0] if row else 0
            max_terms -= self._reindex(analyze, *row) if row else 0
        self._analyzer, self._stale_below = self._signed(analyzer), below
        sql = "UPDATE memory_shelves SET analyzer = ?, stale_below = ? WHERE number = ?"
        self._sql(sql, (self._analyzer, below, self._number))

    def _reindex(
        self, analyze: Callable[[JsonObject], Terms], number: int, words: int, packed: bytes, superseded: bool
    ) -> int:
        terms = analyze(next(self.read([number])))
        digests = self.index.digests(terms.occurrences)
        self.index.remove(number, packed)
        self.index.add(number, digests, terms.words, superseded=superseded)
        sql = "UPDATE memories SET words = ?, terms = ? WHERE number = ?"
        self._sql(sql, (terms.words, pack(digests), number))
        self._count(0, terms.words - words, 0)
        return len(digests)

    def _signed(self, analyzer: str) -> str:
        """Under another payload key no term would match, so that is stale too, and no record opens."""
        return f"{analyzer} key {self.index.digest('')}"
