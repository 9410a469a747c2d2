"""The one check of a whole store, so that no command vouches for what another would refuse."""

from melra.contract.errors import MelraError
from melra.receipts.chain import read_head
from melra.receipts.checking import Report, check_chain
from melra.receipts.reading import parse_object
from melra.receipts.signing import DISTRUST, TrustedKeys
from melra.receipts.walk import Entry, Walk
from melra.store.store import Records


def check_store(records: Records, trusted: TrustedKeys) -> Report:
    chain = records.chain
    reports = [check_chain(chain.lines(name), chain.signed_head(name), trusted) for name in chain.chains()]
    _require_cited_receipts(records)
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


def _require_cited_receipts(records: Records) -> None:
    # With its head gone too, a chain that was wiped or rolled back shows only in what cites it.
    if task_id := records.tasks.without_their_receipt():
        raise MelraError(
            "entry_missing", f"Task {task_id} has ended, but the chain lacks its record.", DISTRUST
        )
