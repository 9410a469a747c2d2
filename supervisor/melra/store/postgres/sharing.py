"""The tables' view of a transaction in a database that others can write."""

import hmac
from collections.abc import Callable
from datetime import datetime

from melra.store.database import forged
from melra.store.postgres.transaction import Transaction
from melra.store.sharing import Sharing

MAC_PURPOSE = "records in the clear"
_START, _MAC_CHARS, _END = '{"mac":"', 64, '",'


class FleetSharing(Sharing):
    def __init__(self, transaction: Transaction, site: str, host_id: str, key: bytes, era: int = 0) -> None:
        self.site, self.era = site, era
        self._transaction = transaction
        self._host_id = host_id
        self._key = key

    def now(self) -> datetime:
        return self._transaction.now()

    def demand(self, check: Callable[[], None]) -> None:
        self._transaction.demand(check)

    def announce(self) -> None:
        self._transaction.announce()

    def of_host(self, name: str) -> str:
        return f"{self._host_id}/{name}"

    def mac(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()

    def vouched(self, document: str, context: str) -> str:
        mac = self.mac(f"{context}\n{document}")
        return f"{_START}{mac}{_END}{document[1:]}"

    def authentic(self, stored: str, context: str) -> str:
        document = "{" + stored[len(_START) + _MAC_CHARS + len(_END) :]
        if not hmac.compare_digest(self.vouched(document, context).encode(), stored.encode()):
            raise forged(context)
        return document
