"""Replace the signing key, and follow a replacement that another process made.

1. The next key is written beside the present one.
2. One transaction appends a `rotation` entry under a head that the next key signs. This decides it.
3. Whoever first sees that head marks the old public key as retired, and renames the next key over the old.

So a crash leaves an unused draft, or a step that the next process takes.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from melra.contract.errors import MelraError
from melra.receipts.chain import ROTATION_TYPE, read_head
from melra.receipts.reading import parse_object
from melra.receipts.signing import Retirement, TrustedKeys
from melra.store.chain import ChainEntries, KnownHead
from melra.store.database import Connection
from melra.store.keys import Keys, install_signing_key, is_drafted, reread_signing_keys
from melra.store.sharing import Sharing


def follow_rotation(home: Path, keys: Keys, connection: Connection) -> Keys:
    """The keys for this transaction. Unless they have changed, it reads one row and no file."""
    chain = ChainEntries(connection, keys, KnownHead(), Sharing())
    signed = chain.signed_head(keys.host_id)
    if signed is None or f'"keyId":"{keys.signer.key_id}"' in signed:
        return keys
    keys = reread_signing_keys(home, keys)
    if (found := _last_rotation(chain, signed, keys.trusted)) and is_drafted(home, found[0]):
        install_signing_key(home, *found)
    # Also if it was no longer a draft: another process may have installed it since the keys were read.
    return reread_signing_keys(home, keys)


def _last_rotation(chain: ChainEntries, signed: str, trusted: TrustedKeys) -> tuple[str, Retirement] | None:
    """The successor's id and the retirement, if the chain ends in a rotation that both keys signed."""
    try:
        head = read_head(signed, trusted)
        entry = chain.at(head.chain_id, head.sequence) or {}
        trusted.check(entry)
    except MelraError:
        return None  # Damage is reported by whatever relies on the head.
    if entry.get("type") != ROTATION_TYPE:
        return None
    retirement = Retirement(entry["signature"]["keyId"], head.sequence, head.chain_id)
    return parse_object(signed)["signature"]["keyId"], retirement


@contextmanager
def keys_held(home: Path, *, to_change: bool) -> Iterator[None]:
    """Keeps a rotation apart from a backup, whose database and keys must belong together."""
    descriptor = os.open(home / "keys", os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if to_change else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = "A backup or a key rotation is under way. Nothing was changed."
            raise MelraError("keys_busy", cause, "Run the command again when it has ended.") from None
        yield
    finally:
        os.close(descriptor)
