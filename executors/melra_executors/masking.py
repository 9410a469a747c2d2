"""Take secrets out of what a server sends back, in the spellings that an echo usually has."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

# A shorter piece of base64 would turn up by chance.
_MIN_PIECE_BYTES = 8
# All that a secret, in any spelling, is made of.
_PRINTABLE = bytes(range(0x20, 0x7F))


def spellings(secret: str) -> set[bytes]:
    raw, as_json = secret.encode(), json.dumps(secret)[1:-1]
    texts = (
        secret,
        as_json,
        as_json.replace("/", "\\/"),
        quote(secret),
        quote(secret, safe=""),
        quote_plus(secret),
    )
    found = {text.encode() for text in (*texts, raw.hex())}
    for piece in base64_pieces(secret):
        found |= {piece, piece.translate(bytes.maketrans(b"+/", b"-_"))}
    return found


def base64_pieces(secret: str) -> list[bytes]:
    """The base64 that depends on it alone, at each of the three places that it can start in a group."""
    raw = secret.encode()
    pieces = (
        base64.b64encode(bytes(shift) + raw)[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3]
        for shift in range(3)
    )
    return [piece for piece in pieces if len(piece) >= _MIN_PIECE_BYTES]


class Mask:
    """Each byte becomes a star, so that lengths stay true."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._needles = {each.lower() for secret in secrets for each in spellings(secret)}
        self._longest = max(map(len, self._needles), default=0)
        # The same bytes, as they came and as they will go. Stars would hide a secret that holds another.
        self._unmasked = self._held = b""

    def whole(self, data: bytes) -> bytes:
        return self._starred(data, data)

    def _starred(self, searched: bytes, shown: bytes) -> bytes:
        lowered, masked = searched.lower(), bytearray(shown)
        for needle in self._needles:
            at = -1
            while (at := lowered.find(needle, at + 1)) >= 0:
                masked[at : at + len(needle)] = b"*" * len(needle)
        return bytes(masked)

    def feed(self, data: bytes) -> bytes:
        """Holds back the end of an unfinished line, so that a stream of events keeps flowing.

        How much must not depend on the secret's text, or the cuts in a reply would spell it out.
        """
        unmasked = self._unmasked + data
        data = self._starred(unmasked, self._held + data)
        tail = data[max(0, len(data) - self._longest) :]
        cut = len(data) - len(tail) + len(tail.rstrip(_PRINTABLE))
        self._unmasked, self._held = unmasked[cut:], data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        return self._held
