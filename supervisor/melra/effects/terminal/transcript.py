"""What a job has printed: its start and its end, in bounded memory, read from a cursor.

A cursor counts the bytes of both streams together, whether they were kept or not.
"""

from collections import deque
from typing import NamedTuple

from melra.contract.canonical import JsonObject

STREAMS = ("stdout", "stderr")
_MARKER = "\n[... {} bytes dropped ...]\n"
# What keeping a piece costs besides its text, so that a trickle is bounded too.
_PIECE_BYTES = 16


class _Piece(NamedTuple):
    start: int
    stream: int
    data: bytes


class Transcript:
    def __init__(self, max_bytes: int) -> None:
        self._side_bytes = max_bytes // 2
        self._head: list[_Piece] = []
        self._tail: deque[_Piece] = deque()
        self._head_bytes = self._tail_bytes = 0
        self.end = 0
        self.truncated = False

    def skip(self, count: int) -> None:
        if count:
            self.end += count
            self.truncated = True
            self._head_bytes = self._side_bytes

    def add(self, stream: int, data: bytes) -> None:
        if (room := self._side_bytes - self._head_bytes) > 0 and data:
            cut = _character_start(data, room)
            self._head.append(_Piece(self.end, stream, data[:cut]))
            self._head_bytes += min(room, len(data)) + _PIECE_BYTES
            self.end, data = self.end + cut, data[cut:]
        if data:
            self._tail.append(_Piece(self.end, stream, data))
            self._tail_bytes += len(data) + _PIECE_BYTES
            self.end += len(data)
        while (excess := self._tail_bytes - self._side_bytes - _PIECE_BYTES) > 0:
            start, oldest_stream, oldest = self._tail.popleft()
            cut = _character_start(oldest, excess + 3)
            self._tail_bytes -= cut if cut < len(oldest) else cut + _PIECE_BYTES
            self.truncated = True
            if cut < len(oldest):
                self._tail.appendleft(_Piece(start + cut, oldest_stream, oldest[cut:]))

    def since(self, cursor: int) -> JsonObject:
        texts = [bytearray(), bytearray()]
        at, dropped = min(cursor, self.end), 0
        for start, stream, data in (*self._head, *self._tail):
            if start > at:
                texts[stream] += _MARKER.format(start - at).encode()
                dropped += start - at
            texts[stream] += data[max(0, at - start) :]
            at = max(at, start + len(data))
        found: JsonObject = {
            name: text.decode(errors="replace") for name, text in zip(STREAMS, texts, strict=True)
        }
        return (
            found
            | {"cursor": self.end, "truncated": dropped > 0}
            | ({"droppedBytes": dropped} if dropped else {})
        )


def _character_start(data: bytes, at: int) -> int:
    """The nearest place at or before `at` that does not split a character."""
    if at >= len(data):
        return len(data)
    return next((place for place in range(at, max(-1, at - 4), -1) if data[place] & 0xC0 != 0x80), at)
