"""Turns a store's lines into checked entries: steps 1 to 3 of checking.py, at the pace of a long chain."""

from collections.abc import Iterable, Iterator

from melra.contract.errors import MelraError
from melra.receipts.reading import parse_stored
from melra.receipts.signing import TrustedKeys
from melra.receipts.walk import Entry

_BATCH_BYTES = 1 << 16

_Batch = list[tuple[int, str | bytes]]


def checked_entries(lines: Iterable[str | bytes], trusted: TrustedKeys) -> Iterator[Entry]:
    for batch in _batches(lines):
        entries: Iterable[Entry]
        try:
            entries = _checked(batch, trusted)
        except MelraError:
            # One by one, so that the caller can first find fault with those before the bad one.
            entries = (entry for line in batch for entry in _checked([line], trusted))
        yield from entries


def _checked(batch: _Batch, trusted: TrustedKeys) -> list[Entry]:
    # A step at a time for all, since that is measurably quicker than all the steps for each in turn.
    parsed = [(number, *parse_stored(line, f"Entry {number} (line {number})")) for number, line in batch]
    return [Entry.checked(document, f"line {number}", trusted, line) for number, document, line in parsed]


def _batches(lines: Iterable[str | bytes]) -> Iterator[_Batch]:
    batch: _Batch = []
    size = 0
    for number, line in enumerate(lines, start=1):
        batch.append((number, line))
        if (size := size + len(line) + 1) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
