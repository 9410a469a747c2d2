"""Keep the head and the tail of a stream of any size, in bounded memory."""

from __future__ import annotations

_MAX_BYTES_PER_CHAR = 4
_MARKER = "\n[... {} bytes dropped ...]\n"
_MARKER_ROOM = len(_MARKER) + 20


class Capture:
    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self._side_bytes = (max_chars // 2 + 1) * _MAX_BYTES_PER_CHAR
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._side_bytes - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if len(self._tail) > 2 * self._side_bytes:
            del self._tail[: -self._side_bytes]

    def text(self) -> tuple[bytes, int]:
        """At most `max_chars` characters, and how many bytes were left out of the middle."""
        kept = bytes(self._head + self._tail)
        text = kept.decode(errors="surrogateescape")
        if len(kept) == self._total and len(text) <= self._max_chars:
            return kept, 0
        side = (self._max_chars - _MARKER_ROOM) // 2
        head, tail = (part.encode(errors="surrogateescape") for part in (text[:side], text[-side:]))
        dropped = self._total - len(head) - len(tail)
        return head + _MARKER.format(dropped).encode() + tail, dropped
