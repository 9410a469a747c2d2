"""Find tasks by words and labels, in a time that hardly depends on how many there are.

Tasks are numbered as they are stored. For each term, a row says which of a block of numbers have it, one bit
each. So a query reads a row for each term and block at most, however common or rare its terms are.
"""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from melra.contract.canonical import JsonObject
from melra.store.database import Connection, damaged
from melra.store.sealing import Sealer
from melra.store.sharing import site_and_path
from melra.store.task_terms import entries_of, entries_of_goal, goal_of, hour_of, label, sealed_term, terms_of

# A full row then fits well within a page of the database.
_BLOCK_SIZE = 4096
_TERMS_AT_ONCE = 100

# Tasks, as the bits of each block that has any.
Matches = dict[int, int]


def both(one: Matches, other: Matches) -> Matches:
    return {block: shared for block, bits in one.items() if (shared := bits & other.get(block, 0))}


def count(matches: Matches) -> int:
    return sum(bits.bit_count() for bits in matches.values())


class TaskIndex:
    def __init__(
        self, connection: Connection, sealer: Sealer, request_of: Callable[[str, str, str], JsonObject]
    ) -> None:
        """`request_of` opens the request of a task, given its id, its owner and its workspace."""
        self._sql = connection.execute
        self._sealer, self._request_of = sealer, request_of

    @cached_property
    def _key(self) -> bytes:
        return self._sealer.derive("the words of goals")

    def terms_for(self, word: str) -> list[str]:
        """A task has the word if it has any of them."""
        return [word, sealed_term(self._key, word)]

    def add(self, task_id: str) -> None:
        sql = "INSERT INTO task_numbers (number, task_id) SELECT coalesce(max(number), 0) + 1, ?"
        self._sql(f"{sql} FROM task_numbers", (task_id,))

    def mark_stale(self, task_id: str) -> None:
        self._sql("UPDATE task_numbers SET stale = 1 WHERE task_id = ? AND stale = 0", (task_id,))

    def is_behind(self) -> bool:
        return self._sql("SELECT 1 FROM task_numbers WHERE stale = 1 LIMIT 1").fetchone() is not None

    def version(self) -> int:
        if (row := self._sql("SELECT version FROM task_index_version").fetchone()) is None:
            raise damaged("index")
        return int(row[0])

    def catch_up(self, limit: int, seconds: float) -> None:
        """Indexes the newest of the stale tasks: one at least, and fewer than `limit` if they are large."""
        sql = "SELECT number, task_id, entries FROM task_numbers WHERE stale = 1 ORDER BY number DESC LIMIT ?"
        deadline, before, now = time.monotonic() + seconds, [], []
        for number, task_id, entries in list(self._sql(sql, (limit,))):
            before.append((number, _listed(entries)))
            now.append((number, self._entries(task_id)))
            if time.monotonic() >= deadline:
                break
        self._move(before, now)
        for number, entries in now:
            sql = "UPDATE task_numbers SET stale = 0, entries = ? WHERE number = ?"
            self._sql(sql, (json.dumps(entries, separators=(",", ":")), number))

    def forget(self, task_ids: Iterable[str]) -> None:
        sql = "DELETE FROM task_numbers WHERE task_id = ? RETURNING number, entries"
        self._move([(row[0], _listed(row[1])) for each in task_ids for row in self._sql(sql, (each,))], [])

    def having(self, *terms: str, blocks: Collection[int] = ()) -> Matches:
        """The tasks that have any of them: in those blocks, if some are named."""
        found: Matches = {}
        sql = "SELECT block, lowest, bits FROM task_terms WHERE term = ?"
        sql += f" AND block IN ({', '.join('?' * len(blocks))})" if blocks else ""
        for term in terms:
            for block, lowest, bits in self._sql(sql, (term, *blocks)):
                found[block] = found.get(block, 0) | _unpacked(lowest, bits)
        return found

    def among(self, terms: Sequence[Sequence[str]]) -> Matches:
        """The tasks that have a term of each list. It ends early once there are none."""
        found = self.having(*terms[0])
        for alternatives in terms[1:]:
            found = found and both(found, self.having(*alternatives, blocks=found))
        return found

    def newest(self, matches: Matches, limit: int, before: int | None = None) -> list[tuple[int, str]]:
        """Numbers and ids."""
        numbers: list[int] = []
        for block in sorted(matches, reverse=True):
            start, bits = block * _BLOCK_SIZE, matches[block]
            if before is not None:
                bits &= (1 << min(max(before - start, 0), _BLOCK_SIZE)) - 1
            while bits and len(numbers) < limit:
                bits ^= 1 << (top := bits.bit_length() - 1)
                numbers.append(start + top)
        sql = "SELECT number, task_id FROM task_numbers WHERE number = ?"
        return [(row[0], row[1]) for number in numbers for row in self._sql(sql, (number,))]

    def _entries(self, task_id: str) -> list[str]:
        sql = "SELECT workspace, owner, status, created_at FROM tasks WHERE id = ?"
        if (row := self._sql(sql, (task_id,)).fetchone()) is None:
            return []
        entries = list(map(label, ("workspace", "owner", "status", "hour"), (*row[:3], hour_of(row[3]))))
        # A damaged task, even one that the driver cannot decode, must not stop the others from being found.
        with suppress(Exception):
            [document] = self._sql("SELECT document FROM tasks WHERE id = ?", (task_id,)).fetchone()
            task, receipt = json.loads(document), None
            if task["receiptIds"] and task["policyDecision"]["effect"] != "read":
                sql = "SELECT line FROM chain_entries WHERE receipt_id = ?"
                receipt = self._sql(sql, (task["receiptIds"][-1],)).fetchone()
            entries += entries_of(task, json.loads(receipt[0]) if receipt else {})
            request = self._request_of(task_id, row[1], site_and_path(row[0])[1])
            entries += entries_of_goal(self._key, goal_of(request) or "")
        return entries

    def _move(self, old: Sequence[tuple[int, list[str]]], new: Sequence[tuple[int, list[str]]]) -> None:
        """Takes tasks from under their old entries, and puts them under their new ones."""
        gone, come = _by_term(old), _by_term(new)
        changed = [key for key in sorted(gone.keys() | come.keys()) if gone[key] != come[key]]
        stored = self._stored(changed)
        for key in changed:
            if bits := stored.get(key, 0) & ~gone[key] | come[key]:
                self._sql(
                    "INSERT INTO task_terms (term, block, lowest, bits) VALUES (?, ?, ?, ?)"
                    " ON CONFLICT (term, block) DO UPDATE SET lowest = excluded.lowest, bits = excluded.bits",
                    (*key, *_packed(bits)),
                )
            else:
                self._sql("DELETE FROM task_terms WHERE term = ? AND block = ?", key)
        self._sql("UPDATE task_index_version SET version = version + 1")

    def _stored(self, keys: Sequence[tuple[str, int]]) -> dict[tuple[str, int], int]:
        """Many at once, since a whole fleet waits for each round trip."""
        sql = "SELECT term, lowest, bits FROM task_terms WHERE block = ?"
        sql += f" AND term IN ({', '.join('?' * _TERMS_AT_ONCE)})"
        found = {}
        for block in {block for _, block in keys}:
            terms = [term for term, its_block in keys if its_block == block]
            for start in range(0, len(terms), _TERMS_AT_ONCE):
                some = terms[start : start + _TERMS_AT_ONCE]
                # Filled up, so that there is only one statement to prepare.
                some += some[:1] * (_TERMS_AT_ONCE - len(some))
                for term, lowest, bits in self._sql(sql, (block, *some)):
                    found[term, block] = _unpacked(lowest, bits)
        return found


def _by_term(tasks: Iterable[tuple[int, list[str]]]) -> defaultdict[tuple[str, int], int]:
    by_entry, by_term = defaultdict[tuple[str, int], int](int), defaultdict[tuple[str, int], int](int)
    for number, entries in tasks:
        block, place = divmod(number, _BLOCK_SIZE)
        for entry in entries:
            by_entry[entry, block] |= 1 << place
    for (entry, block), bits in by_entry.items():
        for term in terms_of(entry):
            by_term[term, block] |= bits
    return by_term


def _packed(bits: int) -> tuple[int, bytes]:
    """Without the zeros at either end, so that a term of one task takes one byte."""
    lowest = (bits & -bits).bit_length() - 1
    return lowest, (bits >> lowest).to_bytes((bits.bit_length() - lowest + 7) // 8, "little")


def _unpacked(lowest: int, bits: bytes) -> int:
    if not 0 <= lowest < _BLOCK_SIZE:
        raise damaged("index")
    return int.from_bytes(bits, "little") << lowest


def _listed(entries: str) -> list[str]:
    try:
        return list(map(str, json.loads(entries)))
    except (ValueError, TypeError):
        raise damaged("index") from None
