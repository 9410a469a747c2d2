"""Exports, checked offline. One that verifies holds exactly what was signed, however it was changed."""

import io
import json
from functools import cache
from typing import Any
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.target import Target, noise, refused, require
from melra.contract.canonical import canonical, digest
from melra.contract.errors import MelraError
from melra.receipts import checking
from melra.receipts.chain import Head, append
from melra.receipts.signing import Retirement, Signer, TrustedKeys

_OLD, _NEW, _STRANGER = (Signer(Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32)) for n in range(3))
_KEY_FILE = (_NEW.public_pem + Retirement(_OLD.key_id, 2, "a").line + _OLD.public_pem).encode()
_TRUSTED = TrustedKeys.from_pem(_KEY_FILE)
_ENCODINGS = ("utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-be")


@cache
def _exports() -> list[list[dict[str, Any]]]:
    """Each is entries and then a head: a whole chain with a rotation, one task's, and the chain pruned."""
    head, lines = Head.start("a"), []
    for number, kind in enumerate(("receipt", "rotation", "receipt", "checkpoint"), 1):
        body = {"type": kind, "workspace": "/w", "owner": "é😀", "receiptId": f"r{number}", "size": 1e20}
        body |= {"status": "failed", "evidence": [{"passed": False}], "taskId": f"t{number}"}
        if kind == "checkpoint":
            body["pruned"] = {"sequence": 1, "digest": json.loads(lines[1])["chain"]["previous"]}
        appended = append(head, body, _OLD if number <= 2 else _NEW)
        head = appended.head
        lines.append(appended.line)

    def exported(lines: list[str], **selection: str) -> list[dict[str, Any]]:
        def keep(entry: dict[str, Any]) -> bool:
            return selection.items() <= entry.items()

        found = checking.export(lines, appended.signed_head, _TRUSTED, _NEW, selection, keep)
        return [json.loads(line, parse_int=lambda n: float(n) if len(n) > 16 else int(n)) for line in found]

    with patch.object(checking, "stamp", lambda: "2026-01-01T00:00:00.000Z"):
        return [exported(lines), exported(lines, taskId="t3"), exported(lines[1:])]


def check(data: bytes) -> str:
    choices = Choices(data)
    documents, partial = list(choices.pick(_exports())), choices.one_in(4)
    # Only whoever holds the key gets past the signatures, to the checks behind them.
    holds_the_key = choices.one_in(4)
    for _ in range(choices.below(3)):
        _change(choices, documents, _NEW if holds_the_key else _STRANGER)
    task = _as_a_task(choices, documents) if choices.one_in(3) else None
    spread, ascii_only = choices.pick((None, 1)), choices.one_in(2)
    texts = (
        [json.dumps(task, indent=spread)]
        if task
        else [json.dumps(each, ensure_ascii=ascii_only) for each in documents]
    )
    content = choices.pick(("\n", "\r\n")).join(texts).encode(choices.pick(_ENCODINGS), "surrogatepass")
    is_damaged, noted = choices.one_in(4), []
    try:
        trusted = TrustedKeys.from_pem(choices.damaged(_KEY_FILE)) if choices.one_in(16) else _TRUSTED
        stream = io.BytesIO(choices.damaged(content) if is_damaged else content)
        report = checking.check_export(stream, trusted, partial=partial, note=noted.append)
    except MelraError as error:
        return refused(error)
    canonical(report.to_json())
    if holds_the_key:
        return "verified, as signed again"
    entries, signed = list(map(canonical, noted)), [list(map(canonical, each[:-1])) for each in _exports()]
    require(partial or not report.partial, "entries need a head")
    require(set(entries) <= set(signed[0]), "a changed entry never verifies")
    require(report.partial or entries in signed, "an export with entries removed or moved never verifies")
    if task and not is_damaged and isinstance(task.get("task"), dict):
        require(task["task"].get("status") in (None, "failed"), "a task claims only what its receipt says")
    return "verified"


def _change(choices: Choices, documents: list[dict[str, Any]], signer: Signer) -> None:
    at = choices.below(len(documents))
    match choices.below(6):
        case 0 if len(documents) > 1:
            del documents[at]
        case 1:
            documents.insert(choices.below(len(documents) + 1), choices.pick(choices.pick(_exports())))
        case 2:
            documents.insert(choices.below(len(documents)), documents.pop(at))
        case 3:
            documents[at] = choices.changed(documents[at])
        case _:
            documents[at] = choices.changed(documents[at])
            try:
                documents[at] = signer.sign(documents[at])
            except ValueError:
                return


def _as_a_task(choices: Choices, documents: list[dict[str, Any]]) -> dict[str, Any]:
    status = choices.pick(("failed", "failed", "verified_success"))
    certificate = {"taskId": "t3", "result": status.upper(), "receiptIds": ["r3"]}
    task = {
        "task": {"id": "t3", "status": status},
        "certificate": certificate | {"digest": digest(certificate)},
    }
    task |= {"receipts": documents[:-1], "receipt": documents[0], "head": documents[-1]}
    return choices.changed(task) if choices.one_in(2) else task


TARGET = Target(
    check,
    # First, each export as it is; one with no head; and a changed entry that stands alone.
    seeds=[b"", b"\1", b"\2", b"\0\0\0\1\4", b"\1\3\0\2\1\0\0\3\4", *noise(100, 48)],
    modules=[f"melra.receipts.{name}" for name in ("reading", "checking", "walk", "chain", "signing")],
    runs=40_000,
)
