"""The stored chain: its entries, and beside them its signed head."""

from collections.abc import Iterator
from dataclasses import dataclass

from melra.contract.canonical import JsonObject, canonical
from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.receipts.chain import ROTATION_TYPE, Head, append, head_before, read_head, sign_head
from melra.receipts.reading import parse_object
from melra.receipts.signing import Retirement, Signer
from melra.store.database import Connection, damaged
from melra.store.keys import Keys
from melra.store.sharing import Sharing

SCHEMA_VERSION = "1.0.0"
SIGNED_HEAD = "SELECT signed_head FROM chain_heads WHERE chain = ?"
PAST_THE_HEAD = "SELECT 1 FROM chain_entries WHERE chain = ? AND sequence > ? LIMIT 1"
_LINES_AT_ONCE = 1000


@dataclass
class KnownHead:
    """The last head that this process signed or checked, so that it need not be checked again."""

    signed: str = ""
    head: Head = Head.start("")  # noqa: RUF009  # It is frozen.


class ChainEntries:
    def __init__(self, connection: Connection, keys: Keys, known: KnownHead, sharing: Sharing) -> None:
        self._sql = connection.execute
        self._keys = keys
        self._known = known
        self._sharing = sharing
        # After `hand_over`: what other hosts must learn in the same transaction, in PEM.
        self.successor_keys = ""

    def chains(self) -> list[str]:
        sql = "SELECT chain FROM chain_heads UNION SELECT DISTINCT chain FROM chain_entries ORDER BY 1"
        return [row[0] for row in self._sql(sql)]

    def signed_head(self, chain: str) -> str | None:
        row = self._sql(SIGNED_HEAD, (chain,)).fetchone()
        return None if row is None else str(row[0])

    def signed_heads(self) -> list[str]:
        return [str(row[0]) for row in self._sql("SELECT signed_head FROM chain_heads ORDER BY chain")]

    def span(self, chain: str) -> int:
        """How many entries there are if none is missing, found without reading them."""
        ends = (f"(SELECT {end}(sequence) FROM chain_entries WHERE chain = ?)" for end in ("min", "max"))
        first, last = self._sql(f"SELECT {', '.join(ends)}", (chain, chain)).fetchone()
        return 0 if first is None else int(last - first + 1)

    def lines(self, chain: str) -> Iterator[str]:
        sql = "SELECT sequence, line FROM chain_entries WHERE chain = ? AND sequence >= ? ORDER BY sequence"
        first = -(1 << 63)
        if not self._sharing.site:
            yield from (row[1] for row in self._sql(sql, (chain, first)))
            return
        # PostgreSQL sends a whole result at once.
        while rows := list(self._sql(f"{sql} LIMIT {_LINES_AT_ONCE}", (chain, first))):
            yield from (line for _, line in rows)
            first = rows[-1][0] + 1

    def misfiled(self, chain: str) -> int | None:
        """An entry whose row says other than its signed line, so that no search for it finds it."""
        sql = "SELECT sequence, line, type, task_id, receipt_id FROM chain_entries WHERE chain = ?"
        sql += f" AND sequence >= ? ORDER BY sequence LIMIT {_LINES_AT_ONCE}"
        first = -(1 << 63)
        while rows := list(self._sql(sql, (chain, first))):
            for sequence, line, *filed in rows:
                if filed != list(map(_entry(line).get, ("type", "taskId", "receiptId"))):
                    return int(sequence)
            first = rows[-1][0] + 1
        return None

    def head(self) -> Head:
        """This host's head. Appending to one that was tampered with would make the damage look whole."""
        chain = self._keys.host_id
        signed = self.signed_head(chain)
        if signed is not None and signed != self._known.signed:
            self._known.head, self._known.signed = read_head(signed, self._keys.trusted), signed
        head = Head.start(chain) if signed is None else self._known.head
        if head.chain_id != chain or self._sql(PAST_THE_HEAD, (chain, head.sequence)).fetchone():
            raise MelraError(
                "head_invalid",
                "The chain's signed head is missing or behind its entries, so nothing can be recorded.",
                "Run `melra verify`, and restore the store from a backup.",
            )
        return head

    def head_of(self, chain: str) -> Head:
        if chain == self._keys.host_id:
            return self.head()
        if (signed := self.signed_head(chain)) is None:
            raise damaged("chain")
        return read_head(signed, self._keys.trusted)

    def add(self, kind: str, workspace: str, owner: str, fields: JsonObject) -> JsonObject:
        body = {"type": kind, "schemaVersion": SCHEMA_VERSION, "workspace": workspace, "owner": owner}
        appended = append(self.head(), body | fields | {"recordedAt": stamp()}, self._keys.signer)
        head = appended.head
        self._sql(
            "INSERT INTO chain_entries (chain, sequence, type, workspace, owner, task_id, receipt_id, line)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(head.chain_id, head.sequence, kind, workspace, owner),
                *(fields.get("taskId"), fields.get("receiptId"), appended.line),
            ),
        )
        self._put_head(head, appended.signed_head)
        if kind == "decision":
            self._sharing.announce()
        return appended.entry

    def hand_over(self, successor: Signer, owner: str) -> JsonObject:
        """The last entry that this key signs, under the first head that its successor does."""
        fields = {"successor": {"keyId": successor.key_id, "publicKey": successor.public_pem}}
        entry = self.add(ROTATION_TYPE, "", owner, fields)
        self._put_head(self._known.head, sign_head(self._known.head, successor))
        retirement = Retirement(self._keys.signer.key_id, self._known.head.sequence, self._keys.host_id)
        self.successor_keys = retirement.line + successor.public_pem
        return entry

    def _put_head(self, head: Head, signed: str) -> None:
        self._sql(
            "INSERT INTO chain_heads (chain, signed_head) VALUES (?, ?)"
            " ON CONFLICT (chain) DO UPDATE SET signed_head = excluded.signed_head",
            (head.chain_id, signed),
        )
        self._known.signed, self._known.head = signed, head

    def at(self, chain: str, sequence: int) -> JsonObject | None:
        sql = "SELECT line FROM chain_entries WHERE chain = ? AND sequence = ?"
        row = self._sql(sql, (chain, sequence)).fetchone()
        return None if row is None else _entry(row[0])

    def head_at(self, chain: str, sequence: int) -> Head | None:
        """Where the chain ended once it had that entry. Its digest is of what was signed, not of the row."""
        if entry := self.at(chain, sequence):
            return head_before(entry, "An entry").advance(canonical(entry))
        # The last entry that was pruned lives on in the link of the next.
        following = self.at(chain, sequence + 1)
        return head_before(following, "An entry") if following else None

    def of_task(self, task_id: str, kind: str) -> list[JsonObject]:
        """Oldest first. In a fleet they can be in several chains, and none is shown unchecked."""
        return self.authentic(task_id, kind) if self._sharing.site else self._stored(task_id, kind)

    def _stored(self, task_id: str, kind: str) -> list[JsonObject]:
        sql = "SELECT line FROM chain_entries WHERE task_id = ? AND type = ? ORDER BY rowid"
        return [_entry(row[0]) for row in self._sql(sql, (task_id, kind))]

    def authentic(self, task_id: str, kind: str) -> list[JsonObject]:
        """Entries to act on: writing to the database is not enough to forge one."""
        entries = self._stored(task_id, kind)
        for entry in entries:
            self._keys.trusted.check(entry, f"A {kind} on task {task_id}")
        return [entry for entry in entries if (entry["type"], entry.get("taskId")) == (kind, task_id)]

    def receipt(self, receipt_id: str) -> JsonObject | None:
        row = self._sql("SELECT line FROM chain_entries WHERE receipt_id = ?", (receipt_id,)).fetchone()
        return self._as_asked(row, {"type": "receipt", "receiptId": receipt_id})

    def last_policy(self, workspace: str) -> JsonObject | None:
        row = self._sql(
            "SELECT line FROM chain_entries WHERE chain = ? AND workspace = ? AND type = 'policy'"
            " ORDER BY sequence DESC LIMIT 1",
            (self._keys.host_id, workspace),
        ).fetchone()
        return self._as_asked(row, {"type": "policy", "workspace": workspace})

    def _as_asked(self, row: tuple[object] | None, fields: JsonObject) -> JsonObject | None:
        entry = None if row is None else _entry(row[0])
        if entry and self._sharing.site:
            self._keys.trusted.check(entry, f"A stored {fields['type']}")
            return entry if entry | fields == entry else None
        return entry


def _entry(line: object) -> JsonObject:
    if not isinstance(line, str):
        raise damaged("entry")
    return parse_object(line, "A stored entry")
