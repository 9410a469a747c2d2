"""Follows one chain, entry by entry, in constant memory. The steps are those listed in checking.py."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from typing import Final, Self

from melra.contract.canonical import JsonObject, canonical
from melra.contract.errors import MelraError
from melra.receipts.chain import CHECKPOINT_TYPE, ROTATION_TYPE, Head, head_before
from melra.receipts.signing import DISTRUST, Retirement, TrustedKeys

# A forged id must not carry escape sequences to the terminal.
_PRINTABLE_ID: Final = re.compile(r"[\w.:-]{1,100}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Entry:
    document: JsonObject
    # How errors refer to it: "Entry 3 (receipt 5c1f…, line 3)".
    name: str
    line: bytes
    before: Head

    @classmethod
    def checked(
        cls, document: JsonObject, place: str, trusted: TrustedKeys, line: bytes | None = None
    ) -> Self:
        name = _name(document, place)
        # 2. A trusted key signed it.
        line = trusted.check_and_encode(document, name, line)
        # 3. It has the fields of an entry.
        return cls(document, name, line, head_before(document, name))

    @classmethod
    def unchecked(cls, document: JsonObject, place: str) -> Self:
        name = _name(document, place)
        before = head_before(document, name)
        return cls(document, name, canonical(document), before)

    @property
    def sequence(self) -> int:
        return self.before.sequence + 1


def _name(document: JsonObject, place: str) -> str:
    chain, receipt_id = document.get("chain"), document.get("receiptId")
    sequence = chain.get("sequence") if isinstance(chain, dict) else None
    if isinstance(receipt_id, str) and _PRINTABLE_ID.fullmatch(receipt_id):
        place = f"receipt {receipt_id}, {place}"
    return f"Entry {sequence} ({place})" if type(sequence) is int else f"An entry ({place})"


def _vouches_for(entry: Entry, start: Head) -> bool:
    pruned = entry.document.get("pruned")
    is_checkpoint = entry.document["type"] == CHECKPOINT_TYPE
    return (
        is_checkpoint
        and isinstance(pruned, dict)
        and (pruned.get("sequence"), pruned.get("digest")) == (start.sequence, start.digest)
    )


class Tally:
    """The count and running digest of the entries in an export."""

    def __init__(self) -> None:
        self.count = 0
        self._hash = hashlib.sha256()

    def add(self, entry: Entry) -> None:
        self.count += 1
        self._hash.update(entry.line + b"\n")

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()


class Walk:
    def __init__(self, chain_id: str) -> None:
        self.reached = Head.start(chain_id)
        self.last_name = "The start of the chain"
        self.tally = Tally()
        self.counts: Counter[str] = Counter()
        self.key_ids: set[str] = set()
        # Whether a gap is damage or a filter's work is known only from the head, which comes last.
        self._first_gap: MelraError | None = None
        # A start that is missing is no gap if a checkpoint, further on, says that it was pruned.
        self._start: tuple[Head, MelraError] | None = None
        self.pruned = 0
        self._retired: dict[str, Retirement] = {}

    def step(self, entry: Entry) -> None:
        # 4. It belongs to this chain, and comes later than the entry before it.
        if entry.before.chain_id != self.reached.chain_id:
            raise MelraError("chain_mixed", f"{entry.name} belongs to another chain.", DISTRUST)
        if entry.sequence == self.reached.sequence:
            cause = f"{entry.name} repeats the sequence of the entry before it."
            raise MelraError("entry_duplicated", cause, DISTRUST)
        if entry.sequence < self.reached.sequence:
            cause = f"{entry.name} comes after entry {self.reached.sequence}: it was moved or copied."
            raise MelraError("entry_out_of_order", cause, DISTRUST)

        # 5. If it directly follows that entry, it holds that entry's digest.
        if entry.before.sequence > self.reached.sequence:
            cause = f"{entry.name} stands where entry {self.reached.sequence + 1} should be."
            gap = MelraError("entry_missing", cause, DISTRUST)
            if self.tally.count:
                self._first_gap = self._first_gap or gap
            else:
                self._start = entry.before, gap
        elif entry.before != self.reached:
            cause = (
                f"{self.last_name} is not what the next entry was chained to, so one of the two "
                f"was replaced and signed again. {entry.name} is the next."
            )
            raise MelraError("chain_link_broken", cause, DISTRUST)

        if self._start and _vouches_for(entry, self._start[0]):
            self.pruned, self._start = self._start[0].sequence, None

        self.refuse_retired(entry.document, entry.name)
        key_id = entry.document["signature"]["keyId"]
        if entry.document["type"] == ROTATION_TYPE:
            self._retired[key_id] = Retirement(key_id, entry.sequence, entry.before.chain_id)

        self.reached = entry.before.advance(entry.line)
        self.last_name = entry.name
        self.tally.add(entry)
        self.counts[entry.document["type"]] += 1
        self.key_ids.add(key_id)

    def refuse_retired(self, document: JsonObject, name: str) -> None:
        # 2, 6. A key that has signed a rotation signs nothing more, whatever the key file says of it.
        if retirement := self._retired.get(document["signature"]["keyId"]):
            raise retirement.refusal(name)

    def refuse_gaps(self) -> None:
        if self._first_gap is not None:
            raise self._first_gap

    def stay_within(self, head: Head) -> None:
        # 7. No entry lies beyond the head, and the entry at the head's sequence has its digest.
        if self.reached.sequence > head.sequence:
            cause = f"{self.last_name} lies beyond the signed head, which ends at entry {head.sequence}."
            raise MelraError("entry_after_head", cause, DISTRUST)
        if self.reached.sequence == head.sequence and self.reached != head:
            cause = f"{self.last_name} is not the one that the head was signed for."
            raise MelraError("head_mismatch", cause, DISTRUST)

    def require_all(self, head: Head) -> None:
        # 8. Unless a selection was made, every entry from 1 to the head is there, or was pruned.
        if self._start:
            raise self._start[1]
        self.refuse_gaps()
        if self.reached.sequence < head.sequence:
            cause = (
                f"Entry {self.reached.sequence + 1} is missing: the chain was cut off there, "
                f"but its signed head is at entry {head.sequence}."
            )
            raise MelraError("chain_truncated", cause, DISTRUST)
