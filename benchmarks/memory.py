"""How well and how fast memory searches, on the LoCoMo file that MELRA_LOCOMO names.

LoCoMo is by Maharana et al. (2024), github.com/snap-research/locomo. Its licence is CC BY-NC 4.0.
"""

import itertools
import json
import os
import random
import re
import sqlite3
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.support import machine
from benchmarks.support.failure import expect, run_benchmark
from benchmarks.support.mcp_servers import Server, melra_server
from benchmarks.support.report import Comparison, markdown
from benchmarks.support.timing import Timings
from melra.contract.operations import MemoryOperation
from melra.contract.request import LOCAL_AGENT
from melra.kernel.caller import Caller
from melra.memory import changing, searching, terms
from melra.memory.scopes import Standpoint
from melra.policy.model import MemoryRetention
from melra.store.store import Records, open_store

LIMIT = 20
# The ranking's constants were chosen on these.
TUNED_ON = 2
MANY_RECORDS = 100_000
QUESTIONS_AMONG_MANY = 200
PLAIN_QUERY = f"SELECT rowid, key, value FROM plain WHERE plain MATCH ? ORDER BY rank LIMIT {LIMIT}"

Fields = dict[str, Any]


class Measured(NamedTuple):
    coverage: list[float]
    plain_coverage: list[float]
    search_ms: list[float]
    plain_ms: list[float]
    # The same, without the words that MELRA leaves out of a query.
    trimmed_ms: list[float]
    recall_ms: list[float]


def turns_of(conversation: Fields) -> Iterator[Fields]:
    for episode, turns in conversation.items():
        for sequence, turn in enumerate(turns if isinstance(turns, list) else ()):
            yield {
                "key": f"{turn['dia_id']} {turn['speaker']}",
                "value": f"{conversation[f'{episode}_date_time']} {turn['text']}",
                "speaker": turn["speaker"],
                "episodeId": episode,
                "sequence": sequence,
            }


def many_turns(samples: list[Fields]) -> Iterator[Fields]:
    """Copies of every conversation, so that words are as unevenly common as they are in speech."""
    for copy in itertools.count():
        for sample in samples:
            for turn in turns_of(sample["conversation"]):
                yield turn | {"episodeId": f"{copy} {sample['sample_id']} {turn['episodeId']}"}


def operation(action: str, **fields: Any) -> MemoryOperation:
    return MemoryOperation.model_validate({"kind": "memory", "action": action, **fields})


def coverage(question: Fields, keys: Iterable[str]) -> float:
    found = {key.split()[0] for key in keys}
    return statistics.fmean(each in found for each in question["evidence"])


def plain_search(plain: sqlite3.Connection, query: str, *, trimmed: bool) -> tuple[float, list[Any]]:
    words = dict.fromkeys(re.findall(r"\w+", query.lower()))
    kept = [word for word in words if not trimmed or terms.weighed_terms(word, common=False)]
    match = " OR ".join(f'"{word}"' for word in kept or words)
    started = time.thread_time()
    rows = plain.execute(PLAIN_QUERY, (match,)).fetchall()
    return (time.thread_time() - started) * 1000, rows


async def fill(home: Path, standpoint: Standpoint, turns: list[Fields]) -> None:
    """By the code that a `put` runs, but many to a transaction, and on a connection that is not timed."""

    def put(records: Records) -> None:
        records.connection.execute("PRAGMA cache_size = -500000")
        for turn in turns:
            changing.put(records, standpoint, operation("put", **turn), "benchmark", MemoryRetention())

    async with open_store(home, {}, create=True) as store:
        await store.write(put)


async def measure(scratch: Path, turns: list[Fields], questions: list[Fields]) -> Measured:
    found, home = Measured([], [], [], [], [], []), scratch / "melra-home"
    standpoint = Standpoint(Caller.local().owner, str(scratch / "melra-workspace"), "", LOCAL_AGENT)

    def search(asked: MemoryOperation, records: Records) -> Fields:
        return searching.search_memories(records, standpoint.address("workspace"), asked)

    await fill(home, standpoint, turns)
    async with melra_server(scratch, "coding") as server, open_store(home, {}, create=False) as store:
        with closing(plain_index(scratch / "plain.sqlite", turns)) as plain:
            keys = []
            # The sides take turns at each question.
            for question in questions:
                asked = operation("search", query=question["question"], limit=LIMIT)
                started = time.thread_time()
                answer = await store.read(partial(search, asked))
                found.search_ms.append((time.thread_time() - started) * 1000)
                elapsed_ms, rows = plain_search(plain, question["question"], trimmed=False)
                found.plain_ms.append(elapsed_ms)
                found.trimmed_ms.append(plain_search(plain, question["question"], trimmed=True)[0])
                keys.append([each["key"] for each in answer["memories"]])
                found.coverage.append(coverage(question, keys[-1]))
                found.plain_coverage.append(coverage(question, (row[1] for row in rows)))
        for question, expected in zip(questions, keys, strict=True):
            found.recall_ms.append(await recall(server, question["question"], expected))
    return found


def plain_index(path: Path, turns: list[Fields]) -> sqlite3.Connection:
    plain = sqlite3.connect(path)
    plain.execute("PRAGMA journal_mode = WAL")
    plain.execute("CREATE VIRTUAL TABLE plain USING fts5 (key, value, tokenize = 'porter unicode61')")
    with plain:
        plain.executemany("INSERT INTO plain VALUES (:key, :value)", turns)
        plain.execute("INSERT INTO plain (plain) VALUES ('optimize')")
    plain.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return plain


async def recall(server: Server, query: str, expected: list[str]) -> float:
    reply = await server.call("recall", query=query, limit=LIMIT)
    memories = reply.with_status("verified_success")["result"]["memories"]
    expect(f"the keys recalled for {query!r}", [each["key"] for each in memories], expected)
    return reply.elapsed_ms


def joined(parts: list[Measured]) -> Measured:
    return Measured(*(list(itertools.chain(*lists)) for lists in zip(*parts, strict=True)))


def comparisons(case: str, found: Measured) -> Iterator[Comparison]:
    for peer, samples_ms in (("FTS5", found.plain_ms), ("FTS5, trimmed", found.trimmed_ms)):
        yield Comparison(case, peer, Timings(found.search_ms), Timings(samples_ms), target_ratio=3)


async def main() -> None:
    if not (path := os.environ.get("MELRA_LOCOMO")):
        print("Memory was not measured: set MELRA_LOCOMO to the path of LoCoMo's JSON file.", file=sys.stderr)
        return
    samples = json.loads(Path(path).read_text())
    questions = [[each for each in sample["qa"] if each.get("evidence")] for sample in samples]
    with machine.scratch_folder() as scratch:
        conditions = machine.describe(scratch) | {"SQLite": sqlite3.sqlite_version}
        each = [
            await measure(scratch / str(number), list(turns_of(sample["conversation"])), questions[number])
            for number, sample in enumerate(samples)
        ]
        some = random.Random(0).sample(list(itertools.chain(*questions)), QUESTIONS_AMONG_MANY)
        many = await measure(
            scratch / "many", list(itertools.islice(many_turns(samples), MANY_RECORDS)), some
        )
        stored_bytes = (scratch / "many" / "melra-home" / "melra.sqlite").stat().st_size

    print("| Conversations | Questions | MELRA's coverage@20 | FTS5's |\n|-|-|-|-|")
    for name, part in (("tuned on", each[:TUNED_ON]), ("held out", each[TUNED_ON:]), ("all", each)):
        found = joined(part)
        means = (f"{statistics.fmean(side):.3f}" for side in (found.coverage, found.plain_coverage))
        print(f"| {name}: {len(part)} | {len(found.coverage)} | {' | '.join(means)} |")
    cases = {"One conversation": joined(each), f"{MANY_RECORDS:,} records": many}
    for case, found in cases.items():
        whole = Timings(found.recall_ms)
        conditions[f"A whole `recall`, {case.lower()}"] = f"{whole.median_ms:.1f} / {whole.p90_ms:.1f}"
    conditions[f"The store, with {MANY_RECORDS:,} records"] = f"{stored_bytes / 1e6:.0f} MB"
    print()
    print(markdown([row for case, found in cases.items() for row in comparisons(case, found)], conditions))


if __name__ == "__main__":
    run_benchmark(main)
