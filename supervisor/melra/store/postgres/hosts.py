"""The fleet's hosts and their public keys. Only a holder of the payload key can add to the list."""

import json
import uuid
from contextlib import suppress
from pathlib import Path

from melra.contract.errors import MelraError
from melra.store.database import Connection
from melra.store.home import home_unwritable
from melra.store.membership import Membership, membership_path, read_membership
from melra.store.saving import save_whole, sync_folder
from melra.store.sealing import PAYLOAD_KEY_VARIABLE, Sealer


class Hosts:
    def __init__(self, connection: Connection, sealer: Sealer, fleet: str) -> None:
        self._sql = connection.execute
        self._sealer = sealer
        self._fleet = fleet

    def public_keys(self) -> dict[str, str]:
        """In PEM, by host. A row that does not open is nobody's."""
        rows, found = list(self._sql("SELECT id, sealed_keys FROM hosts")), {}
        for host_id, sealed in rows:
            with suppress(MelraError):
                found[host_id] = self._sealer.unseal(sealed, self._context(host_id)).decode()
        if rows and not found:
            raise MelraError(
                "payload_key_mismatch",
                "The fleet's records are sealed with another payload key than this host has.",
                f"Copy payload.key from the home of one of its hosts, or set {PAYLOAD_KEY_VARIABLE} to it.",
            )
        return found

    def enrol(self, host_id: str, pem: str) -> None:
        self._sql(
            "INSERT INTO hosts (id, sealed_keys) VALUES (?, ?)"
            " ON CONFLICT (id) DO UPDATE SET sealed_keys = excluded.sealed_keys",
            (host_id, self._sealer.seal(pem.encode(), self._context(host_id))),
        )
        self._sql("UPDATE fleet SET roster = ?", (str(uuid.uuid4()),))

    def _context(self, host_id: str) -> str:
        return f"keys of host {host_id} in fleet {self._fleet}"


def remember_membership(home: Path, membership: Membership) -> None:
    if read_membership(home) != membership:
        path = membership_path(home)
        try:
            save_whole(path, json.dumps(membership._asdict(), indent=2).encode() + b"\n")
            sync_folder(home)
        except OSError as error:
            raise home_unwritable(f"{path} could not be written ({error.strerror}).") from None
