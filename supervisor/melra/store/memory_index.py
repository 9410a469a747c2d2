"""The inverted index of one shelf of memory, as an ordinary table.

It is not FTS5, which weighs a word by every row in the table, whoever owns it, and keeps the words of a
deleted row until its segments happen to merge. A term is stored as a digest under the shelf's own key.
"""

import hashlib
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from melra.store.database import Connection, damaged

_DIGEST_BYTES = 8
_ROWS_PER_STATEMENT = 100


class Sieve(NamedTuple):
    """Which records count: those that have not expired by `at`, and have every one of `facets`."""

    at: str
    superseded: bool = False
    facets: Sequence[str] = ()


class TermIndex:
    def __init__(self, connection: Connection, shelf: int, key: bytes) -> None:
        self._sql = connection.execute
        self._shelf = shelf
        self._keyed = hashlib.blake2b(key=key, digest_size=_DIGEST_BYTES)

    def digest(self, term: str) -> int:
        hashed = self._keyed.copy()
        hashed.update(term.encode())
        return int.from_bytes(hashed.digest(), signed=True)

    def digests(self, terms: Mapping[str, int]) -> dict[int, int]:
        return {self.digest(term): occurrences for term, occurrences in terms.items()}

    def add(self, record: int, terms: Mapping[int, int], words: int, *, superseded: bool) -> None:
        for some in _batches(sorted(terms)):
            self._sql(
                "INSERT INTO memory_terms (shelf, term, record, occurrences, words, superseded)"
                f" VALUES {_slots('(?, ?, ?, ?, ?, ?)', some)}",
                [
                    part
                    for term in some
                    for part in (self._shelf, term, record, terms[term], words, superseded)
                ],
            )

    def remove(self, record: int, packed: bytes) -> None:
        self._change("DELETE FROM memory_terms", record, packed)

    def mark_superseded(self, record: int, packed: bytes) -> None:
        self._change("UPDATE memory_terms SET superseded = 1", record, packed)

    def _change(self, change: str, record: int, packed: bytes) -> None:
        if len(packed) % _DIGEST_BYTES:
            raise damaged("memory")
        # In the table's order, or a large record would have each page read many times.
        for some in _batches(sorted(struct.unpack(f">{len(packed) // _DIGEST_BYTES}q", packed))):
            where = f"shelf = ? AND record = ? AND term IN ({_slots('?', some)})"
            self._sql(f"{change} WHERE {where}", (self._shelf, record, *some))

    def with_any(self, terms: Iterable[str], among: Collection[int]) -> set[int]:
        having = "SELECT record FROM memory_terms WHERE shelf = ? AND term = ?"
        there, theirs = f"{having} LIMIT 1", f"{having} AND record IN ({_slots('?', among)})"
        known = [term for term in map(self.digest, terms) if self._sql(there, (self._shelf, term)).fetchone()]
        return {row[0] for term in known for row in self._sql(theirs, (self._shelf, term, *among))}

    def frequencies(self, terms: Iterable[int], sieve: Sieve) -> dict[int, int]:
        """In how many records each term is, if in any."""
        counted = "SELECT count(*) FROM memory_terms WHERE shelf = ? AND term = ? AND superseded <= ?"
        found = {
            term: self._sql(counted, (self._shelf, term, sieve.superseded)).fetchone()[0] for term in terms
        }
        return {term: count for term, count in found.items() if count}

    def best(
        self, weights: Mapping[int, float], flat: float, per_word: float, sieve: Sieve, limit: int
    ) -> dict[int, float]:
        """The records with the highest sums of weight * n / (n + flat + per_word * words), newest first."""
        facets, digests = self.having(sieve.facets, "found.record")
        rows = self._sql(
            f"WITH asked (term, weight) AS (VALUES {_slots('(?, ?)', weights)})"
            " SELECT record, sum(weight * occurrences / (occurrences + ? + ? * words)) AS score"
            " FROM asked CROSS JOIN memory_terms AS found"
            " WHERE shelf = ? AND found.term = asked.term AND superseded <= ? GROUP BY record"
            f" HAVING record NOT IN (SELECT number FROM memories WHERE shelf = ? AND expires_at <= ?){facets}"
            " ORDER BY score DESC, record DESC LIMIT ?",
            (
                *(part for pair in weights.items() for part in pair),
                *(flat, per_word, self._shelf, sieve.superseded, self._shelf, sieve.at, *digests, limit),
            ),
        )
        return dict(iter(rows))

    def having(self, facets: Sequence[str], column: str) -> tuple[str, list[int]]:
        """A condition on a column of record numbers, and its parameters."""
        condition = (
            " AND EXISTS (SELECT 1 FROM memory_terms AS facet"
            f" WHERE facet.shelf = ? AND facet.term = ? AND facet.record = {column})"
        )
        return condition * len(facets), [part for each in facets for part in (self._shelf, self.digest(each))]


def drop_some_terms(connection: Connection, shelf: int, count: int) -> bool:
    """About so many. Returns whether any may be left."""
    sql = "SELECT term FROM memory_terms WHERE shelf = ? ORDER BY term LIMIT 1 OFFSET ?"
    last = connection.execute(sql, (shelf, count)).fetchone()
    sql = "DELETE FROM memory_terms WHERE shelf = ? AND term <= ?"
    connection.execute(sql, (shelf, last[0] if last else (1 << 63) - 1))
    return last is not None


def count_packed(size: int) -> int:
    return size // _DIGEST_BYTES


def pack(terms: Mapping[int, int]) -> bytes:
    return struct.pack(f">{len(terms)}q", *terms)


def _batches(terms: Sequence[int]) -> Iterable[Sequence[int]]:
    return (terms[at : at + _ROWS_PER_STATEMENT] for at in range(0, len(terms), _ROWS_PER_STATEMENT))


def _slots(slot: str, items: Collection[object]) -> str:
    return ", ".join([slot] * len(items))
