"""A home with a long history: real tasks, copied with all their records, each receipt signed and chained."""

import base64
import hashlib
import json
import os
import re
import shutil
import sqlite3
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.support.failure import BenchmarkError
from benchmarks.support.machine import SCRATCH_ROOT
from benchmarks.support.mcp_servers import melra_server
from melra.contract.canonical import canonical
from melra.contract.times import stamp
from melra.receipts.chain import Head, read_head, sign_head
from melra.store.journal import chunk_context, manifest_context
from melra.store.keys import Keys, open_keys
from melra.store.tasks import plan_context

# Well within the journal's 14 days, so that a kept home still has every change set.
_KEPT_SECONDS = 7 * 24 * 3600
_BYTES_A_TASK = 12_000
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z")
# What each copy has of its own.
_TASK, _RECEIPT, _CERTIFICATE, _AT, _DIGEST, _SIGNATURE = (f"<{name}>" for name in "TRCADS")
_LINK = {"sequence": "<N>", "previous": "<P>"}


async def home_with(receipts: int) -> Path:
    """A folder for `melra_server`, with at least that many. It is made once, and kept for later runs."""
    folder = SCRATCH_ROOT / f"melra-bench-{receipts}-receipts"
    done = folder / "done"
    is_ours = done.exists() and folder.lstat().st_uid == os.getuid()
    if is_ours and time.time() - done.stat().st_mtime < _KEPT_SECONDS:
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    if shutil.disk_usage(folder).free < receipts * _BYTES_A_TASK:
        raise BenchmarkError(f"{folder} needs {receipts * _BYTES_A_TASK / 1e9:.0f} GB. Set TMPDIR elsewhere.")
    print(f"Making {receipts:,} receipts in {folder}, which is kept for later runs.", file=sys.stderr)
    async with melra_server(folder, "coding") as melra:
        (await melra.call("write_file", path="a", content="a\n" * 100)).with_status("verified_success")
        (await melra.call("read_file", path="a")).with_status("verified_success")
        (await melra.call("run_command", command="cat", args=["a"])).with_status("verified_success")
    _fill(folder / "melra-home", receipts)
    os.sync()
    done.touch()
    return folder


def _fill(home: Path, total: int) -> None:
    keys = open_keys(home, {}, create=False)
    with closing(sqlite3.connect(home / "melra.sqlite")) as database:
        database.row_factory = sqlite3.Row
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000"
        )
        real = [_Original(database, keys, task) for task in database.execute("SELECT * FROM tasks")]
        head = read_head(database.execute("SELECT signed_head FROM chain_heads").fetchone()[0], keys.trusted)
        for number in range(len(real), total):
            head = real[number % len(real)].copy(head)
        database.execute("UPDATE chain_heads SET signed_head = ?", (sign_head(head, keys.signer),))
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")


class _Original:
    """A real task's records as text with blanks, since filling those is far quicker than encoding anew."""

    def __init__(self, database: sqlite3.Connection, keys: Keys, task: sqlite3.Row) -> None:
        self._database, self._keys, task_id = database, keys, task["id"]

        def row_in(table: str) -> dict[str, Any]:
            sql = f"SELECT * FROM {table} WHERE task_id = ?"
            return dict(database.execute(sql, (task_id,)).fetchone() or {})

        self._task, self._entry, self._set = dict(task), row_in("chain_entries"), row_in("change_sets")
        certificate, receipt = json.loads(task["certificate"]), json.loads(self._entry["line"])
        ids = {task_id: _TASK, receipt["receiptId"]: _RECEIPT, certificate["certificateId"]: _CERTIFICATE}

        def blanked(text: str) -> str:
            return re.sub("|".join(ids), lambda found: ids[found[0]], _TIME.sub(_AT, text))

        def forms(document: dict[str, Any], name: str, blank: object) -> tuple[str, str]:
            """Without the member that vouches for the rest, and with it."""
            rest = {key: value for key, value in document.items() if key != name}
            return blanked(canonical(rest).decode()), blanked(canonical(rest | {name: blank}).decode())

        receipt["chain"] |= _LINK
        self._receipt = forms(receipt, "signature", receipt["signature"] | {"value": _SIGNATURE})
        self._certificate = forms(certificate, "digest", _DIGEST)
        self._document = blanked(task["document"])
        unseal = keys.sealer.unseal
        self._plan = unseal(row_in("plans")["sealed_plan"], self._plan_context(task_id))
        if self._set:
            self._manifest = unseal(self._set["sealed_manifest"], manifest_context(task_id))
            self._chunk = unseal(row_in("change_chunks")["sealed_chunk"], chunk_context(task_id, 0))

    def copy(self, head: Head) -> Head:
        """Stores one more, with its receipt after `head`."""
        task_id, receipt_id, certificate_id = (str(uuid.uuid4()) for _ in range(3))
        at, seal, sequence = stamp(), self._keys.sealer.seal, head.sequence + 1

        def filled(text: str) -> str:
            text = text.replace(_TASK, task_id).replace(_RECEIPT, receipt_id).replace(_AT, at)
            return text.replace(_CERTIFICATE, certificate_id)

        unsigned, signed = (
            filled(text).replace('"<N>"', str(sequence)).replace("<P>", head.digest) for text in self._receipt
        )
        signature = base64.b64encode(self._keys.signer.sign_bytes(unsigned.encode())).decode()
        line = signed.replace(_SIGNATURE, signature)
        body, certificate = map(filled, self._certificate)
        certificate = certificate.replace(_DIGEST, hashlib.sha256(body.encode()).hexdigest())

        texts = {"document": filled(self._document), "certificate": certificate}
        self._insert("tasks", self._task | texts, id=task_id, created_at=at, updated_at=at)
        self._insert("plans", {}, task_id=task_id, sealed_plan=seal(self._plan, self._plan_context(task_id)))
        self._insert("task_numbers", {}, task_id=task_id)
        self._insert(
            "chain_entries", self._entry, sequence=sequence, task_id=task_id, receipt_id=receipt_id, line=line
        )
        if self._set:
            manifest = seal(self._manifest, manifest_context(task_id))
            self._insert("change_sets", self._set, task_id=task_id, since=at, sealed_manifest=manifest)
            chunk = seal(self._chunk, chunk_context(task_id, 0))
            self._insert("change_chunks", {}, task_id=task_id, number=0, sealed_chunk=chunk)
        return head.advance(line.encode())

    def _insert(self, table: str, like: dict[str, Any], **own: object) -> None:
        row = like | own
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        self._database.execute(sql, tuple(row.values()))

    def _plan_context(self, task_id: str) -> str:
        return plan_context(task_id, self._task["owner"], self._task["workspace"])
