"""Keep the head and the tail of a stream of any size, in bounded memory."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Pipe

_MAX_BYTES_PER_CHAR = 4
MARKER = "\n[... {} bytes dropped ...]\n"
MARKER_ROOM = len(MARKER) + 20


class Capture:
    def __init__(self, max_chars: int, *, digest: bool = False) -> None:
        self.sha256 = None
        if digest:
            import hashlib  # Slow to import, and seldom needed.

            self.sha256 = hashlib.sha256()
        self._max_chars = max_chars
        self._side_bytes = (max_chars // 2 + 1) * _MAX_BYTES_PER_CHAR
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        if self.sha256:
            self.sha256.update(chunk)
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
        side = (self._max_chars - MARKER_ROOM) // 2
        head, tail = (part.encode(errors="surrogateescape") for part in (text[:side], text[-side:]))
        dropped = self._total - len(head) - len(tail)
        return head + MARKER.format(dropped).encode() + tail, dropped


class Relay:
    """Passes a job's output on as it comes. Of a flood, only the start and the end of each look go."""

    def __init__(self, pipe: Pipe, stream: int, max_bytes: int) -> None:
        self._pipe = pipe
        self._stream = stream
        self._side_bytes = max_bytes
        self._waiting = bytearray()
        self._skipped = 0

    def add(self, chunk: bytes) -> None:
        self._waiting += chunk
        if (excess := len(self._waiting) - 2 * self._side_bytes) > 0:
            del self._waiting[self._side_bytes : self._side_bytes + excess]
            self._skipped += excess

    def flush(self, *, last: bool = False) -> None:
        end = len(self._waiting) - (0 if last else _unfinished(self._waiting))
        if end:
            skip = {"skipped": self._skipped, "at": self._side_bytes if self._skipped else 0}
            self._pipe.send({"type": "output", "stream": self._stream, **skip}, bytes(self._waiting[:end]))
            del self._waiting[:end]
            self._skipped = 0


def _unfinished(data: bytearray) -> int:
    """How many bytes at the end are the start of a character that is still to come."""
    for count, byte in enumerate(reversed(data[-3:]), 1):
        if byte & 0xC0 != 0x80:
            return count if byte >= (0xC0, 0xE0, 0xF0)[count - 1] else 0
    return 0
