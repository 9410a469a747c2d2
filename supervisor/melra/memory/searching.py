"""Listing, and ranking: BM25, to which a record's episode and its speaker can add."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

from melra.contract.canonical import JsonObject
from melra.contract.operations import MemoryOperation
from melra.contract.times import stamp
from melra.memory.indexing import facets_of, indexed_shelf, speaker_terms
from melra.memory.terms import weighed_terms
from melra.store.memory_index import Sieve
from melra.store.memory_shelf import Address, Shelf
from melra.store.store import Records

RANKING: Final = "melra-bm25-v1"
# Two values of the greatest length.
MAX_ANSWER_CHARS: Final = 400_000

# BM25's usual constants: how soon repeats stop counting, and how much length does.
_K1: Final = 1.2
_B: Final = 0.75
# By distance. An answer often shares no word with the question, and the turn before it does.
_NEIGHBOURS_SHARE: Final = {1: 0.5, 2: 0.25}
_EPISODES_SHARE: Final = 0.3
# For a record whose speaker the query names.
_SPEAKERS_BONUS: Final = 0.3
_MIN_MATCHES: Final = 50
# A bound for episodes in which many records have the same place.
_NEIGHBOURS_PER_MATCH: Final = 20
# Of a long query, so many terms are looked up, and the rarest of those are used.
_MAX_TERMS_READ: Final = 1024
_MAX_TERMS_USED: Final = 64


def list_memories(records: Records, address: Address, operation: MemoryOperation) -> JsonObject:
    shelf = indexed_shelf(records, address)
    return _answer(shelf.read(shelf.newest(_sieve(operation), operation.limit)) if shelf else ())


def search_memories(records: Records, address: Address, operation: MemoryOperation) -> JsonObject:
    shelf = indexed_shelf(records, address)
    found, candidates = (
        rank(shelf, operation.query or "", _sieve(operation), operation.limit) if shelf else ((), 0)
    )
    return _answer(found) | {"candidateCount": candidates, "ranking": RANKING}


def rank(shelf: Shelf, query: str, sieve: Sieve, limit: int) -> tuple[Iterator[JsonObject], int]:
    """The best records, with their scores, and how many they were chosen from."""
    wanted = max(limit, _MIN_MATCHES)
    lexical = _matches(shelf, weighed_terms(query, common=False), sieve, wanted)
    if not (lexical := lexical or _matches(shelf, weighed_terms(query, common=True), sieve, wanted)):
        return iter(()), 0
    context = _from_episodes(shelf, lexical, sieve)
    scores = {number: lexical.get(number, 0) + context.get(number, 0) for number in lexical.keys() | context}
    named = shelf.index.with_any(speaker_terms(query)[:_MAX_TERMS_USED], scores)
    speaker = {number: _SPEAKERS_BONUS * scores[number] for number in named}
    best = heapq.nlargest(
        limit, ((score + speaker.get(number, 0), number) for number, score in scores.items())
    )

    def scored() -> Iterator[JsonObject]:
        parts = {"lexical": lexical, "episode": context, "speaker": speaker}
        for (score, number), record in zip(best, shelf.read(number for _, number in best), strict=True):
            record["score"] = score
            record["scoreBreakdown"] = {name: part.get(number, 0) for name, part in parts.items()}
            yield record

    return scored(), len(scores)


def _from_episodes(shelf: Shelf, lexical: dict[int, float], sieve: Sieve) -> dict[int, float]:
    """A share of each neighbour's score, and of the best in the episode."""
    shares, episode_of, best = defaultdict[int, float](float), {}, defaultdict[int, float](float)
    reach, at_most = max(_NEIGHBOURS_SHARE), len(lexical) * _NEIGHBOURS_PER_MATCH
    for episode, match, neighbour, distance in shelf.near(lexical, reach, sieve, at_most):
        shares[neighbour] += _NEIGHBOURS_SHARE[distance] * lexical[match]
        episode_of[match] = episode_of[neighbour] = episode
        best[episode] = max(best[episode], lexical[match])
    return {
        number: shares[number] + _EPISODES_SHARE * best[episode] for number, episode in episode_of.items()
    }


def _matches(shelf: Shelf, terms: dict[str, float], sieve: Sieve, limit: int) -> dict[int, float]:
    asked = {shelf.index.digest(term): weight for term, weight in islice(terms.items(), _MAX_TERMS_READ)}
    frequencies = shelf.index.frequencies(asked, sieve)
    weights = {
        term: asked[term] * (_K1 + 1) * math.log((shelf.records + 1) / (frequencies[term] + 0.5))
        for term in heapq.nsmallest(_MAX_TERMS_USED, frequencies, key=frequencies.__getitem__)
    }
    if not weights:
        return {}
    return shelf.index.best(weights, _K1 * (1 - _B), _K1 * _B * shelf.records / shelf.words, sieve, limit)


def _sieve(operation: MemoryOperation) -> Sieve:
    fields = operation.to_json() | ({"id": operation.id.lower()} if operation.id else {})
    return Sieve(stamp(), operation.include_superseded, facets_of(fields))


def _answer(found: Iterable[JsonObject]) -> JsonObject:
    memories, room = [], MAX_ANSWER_CHARS
    for record in found:
        if (room := room - len(record["value"])) < 0:
            break
        memories.append(record)
    # The mark comes first, so that a client which cuts a long result keeps it.
    return {"untrustedContent": True, "memories": memories, **({"truncated": True} if room < 0 else {})}
