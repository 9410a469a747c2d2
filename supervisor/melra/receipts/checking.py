"""Checks a store's chain or an export, and makes exports. It needs public keys and nothing else to check.

For each entry:

1. It is one bounded JSON object with no repeated key.
2. A trusted key signed it, and had not been retired.
3. It has the fields of an entry.
4. It belongs to this chain, and comes later than the entry before it.
5. If it directly follows that entry, it holds that entry's digest.

For each chain:

6. It has a head, which a trusted key signed.
7. No entry lies beyond the head, and the entry at the head's sequence has its digest.
8. Unless a selection was made, every entry from 1, or from where a checkpoint says, to the head is there.
9. An export's entries have the count and running digest that its head binds.

For a task's document:

10. Its unsigned parts agree with the signed ones.

The first failure raises. Step 1 is in reading.py; steps 2 to 5, 7 and 8 are in walk.py.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, Final

from melra.contract.canonical import JsonObject, canonical, digest
from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.receipts.chain import HEAD_TYPE, Head, check_head, read_head
from melra.receipts.reading import parse_object, read_objects
from melra.receipts.report import ChainReport, Report
from melra.receipts.signing import DISTRUST, Signer, TrustedKeys
from melra.receipts.stored import checked_entries
from melra.receipts.walk import Entry, Tally, Walk

__all__ = ["Report", "check_chain", "check_export", "export", "export_head", "read_heads"]

_Note = Callable[[JsonObject], None]
_EXPORT_FIELDS: Final = {"selection": dict, "count": int, "digest": str, "createdAt": str}
_USE_AN_EXPORT: Final = "Give the whole output of `melra export TASK` or `melra export --all`."


def check_chain(lines: Iterable[str | bytes], signed_head: str | None, trusted: TrustedKeys) -> Report:
    """Checks a store's chain. Read the lines and the head from one snapshot."""
    head = _stored_head(lines, signed_head, trusted)
    if head is None or signed_head is None:
        return Report(())
    walk = Walk(head.chain_id)
    for _ in _stored_entries(lines, head, trusted, walk):
        pass
    walk.refuse_retired(parse_object(signed_head), "The chain's head")
    key_ids = frozenset({*walk.key_ids, parse_object(signed_head)["signature"]["keyId"]})
    return Report((ChainReport(head.chain_id, walk.counts, key_ids, head, {}, pruned=walk.pruned),))


def export(
    lines: Iterable[str | bytes],
    signed_head: str | None,
    trusted: TrustedKeys,
    signer: Signer,
    selection: JsonObject,
    keep: Callable[[JsonObject], bool],
) -> Iterator[str]:
    """Yields the kept entries and then a head, without newlines. A damaged chain raises before the head."""
    head = _stored_head(lines, signed_head, trusted)
    if head is None:
        raise MelraError("chain_empty", "Nothing has been recorded yet.", "Export after a task has run.")
    kept, walk = Tally(), Walk(head.chain_id)
    for entry in _stored_entries(lines, head, trusted, walk):
        if keep(entry.document):
            kept.add(entry)
            yield entry.line.decode()
    yield canonical(_closing_head(head, kept, selection, signer, walk.pruned)).decode()


def export_head(head: Head, entries: list[JsonObject], selection: JsonObject, signer: Signer) -> JsonObject:
    """The head for a few entries of one chain, in chain order. The rest of the chain is not looked at."""
    walk = Walk(head.chain_id)
    for index, document in enumerate(entries):
        walk.step(Entry.unchecked(document, f"receipts[{index}]"))
    walk.stay_within(head)
    return _closing_head(head, walk.tally, selection, signer)


def check_export(
    stream: BinaryIO, trusted: TrustedKeys, *, partial: bool = False, note: _Note | None = None
) -> Report:
    """Checks JSON lines or a task's document. `partial` admits entries that come without a head.

    `note` is given each entry once that is checked. What it gathers counts only if this returns.
    """
    check = _ExportCheck(trusted, note, partial=partial)
    objects = read_objects(stream)
    for index, (number, document) in enumerate(objects):
        if index == 0 and "signature" not in document and document.keys() & {"receipt", "receipts"}:
            report = _check_task_document(document, trusted, note, partial=partial)
            if extra := next(objects, None):
                cause = f"Line {extra[0]} follows the end of the document."
                raise MelraError("entry_after_head", cause, "Check one task's document at a time.")
            return report
        if document.get("type") == HEAD_TYPE:
            check.add_head(document, f"The head (line {number})")
        else:
            check.add_entry(document, f"line {number}")
    return check.finish()


def read_heads(stream: BinaryIO, trusted: TrustedKeys) -> list[Head]:
    """The heads among JSON lines, such as exports one after another."""
    heads = [
        check_head(document, trusted, f"The kept head (line {number})")
        for number, document in read_objects(stream)
        if document.get("type") == HEAD_TYPE
    ]
    if not heads:
        raise MelraError(
            "head_missing", "The file holds no head.", "Give what `melra export --head` printed."
        )
    return heads


def _stored_head(lines: Iterable[str | bytes], signed_head: str | None, trusted: TrustedKeys) -> Head | None:
    # 6. It has a head, which a trusted key signed. Only a store with no entries has none.
    if signed_head is not None:
        return read_head(signed_head, trusted)
    if next(iter(lines), None) is not None:
        cause = "The store has entries but no signed head, so its tail may have been cut off."
        raise MelraError("head_missing", cause, DISTRUST)
    return None


def _stored_entries(
    lines: Iterable[str | bytes], head: Head, trusted: TrustedKeys, walk: Walk
) -> Iterator[Entry]:
    for entry in checked_entries(lines, trusted):
        walk.step(entry)
        walk.refuse_gaps()
        walk.stay_within(head)
        yield entry
    walk.require_all(head)


def _closing_head(
    head: Head, kept: Tally, selection: JsonObject, signer: Signer, pruned: int = 0
) -> JsonObject:
    filters = {name: value for name, value in selection.items() if value is not None}
    if not filters and kept.count + pruned != head.sequence:
        raise ValueError("an export that leaves entries out must name its selection")
    binding = {"selection": filters, "count": kept.count, "digest": kept.digest, "createdAt": stamp()}
    return signer.sign(head.to_document() | {"export": binding})


class _ExportCheck:
    def __init__(self, trusted: TrustedKeys, note: _Note | None, *, partial: bool) -> None:
        self._trusted = trusted
        self._note = note
        self._partial = partial
        self._open: dict[str, Walk] = {}
        self._closed: dict[str, ChainReport] = {}

    def add_entry(self, document: JsonObject, place: str) -> None:
        entry = Entry.checked(document, place, self._trusted)
        self._walk_of(entry.before.chain_id, entry.name).step(entry)
        if self._note:
            self._note(document)

    def add_head(self, document: JsonObject, name: str) -> None:
        # 6. It has a head, which a trusted key signed.
        head = check_head(document, self._trusted, name)
        binding = document.get("export")
        if not isinstance(binding, dict) or any(
            type(binding.get(field)) is not kind for field, kind in _EXPORT_FIELDS.items()
        ):
            raise MelraError("head_invalid", f"{name} is not the head of an export.", _USE_AN_EXPORT)
        walk = self._walk_of(head.chain_id, name)
        walk.refuse_retired(document, name)
        walk.stay_within(head)
        if not binding["selection"]:
            walk.require_all(head)

        # 9. An export's entries have the count and running digest that its head binds.
        if walk.tally.count != binding["count"]:
            cause = f"{name} was signed for {binding['count']} entries, but there are {walk.tally.count}."
            raise MelraError("export_mismatch", cause, DISTRUST)
        if walk.tally.digest != binding["digest"]:
            raise MelraError("export_mismatch", f"{name} was signed for other entries than these.", DISTRUST)

        key_ids = frozenset({*walk.key_ids, document["signature"]["keyId"]})
        del self._open[head.chain_id]
        self._closed[head.chain_id] = ChainReport(
            head.chain_id, walk.counts, key_ids, head, binding["selection"], binding["createdAt"], walk.pruned
        )

    def finish(self) -> Report:
        if not self._open and not self._closed:
            raise MelraError("export_empty", "There is no entry or head to check.", _USE_AN_EXPORT)
        if self._open and not self._partial:
            [walk] = self._open.values()
            raise MelraError(
                "head_missing",
                f"{walk.last_name} has no signed head after it, so entries may have been removed.",
                f"{_USE_AN_EXPORT} To check only the entries that are here, use `melra verify --partial`.",
            )
        headless = [
            ChainReport(chain_id, walk.counts, frozenset(walk.key_ids), None, None)
            for chain_id, walk in self._open.items()
        ]
        return Report((*self._closed.values(), *headless))

    def _walk_of(self, chain_id: str, name: str) -> Walk:
        if chain_id in self._closed:
            raise MelraError("entry_after_head", f"{name} follows the head that closed its chain.", DISTRUST)
        if chain_id not in self._open:
            if self._open and not self._partial:
                cause = f"{name} belongs to another chain, and the chain before it has had no head."
                raise MelraError("chain_mixed", cause, DISTRUST)
            self._open[chain_id] = Walk(chain_id)
        return self._open[chain_id]


def _check_task_document(
    document: JsonObject, trusted: TrustedKeys, note: _Note | None, *, partial: bool
) -> Report:
    head = document.get("head")
    receipts = _receipts_of(document)
    check = _ExportCheck(trusted, note, partial=partial and head is None)
    for place, receipt in receipts.items():
        check.add_entry(receipt, place)
    if head is not None:
        check.add_head(head, "The head")
    report = check.finish()

    # 10. Its unsigned parts agree with the signed ones.
    certificate = document.get("certificate")
    if certificate is not None:
        _check_certificate(certificate, receipts.values())
    if receipts:
        _check_outcome(document, max(receipts.values(), key=lambda receipt: receipt["chain"]["sequence"]))
    elif head is not None and any(str(each).lower() == "verified_success" for each in _claims(document)[:2]):
        raise MelraError("export_mismatch", "The document claims a success that no receipt shows.", DISTRUST)
    if task_id := (report.selection or {}).get("taskId"):
        for part, field in (("task", "id"), ("certificate", "taskId")):
            value = document.get(part)
            if isinstance(value, dict) and value.get(field, task_id) != task_id:
                cause = f"The document's `{part}` is for another task than its head was signed for."
                raise MelraError("export_mismatch", cause, DISTRUST)
    return report


def _claims(document: JsonObject) -> list[object]:
    """The status that the task gives, and the result and evidence that the certificate does."""
    places = (("task", "status"), ("certificate", "result"), ("certificate", "evidence"))
    return [part.get(key) if isinstance(part := document.get(name), dict) else None for name, key in places]


def _check_outcome(document: JsonObject, last: JsonObject) -> None:
    status = last.get("status")
    signed = [status, status and str(status).upper(), last.get("evidence")]
    pairs = zip(_claims(document), signed, strict=True)
    if any(claimed is not None and fact is not None and claimed != fact for claimed, fact in pairs):
        cause = f"The task or the certificate disagrees with the signed receipt, which says {status!r}."
        raise MelraError("export_mismatch", cause, DISTRUST)


def _receipts_of(document: JsonObject) -> dict[str, JsonObject]:
    """The receipts, each under its place in the document."""
    listed, single = document.get("receipts", []), document.get("receipt")
    if not isinstance(listed, list):
        raise MelraError("entry_invalid", "The document's `receipts` is not a list.", _USE_AN_EXPORT)
    receipts = {f"receipts[{index}]": receipt for index, receipt in enumerate(listed)}
    # Compared as text, since in Python True == 1.
    if single is not None and repr(single) not in map(repr, listed):
        receipts["receipt"] = single
    for place, receipt in receipts.items():
        if not isinstance(receipt, dict):
            raise MelraError("entry_invalid", f"The document's `{place}` is not an object.", _USE_AN_EXPORT)
    return receipts


def _check_certificate(certificate: Any, receipts: Iterable[JsonObject]) -> None:
    if not isinstance(certificate, dict) or not _matches_its_digest(certificate):
        raise MelraError("certificate_invalid", "The certificate does not match its digest.", DISTRUST)
    present = {receipt["receiptId"] for receipt in receipts if isinstance(receipt.get("receiptId"), str)}
    cited = certificate.get("receiptIds")
    if not isinstance(cited, list) or not all(isinstance(each, str) and each in present for each in cited):
        cause = "The certificate's `receiptIds` are not all among the document's receipts."
        raise MelraError("certificate_invalid", cause, _USE_AN_EXPORT)


def _matches_its_digest(certificate: JsonObject) -> bool:
    try:
        expected = digest({name: value for name, value in certificate.items() if name != "digest"})
    except ValueError:
        return False
    return certificate.get("digest") == expected
