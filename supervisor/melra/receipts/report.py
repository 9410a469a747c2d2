"""What a check that passed has shown. A check that fails raises instead."""

from collections import Counter
from dataclasses import dataclass

from melra.contract.canonical import JsonObject
from melra.receipts.chain import Head


@dataclass(frozen=True, slots=True)
class ChainReport:
    chain_id: str
    counts: Counter[str]
    key_ids: frozenset[str]
    # Both are None for entries that came without a head.
    head: Head | None
    selection: JsonObject | None
    exported_at: str | None = None
    # How many entries at the start a checkpoint stands for.
    pruned: int = 0

    @property
    def complete(self) -> bool:
        """Whether every entry up to a signed head was there, or had been pruned."""
        return self.head is not None and self.counts.total() + self.pruned == self.head.sequence

    def to_json(self) -> JsonObject:
        return {
            "id": self.chain_id,
            "entries": self.counts.total(),
            "head": self.head and {"sequence": self.head.sequence, "digest": self.head.digest},
            "selection": self.selection,
            "exportedAt": self.exported_at,
            "complete": self.complete,
            **({"pruned": self.pruned} if self.pruned else {}),
        }


@dataclass(frozen=True, slots=True)
class Report:
    chains: tuple[ChainReport, ...]

    @property
    def counts(self) -> Counter[str]:
        """Entries by type."""
        return sum((chain.counts for chain in self.chains), Counter())

    @property
    def entries(self) -> int:
        return self.counts.total()

    @property
    def key_ids(self) -> list[str]:
        return sorted({key_id for chain in self.chains for key_id in chain.key_ids})

    @property
    def selection(self) -> JsonObject | None:
        """The filters that all the chains share; None if they differ, or a head is lacking."""
        first, *others = [chain.selection for chain in self.chains] or [{}]
        return first if all(other == first for other in others) else None

    @property
    def complete(self) -> bool:
        return all(chain.complete for chain in self.chains)

    @property
    def partial(self) -> bool:
        """Whether some entries came without a head, so that a removal would not have shown."""
        return any(chain.head is None for chain in self.chains)

    def to_json(self) -> JsonObject:
        return {
            "entries": self.entries,
            "counts": dict(sorted(self.counts.items())),
            "chains": [chain.to_json() for chain in self.chains],
            "keyIds": self.key_ids,
            "selection": self.selection,
            "complete": self.complete,
            "partial": self.partial,
        }
