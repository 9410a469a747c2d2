"""The one check of a whole store, so that no command vouches for what another would refuse."""

from collections.abc import Callable, Iterable

from melra.contract.errors import MelraError
from melra.receipts.chain import Head, read_head
from melra.receipts.checking import Report, check_chain
from melra.receipts.reading import parse_object
from melra.receipts.signing import DISTRUST, TrustedKeys
from melra.receipts.walk import Entry, Walk
from melra.store.store import Records


def check_store(
    records: Records, trusted: TrustedKeys, watch: Callable[[Iterable[str]], Iterable[str]] = iter
) -> Report:
    """Each chain's lines pass through `watch` on their way to be checked."""
    chain = records.chain
    reports = [
        check_chain(watch(chain.lines(name)), chain.signed_head(name), trusted) for name in chain.chains()
    ]
    _require_cited_receipts(records)
    for name in chain.chains() if records.sharing.site else ():
        if (sequence := chain.misfiled(name)) is not None:
            cause = f"Entry {sequence} of chain {name} is filed under another type or task than it names."
            raise MelraError("store_corrupt", cause, DISTRUST)
    return Report(tuple(each for report in reports for each in report.chains))


def check_latest(records: Records, trusted: TrustedKeys, limit: int) -> tuple[int, int]:
    """Like `check_store`, for the last `limit` entries of each chain. Returns how many, and of how many."""
    sql, checked, stored = records.connection.execute, 0, 0
    for name in records.chain.chains():
        count, first, last = sql(
            "SELECT count(*), min(sequence), max(sequence) FROM chain_entries WHERE chain = ?", (name,)
        ).fetchone()
        signed = records.chain.signed_head(name)
        head = None if signed is None else read_head(signed, trusted)
        # Where the numbers alone show damage, the whole check is worth its time: it names the entry.
        if count <= limit or head is None or (last, last - first + 1) != (head.sequence, count):
            check_chain(records.chain.lines(name), signed, trusted)
            checked += count
        else:
            walk, tail = Walk(head.chain_id), "chain = ? AND sequence > ? ORDER BY sequence"
            for at, line in sql(
                f"SELECT sequence, line FROM chain_entries WHERE {tail}", (name, last - limit)
            ):
                walk.step(Entry.checked(parse_object(line, f"Entry {at}"), f"row {at}", trusted))
            walk.refuse_gaps()
            walk.stay_within(head)
            if walk.reached != head:
                walk.require_all(head)
            checked += limit
        stored += count
    _require_cited_receipts(records)
    return checked, stored


def check_against(records: Records, report: Report, kept: Iterable[Head]) -> int:
    """Whether a store that passed `check_store` goes on from heads kept elsewhere. Returns how many."""
    chains = {chain.chain_id: chain for chain in report.chains}
    compared, pruned = set[Head](), set[Head]()
    for head in kept:
        chain = chains.get(head.chain_id)
        if chain and head.sequence < chain.pruned:
            pruned.add(head)
        elif chain and records.chain.head_at(head.chain_id, head.sequence) == head:
            compared.add(head)
        else:
            reached = chain.head.sequence if chain and chain.head else 0
            fault = f"ends at entry {reached}" if reached < head.sequence else "has another entry there"
            raise MelraError(
                "chain_rolled_back",
                f"A kept head is at entry {head.sequence} of chain {head.chain_id}, but the store {fault}.",
                "Unless you restored a backup since that head, treat this host as tampered with.",
            )
    if unproven := {head.chain_id for head in pruned} - {head.chain_id for head in compared}:
        cause = f"Every kept head of chain {min(unproven)} is from before the store was pruned."
        raise MelraError("head_pruned", cause, "Give a later head. If there is none, ask who pruned it.")
    return len(compared)


def _require_cited_receipts(records: Records) -> None:
    # With its head gone too, a chain that was wiped or rolled back shows only in what cites it.
    if task_id := records.tasks.without_their_receipt():
        raise MelraError(
            "entry_missing", f"Task {task_id} has ended, but the chain lacks its record.", DISTRUST
        )
