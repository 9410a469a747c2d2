"""Undo a body's Content-Encoding, a bounded piece at a time."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator

from melra_executors.failure import Failure

_PIECE_BYTES = 1 << 16
_GZIP_OR_ZLIB, _RAW = 32 + zlib.MAX_WBITS, -zlib.MAX_WBITS


def is_packed(encoding: str) -> bool:
    name = encoding.strip().lower()
    if name not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise _undecodable("an encoding that was not asked for")
    return name not in ("", "identity")


def inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater, data = None, b""
    for chunk in chunks:
        data += chunk
        while len(data) >= (2 if inflater is None or inflater.eof else 1):
            if inflater is None or inflater.eof:
                # Some servers say deflate and leave out zlib's header.
                has_header = data[:2] == b"\x1f\x8b" or (
                    data[0] & 15 == 8 and (data[0] * 256 + data[1]) % 31 == 0
                )
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB if has_header else _RAW)
            try:
                yield inflater.decompress(data, _PIECE_BYTES)
            except zlib.error:
                raise _undecodable("damaged compression") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        yield inflater.flush()
        if not inflater.eof:
            raise _undecodable("compression that is cut off")


def _undecodable(what: str) -> Failure:
    return Failure("http_body_undecodable", f"The server's reply has {what}.", "Ask its operator.")
