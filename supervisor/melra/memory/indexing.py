"""What is indexed of a record, and the rebuilding of an index that other code made."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import trio

from melra.contract.canonical import JsonObject
from melra.memory import terms
from melra.store.memory_shelf import Address, Shelf, Terms
from melra.store.store import Records, Store

T = TypeVar("T")

_FACETS = ("id", "key", "speaker", "episodeId")
# Other callers get their turn at the store between batches.
_TERMS_PER_BATCH = 10_000
# Longer than a process that waits for the store sleeps between tries.
PAUSE_SECONDS = 0.025


class _Stale(Exception):
    def __init__(self, address: Address) -> None:
        self.address = address


def analyze(record: JsonObject) -> Terms:
    parts = (record["key"], record["value"], record.get("speaker", ""), *record["tags"])
    occurrences, words = terms.terms_of("\n".join(parts))
    said_by = speaker_terms(record.get("speaker", ""))
    return Terms({**occurrences, **dict.fromkeys((*facets_of(record), *said_by), 1)}, words)


def speaker_terms(text: str) -> list[str]:
    """A record has those of its speaker, and a query looks for those of each of its words."""
    return [
        f"said-by {term}" for term, weight in terms.weighed_terms(text, common=False).items() if weight == 1
    ]


def facets_of(fields: JsonObject) -> list[str]:
    """Terms for exact filters. Each has a space, which no word has."""
    tags: Iterable[str] = fields.get("tags", ())
    return [
        *(f"{name} {fields[name]}" for name in _FACETS if name in fields),
        *(f"tag {tag}" for tag in tags),
    ]


def indexed_shelf(records: Records, address: Address) -> Shelf | None:
    """For work that runs under `with_current_index`."""
    shelf = records.memories.shelf(address)
    if shelf and not shelf.is_indexed_by(terms.VERSION):
        raise _Stale(address)
    return shelf


def new_shelf(records: Records, address: Address) -> Shelf:
    shelf = records.memories.add_shelf(address)
    shelf.reindex_some(terms.VERSION, analyze, _TERMS_PER_BATCH)
    return shelf


async def with_current_index(store: Store, transaction: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await transaction()
        except _Stale as stale:
            address = stale.address

        def rebuild_some(records: Records, address: Address = address) -> None:
            if shelf := records.memories.shelf(address):
                shelf.reindex_some(terms.VERSION, analyze, _TERMS_PER_BATCH)

        await store.write(rebuild_some, durable=False)
        await trio.sleep(PAUSE_SECONDS)
