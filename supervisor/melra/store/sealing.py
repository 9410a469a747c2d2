"""Seal a payload for one place in the store, and open it again."""

import hmac
import os
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from melra.contract.errors import MelraError

PAYLOAD_KEY_VARIABLE: Final = "MELRA_PAYLOAD_KEY"

_SEALED_FORMAT: Final = b"\x01"
_KEY_ID_BYTES: Final = 8
_NONCE_BYTES: Final = 12
_TAG_BYTES: Final = 16


class Sealer:
    """AES-256-GCM. A sealed payload is: format (1 byte), key id (8), nonce (12), ciphertext, tag (16)."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(key)
        self._header = _SEALED_FORMAT + hmac.digest(key, b"melra payload key id", "sha256")[:_KEY_ID_BYTES]

    def derive(self, purpose: str) -> bytes:
        """A key for one purpose, which says nothing of this one."""
        return hmac.digest(self._key, f"melra key for {purpose}".encode(), "sha256")

    def seal(self, plain: bytes, context: str) -> bytes:
        """`context` names the record, so that a payload copied into another does not open there."""
        nonce = os.urandom(_NONCE_BYTES)
        return self._header + nonce + self._cipher.encrypt(nonce, plain, context.encode())

    def unseal(self, sealed: object, context: str) -> bytes:
        # A damaged row can hold a value of any type.
        if not isinstance(sealed, bytes):
            raise _corrupt(context)
        header, rest = sealed[: len(self._header)], sealed[len(self._header) :]
        if header[:1] != _SEALED_FORMAT or len(rest) < _NONCE_BYTES + _TAG_BYTES:
            raise _corrupt(context)
        try:
            plain = self._cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], context.encode())
        except InvalidTag:
            if header == self._header:
                raise _corrupt(context) from None
            raise MelraError(
                "payload_key_mismatch",
                f"The payload of {context} was sealed with another key.",
                f"Set {PAYLOAD_KEY_VARIABLE} to the key this store was made with, or restore payload.key.",
            ) from None
        if header != self._header:
            raise _corrupt(context)  # The key is right, so it is the key id that was damaged.
        return plain


class PayloadCorrupt(MelraError):
    """No key will ever open it."""


def _corrupt(context: str) -> PayloadCorrupt:
    cause = f"The sealed payload of {context} is damaged, or belongs to another record."
    return PayloadCorrupt(
        "payload_corrupt", cause, "Restore the database from a backup, or plan the task again."
    )
