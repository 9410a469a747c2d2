"""Read the server's name from the start of a TLS connection (RFC 8446 section 4.1.2, RFC 6066 section 3)."""

from __future__ import annotations

from collections.abc import Callable

HANDSHAKE = 0x16
_CLIENT_HELLO, _SERVER_NAME, _HOST_NAME = 1, 0, 0
_MAX_BYTES = 1 << 17


class _Fields:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, count: int) -> bytes:
        if count > len(self.rest):
            raise ValueError
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")

    def vector(self, size: int) -> bytes:
        return self.take(self.number(size))


def read_hello(read_exactly: Callable[[int], bytes]) -> tuple[bytes, list[str]]:
    """All that was read, and each name in it. Raises ValueError for anything but a ClientHello."""
    raw, message = bytearray(), bytearray()
    # It may be split over records, at any place.
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4], "big"):
        header = read_exactly(5)
        body = read_exactly(int.from_bytes(header[3:], "big")) if header[0] == HANDSHAKE else b""
        raw += header + body
        message += body
        if not body or len(raw) > _MAX_BYTES:
            raise ValueError
    handshake = _Fields(bytes(message))
    if handshake.number(1) != _CLIENT_HELLO:
        raise ValueError
    hello = _Fields(handshake.vector(3))
    # The version and the random, then the session, the ciphers and the compression methods.
    hello.take(34)
    for size in (1, 2, 1):
        hello.vector(size)
    extensions, names = _Fields(hello.vector(2) if hello.rest else b""), []
    while extensions.rest:
        kind, data = extensions.number(2), extensions.vector(2)
        listed = _Fields(_Fields(data).vector(2) if kind == _SERVER_NAME else b"")
        while listed.rest:
            if listed.number(1) != _HOST_NAME:
                raise ValueError
            names.append(listed.vector(2).decode("ascii").lower().removesuffix("."))
    return bytes(raw), names
