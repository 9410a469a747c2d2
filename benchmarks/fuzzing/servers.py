"""What a server may answer, in any framing and packing."""

import gzip
import zlib

from benchmarks.fuzzing.choices import Choices

_PACKINGS = (
    (b"", bytes),
    (b"gzip", lambda body: gzip.compress(body, mtime=0)),
    (b"deflate", zlib.compress),
    (b"Deflate", lambda body: zlib.compress(body)[2:-4]),
    (b"x-gzip", lambda body: gzip.compress(body[:9], mtime=0) + gzip.compress(body[9:], mtime=0)),
    (b"br", bytes),
)
WORDS = (
    *(b"\r\n", b"\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\n\r\n", b"HTTP/1.1 101 \r\n", b"Content-Length: "),
    *(b"Transfer-Encoding: chunked\r\n", b"Content-Encoding: gzip\r\n", b"Content-Type: text/html; "),
)


def reply(choices: Choices, replacing: dict[bytes, bytes]) -> tuple[bytes, bytes | None]:
    """The reply, and its body if nothing spoilt it. The input ends in a head and a body, as text."""
    encoding, pack = choices.pick(_PACKINGS)
    framing, chunk_bytes, damage = choices.below(3), 1 + choices.below(40), Choices(choices.take(8))
    text = choices.rest()
    for old, new in replacing.items():
        text = text.replace(old, new)
    head, _, body = text.rpartition(b"\r\n\r\n")
    is_spoilt = damage.one_in(4)
    packed = damage.damaged(pack(body)) if is_spoilt else pack(body)
    lines = [head, b"Content-Encoding: " + encoding] if encoding else [head]
    if framing == 1:
        lines.append(b"Content-Length: %d" % len(packed))
    elif framing == 2:
        lines.append(b"Transfer-Encoding: chunked")
        chunks = (packed[at : at + chunk_bytes] for at in range(0, len(packed), chunk_bytes))
        packed = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))
    is_sound = head == b"HTTP/1.1 200 OK" and not is_spoilt
    return b"\r\n".join([*lines, b"", packed]), body if is_sound else None


def seeds(*texts: bytes) -> list[bytes]:
    """The first byte is the target's own."""
    ways = [bytes([number, number, number, 5]) + bytes(8) for number in range(len(_PACKINGS))]
    return [way + text for text in texts for way in ways]
