"""Reads JSON that nobody vouches for: bounded, unambiguous, in whatever encoding it was saved."""

import codecs
import json
import math
from collections.abc import Iterator
from typing import Any, BinaryIO, Final, NoReturn

from melra.contract.canonical import MAX_SAFE_INTEGER, JsonObject, canonical, parse_if_canonical
from melra.contract.errors import MelraError

MAX_BYTES: Final = 64 * 1024 * 1024
MAX_DEPTH: Final = 128

_CHUNK_BYTES: Final = 64 * 1024
_BLANK: Final = " \t\r\n"
_FIX: Final = "Check the text exactly as MELRA wrote it: export it again, or restore the store from a backup."


def encoding_of(start: bytes) -> str:
    """Windows PowerShell's `>` saves UTF-16. The text starts in ASCII, so a NUL shows it without a BOM."""
    if start.startswith(codecs.BOM_UTF16_LE) or start[1:2] == b"\0":
        return "utf-16-le"
    if start.startswith((codecs.BOM_UTF16_BE, b"\0")):
        return "utf-16-be"
    return "utf-8"


def read_objects(stream: BinaryIO) -> Iterator[tuple[int, JsonObject]]:
    """Yields each JSON line with its number, or else the one object that is spread over all the lines."""
    lines = _read_lines(stream)
    first = True
    for number, line in lines:
        if not line.strip(_BLANK):
            continue
        if first and _stops_early(line):
            yield number, parse_object(_join(line, lines), f"The document from line {number} on")
            return
        first = False
        yield number, parse_object(line, f"Line {number}")


def parse_object(text: str | bytes, subject: str = "The text") -> JsonObject:
    """Parses one JSON object. An error's cause starts with `subject`."""
    if len(text) > MAX_BYTES:
        raise _too_large(subject)
    try:
        data = text.encode() if isinstance(text, str) else text
        if len(data) > MAX_BYTES:
            raise _too_large(subject)
        value = _DECODER.decode(data.decode())
    except _DuplicateKey as duplicate:
        cause = f"{subject} has the key {duplicate} twice, so two readers could see different values."
        raise MelraError("json_duplicate_key", cause, _FIX) from None
    except RecursionError:
        raise _too_deep(subject) from None
    except UnicodeError:
        raise MelraError("json_invalid", f"{subject} is not valid Unicode text.", _FIX) from None
    except ValueError as error:
        raise MelraError("json_invalid", f"{subject} is not valid JSON ({error}).", _FIX) from None
    if not isinstance(value, dict):
        raise MelraError("json_invalid", f"{subject} is not a JSON object.", _FIX)
    if nests_deeper_than(MAX_DEPTH, value, data):
        raise _too_deep(subject)
    return value


def parse_stored(text: str | bytes, subject: str) -> tuple[JsonObject, bytes | None]:
    """As `parse_object`, but quicker for text that is canonical. That comes back too, to save encoding it."""
    if (
        isinstance(text, str)
        and len(text) <= MAX_BYTES
        and isinstance(value := parse_if_canonical(text), dict)
    ):
        data = text.encode()
        if len(data) <= MAX_BYTES and not nests_deeper_than(MAX_DEPTH, value, data):
            return value, data
    return parse_object(text, subject), None


def nests_deeper_than(limit: int, value: JsonObject, text: bytes) -> bool:
    """`text` is the value as JSON; it seldom has enough brackets to make the walk necessary."""
    if text.count(b"{") + text.count(b"[") <= limit:
        return False
    level: list[Any] = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list, tuple))
        ]
    return bool(level)


def _read_text(stream: BinaryIO) -> Iterator[str]:
    chunk = stream.read(_CHUNK_BYTES)
    if len(chunk) == 1:
        chunk += stream.read(_CHUNK_BYTES)
    encoding = encoding_of(chunk)
    # Bad input becomes lone surrogates, which are refused on the line that holds them.
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    while chunk:
        yield decoder.decode(chunk)
        chunk = stream.read(_CHUNK_BYTES)
    if decoder.getstate()[0]:
        yield "\ud800"  # The file ends inside a character.


def _read_lines(stream: BinaryIO) -> Iterator[tuple[int, str]]:
    """Splits at LF only: canonical JSON leaves U+2028 and its like unescaped inside strings."""
    number = 1
    pieces: list[str] = []
    pending_chars = 0
    for text in _read_text(stream):
        *ended, rest = text.split("\n")
        for piece in ended:
            # Files that were joined end to end have a BOM each.
            yield number, "".join([*pieces, piece]).removeprefix("\ufeff")
            number, pieces, pending_chars = number + 1, [], 0
        pieces.append(rest)
        pending_chars += len(rest)
        if pending_chars > MAX_BYTES:
            raise _too_large(f"Line {number}")
    yield number, "".join(pieces).removeprefix("\ufeff")


def _stops_early(line: str) -> bool:
    try:
        json.loads(line)
    except json.JSONDecodeError as error:
        return not line[error.pos :].strip(_BLANK)
    except (ValueError, RecursionError):
        return False  # parse_object says what is wrong.
    return False


def _join(first: str, rest: Iterator[tuple[int, str]]) -> bytes:
    data = bytearray(first.encode(errors="surrogatepass"))
    for _, line in rest:
        data += b"\n" + line.encode(errors="surrogatepass")
        if len(data) > MAX_BYTES:
            raise _too_large("The document")
    return bytes(data)


def _too_large(subject: str) -> MelraError:
    return MelraError("json_too_large", f"{subject} is longer than {MAX_BYTES} bytes.", _FIX)


def _too_deep(subject: str) -> MelraError:
    return MelraError("json_too_deep", f"{subject} nests deeper than {MAX_DEPTH} levels.", _FIX)


class _DuplicateKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> JsonObject:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise _DuplicateKey(json.dumps(key[:64]))
            seen.add(key)
    return result


def _integer(text: str) -> int | float:
    number = _float(text)
    if abs(number) <= MAX_SAFE_INTEGER:
        return int(text)
    # RFC 8785 spells 1e20 without an exponent. Other digits that round to it would share its signature.
    if canonical(number) != text.encode():
        raise ValueError("an integer is too large to be exact")
    return number


def _float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is too large")
    return number


def _constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_DECODER: Final = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_float, parse_constant=_constant
)
