"""What a job has printed: the start and the end of each stream, in bounded memory, read from a cursor.

A cursor counts the bytes of both streams together, whether they were kept or not.
"""

from collections import deque
from typing import NamedTuple

from melra.contract.canonical import JsonObject
from melra_executors.capture import MARKER, MARKER_ROOM

STREAMS = ("stdout", "stderr")
_MAX_TURNS = 4096


class _Turn(NamedTuple):
    """Where one stream took over from the other, and how long each was by then."""

    cursor: int
    stream: int
    lengths: tuple[int, ...]


class _Stream:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._head = bytearray()
        self._tail = bytearray()
        self.length = 0

    def add(self, data: bytes, skipped: int) -> None:
        if skipped:
            self._tail.clear()
        elif self.length == len(self._head):
            self._head += data[: self._max_bytes // 2 - self.length]
        self._tail += data
        del self._tail[: -self._max_bytes]
        self.length += skipped + len(data)

    def since(self, start: int, max_bytes: int) -> tuple[str, int]:
        """At most `max_bytes`, and how many bytes were left out of the middle."""
        wanted, tail_start = self.length - start, self.length - len(self._tail)
        head, tail = self._head[start:], self._tail[max(0, start - tail_start) :]
        if len(tail) == wanted:
            if wanted <= max_bytes:
                return tail.decode(errors="replace"), 0
            head = tail
        room = max_bytes - MARKER_ROOM
        head = head[: _character_start(head, max(0, min(room // 2, len(head) - 1)))]
        tail = tail[_character_start(tail, max(0, len(tail) - room + len(head)) + 3) :]
        dropped = wanted - len(head) - len(tail)
        return (head + MARKER.format(dropped).encode() + tail).decode(errors="replace"), dropped


class Transcript:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._streams = [_Stream(max_bytes) for _ in STREAMS]
        self._turns = deque([_Turn(0, 0, (0, 0))], maxlen=_MAX_TURNS)

    @property
    def end(self) -> int:
        return sum(stream.length for stream in self._streams)

    @property
    def truncated(self) -> bool:
        return any(stream.length > self._max_bytes for stream in self._streams)

    def add(self, stream: int, data: bytes, skipped: int = 0) -> None:
        """`skipped` bytes came before these, and were not kept."""
        if stream != self._turns[-1].stream:
            self._turns.append(_Turn(self.end, stream, tuple(each.length for each in self._streams)))
        self._streams[stream].add(data, skipped)

    def since(self, cursor: int, max_bytes: int | None = None) -> JsonObject:
        most, found, dropped = min(max_bytes or self._max_bytes, self._max_bytes), {}, {}
        for name, stream, start in zip(STREAMS, self._streams, self._starts(cursor), strict=True):
            found[name], dropped[name] = stream.since(min(start, stream.length), most)
        truncated = any(dropped.values())
        return {**found, "cursor": self.end, "truncated": truncated} | (
            {"droppedBytes": dropped} if truncated else {}
        )

    def _starts(self, cursor: int) -> list[int]:
        for at, stream, lengths in reversed(self._turns):
            if at <= cursor:
                return [length + (cursor - at) * (each == stream) for each, length in enumerate(lengths)]
        # Older than every turn that is remembered. Better to repeat some output than to pass over any.
        at, _, lengths = self._turns[0]
        return [max(0, length - (at - cursor)) for length in lengths]


def _character_start(data: bytearray, at: int) -> int:
    """The nearest place at or before `at` that does not split a character."""
    if at >= len(data):
        return len(data)
    return next((place for place in range(at, max(-1, at - 4), -1) if data[place] & 0xC0 != 0x80), at)
