"""The operator's view, which spans every owner: list, search, export and forget."""

import heapq
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final, NamedTuple

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.memory.changing import forget, purge
from melra.memory.indexing import PAUSE_SECONDS, indexed_shelf, with_current_index
from melra.memory.searching import rank
from melra.store.memory_index import Sieve
from melra.store.memory_shelf import Address
from melra.store.store import Records, Store

# Other processes get their turn at the store between batches.
_BATCH: Final = 500
_ALL: Final = 1 << 62
_MIN_PREFIX_CHARS: Final = 4

Chosen = dict[Address, list[str]]


class Selection(NamedTuple):
    """What is None is not narrowed."""

    owner: str | None = None
    scope: str | None = None
    places: tuple[str, ...] | None = None

    def has(self, address: Address) -> bool:
        is_there = self.places is None or address.place in self.places
        return is_there and self.owner in (None, address.owner) and self.scope in (None, address.scope)

    def addresses(self, records: Records) -> list[Address]:
        return list(filter(self.has, records.memories.addresses()))


def newest(records: Records, selection: Selection, limit: int, *, superseded: bool) -> list[JsonObject]:
    sieve = Sieve(stamp(), superseded)
    shelves = filter(None, map(records.memories.shelf, selection.addresses(records)))
    found = ((number, shelf) for shelf in shelves for number in shelf.newest(sieve, limit))
    return [
        next(shelf.read([number])) for number, shelf in heapq.nlargest(limit, found, key=lambda each: each[0])
    ]


async def search(
    store: Store, selection: Selection, query: str, limit: int, *, superseded: bool
) -> list[JsonObject]:
    """Each shelf is ranked by itself, as for its owner."""

    def best(address: Address, records: Records) -> list[JsonObject]:
        shelf = indexed_shelf(records, address)
        return list(rank(shelf, query, Sieve(stamp(), superseded), limit)[0]) if shelf else []

    found: list[JsonObject] = []
    for address in await store.read(selection.addresses):
        found += await with_current_index(store, partial(store.read, partial(best, address)))
        found = heapq.nlargest(limit, found, key=lambda record: record["score"])
    return found


def everything(records: Records, selection: Selection) -> Iterator[JsonObject]:
    """All that is still stored, superseded and expired records too. Oldest first on each shelf."""
    for shelf in filter(None, map(records.memories.shelf, selection.addresses(records))):
        yield from shelf.read(shelf.after(0, _ALL))


def choose_all(records: Records, selection: Selection, *, only_expired: bool) -> Chosen:
    chosen: Chosen = {}
    for address in selection.addresses(records):
        shelf = records.memories.shelf(address)
        if shelf and (ids := shelf.ids(expired_by=stamp() if only_expired else None)):
            chosen[address] = ids
    return chosen


def choose_by_id(records: Records, selection: Selection, prefixes: Sequence[str]) -> Chosen:
    chosen: Chosen = {}
    for prefix in (each.strip().lower() for each in prefixes):
        if len(prefix) < _MIN_PREFIX_CHARS or not prefix.isascii():
            raise MelraError(
                "usage", f"{prefix!r} is not the start of an id.", "Give four characters or more."
            )
        found = [each for each in records.memories.starting_with(prefix) if selection.has(each[0])]
        if not found:
            cause = f"There is no memory {prefix} here. Nothing was forgotten."
            raise MelraError("memory_not_found", cause, "`melra memory list` shows the ids.")
        if len(found) > 1:
            cause = "Several memories have ids that start so. Nothing was forgotten."
            raise MelraError(
                f"memory_id_ambiguous:{prefix}", cause, "Give more of the id, or --owner and --scope."
            )
        [(address, memory_id)] = found
        if memory_id not in chosen.setdefault(address, []):
            chosen[address].append(memory_id)
    return chosen


async def forget_chosen(store: Store, chosen: Chosen, approver: str) -> int:
    """By id, so that nothing goes which was stored after the operator was asked."""

    def forget_some(address: Address, ids: list[str], records: Records) -> tuple[int, list[str]]:
        """How many went, and the ids that are still to go."""
        if (shelf := records.memories.shelf(address)) is None:
            return 0, []
        found = {entry.number: each for each in ids[:_BATCH] if (entry := shelf.entry(each))}
        if numbers := shelf.first_batch(list(found)):
            forget(records, shelf, numbers)
            gone = [found.pop(number) for number in numbers]
            decision = {"decision": "forget", "scope": address.scope, "memoryIds": gone}
            who = {"channel": "out_of_band", "approver": approver, "decidedAt": stamp()}
            records.chain.add("decision", "", address.owner, decision | who)
        return len(numbers), [*found.values(), *ids[_BATCH:]]

    forgotten = 0
    for address, left in chosen.items():
        while left:
            count, left = await store.write(partial(forget_some, address, left))
            forgotten += count
            await trio.sleep(PAUSE_SECONDS)
    await purge(store)
    await store.reclaim()
    return forgotten
