"""File effects that change nothing."""

import base64
import hashlib
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.operations import FileOperation
from melra.contract.times import stamp
from melra.contract.wire import Sha256, Wire
from melra.effects.handler import Attempt, Stopped, Surroundings
from melra.sandbox.channel import Channel
from melra_executors import text
from melra_executors.changes import parent
from melra_executors.reading import MAX_LISTED
from melra_executors.searching import MAX_LINE_CHARS, MAX_MATCHES

_Kind = Literal["file", "directory", "symlink", "other"]
_Encoding = Literal["utf-8", "windows-1252", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
_Size = Annotated[int, Field(ge=0, lt=2**53)]
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_SECOND = 253_402_300_799
SEARCH_SECONDS = 45
# These are about what was asked, and say nothing of whether the next request for the path will work.
_OF_THE_REQUEST = ("file_search_", "file_size_limit_exceeded")


class _Name(Wire):
    name: Annotated[str, Field(max_length=20_000)]
    type: _Kind


class _Listing(Wire):
    entries: Annotated[list[_Name], Field(max_length=MAX_LISTED)]
    truncated: bool


class _Status(Wire):
    kind: _Kind | None = None
    size: _Size = 0
    mtime_ns: int = 0


class _Digest(Wire):
    size: _Size
    sha256: Sha256


class _Whole(_Digest):
    total_lines: _Size


class _Content(_Digest):
    # Only when some lines were asked for.
    whole: _Whole | None = None
    text_encoding: _Encoding | None = None


class _Match(Wire):
    path: Annotated[str, Field(max_length=20_000)]
    line: _Size
    text: Annotated[str, Field(max_length=MAX_LINE_CHARS + 1)]


class _Matches(Wire):
    matches: Annotated[list[_Match], Field(max_length=MAX_MATCHES)]
    truncated: bool


_REPLIES: dict[str, type[Wire]] = {"list": _Listing, "hash": _Digest, "search": _Matches}


async def perform_read(surroundings: Surroundings, attempt: Attempt, operation: FileOperation) -> None:
    [path] = attempt.plan.effect.footprint.read
    limit = surroundings.policy.max_file_bytes
    ranged = operation.offset is not None or operation.limit is not None
    request = {
        "type": operation.action,
        "path": path,
        "recursive": operation.recursive,
        "maxBytes": limit,
        "lines": [operation.offset or 0, operation.limit] if ranged else None,
        "pattern": operation.pattern,
        "regex": operation.regex,
        "glob": operation.glob,
        "maxSeconds": SEARCH_SECONDS,
    }
    # `read` and `hash` narrow an executor to the file's folder, and `stat` to nothing.
    place = parent(path) if operation.action in ("read", "hash") else (operation.action,)
    with await surroundings.pool.ask("reader", place, request) as executor:
        attempt.sandbox = executor.report
        try:
            found = await _answer(executor.channel, operation, limit)
        except MelraError as error:
            if error.code.startswith("ENOENT"):
                raise surroundings.paths.missing(path) from None
            if error.code.startswith(_OF_THE_REQUEST):
                raise Stopped.of(error) from None
            raise
    attempt.output = {"path": attempt.plan.effect.target, **found}


async def _answer(channel: Channel, operation: FileOperation, limit: int) -> JsonObject:
    if operation.action == "read":
        return await _read(channel, operation, limit)
    if operation.action == "stat":
        return _described((await channel.result(_Status))[0])
    return (await channel.result(_REPLIES[operation.action]))[0].to_json()


async def read_whole(surroundings: Surroundings, path: str) -> bytes:
    """For another kind of effect, whose footprint names the file."""
    limit = surroundings.policy.max_file_bytes
    request = {"type": "read", "path": path, "maxBytes": limit}
    with await surroundings.pool.ask("reader", parent(path), request) as executor:
        return (await _content(executor.channel, limit))[1]


async def _content(channel: Channel, limit: int) -> tuple[_Content, bytes]:
    received = bytearray()
    while True:
        kind, message, blob = await channel.receive("data", "result")
        received += blob
        if len(received) > limit or (kind == "data" and not blob):
            raise channel.flood()
        if kind == "result":
            break
    claimed, data = channel.checked(_Content, message), bytes(received)
    if (claimed.size, claimed.sha256) != (len(data), hashlib.sha256(data).hexdigest()):
        raise channel.garbage("content that is not what it says")
    return claimed, data


async def _read(channel: Channel, operation: FileOperation, limit: int) -> JsonObject:
    claimed, data = await _content(channel, limit)
    # The size and the hash are always the whole file's, so that `expectedSha256` can use them.
    found = {"encoding": operation.encoding, "size": claimed.size, "sha256": claimed.sha256}
    found |= {**claimed.whole.to_json(), "offset": operation.offset or 0} if claimed.whole else {}
    # Some lines of UTF-16 or UTF-32 come as UTF-8.
    encoding: str | None = claimed.text_encoding
    if operation.encoding == "base64":
        transcoded = {} if encoding in (None, text.UTF8, text.LEGACY) else {"textEncoding": encoding}
        return {"content": base64.b64encode(data).decode(), **found, **transcoded}
    if encoding is None:
        decoded, encoding = text.decode(data)
    else:
        decoded = data.decode(text.LEGACY if encoding == text.LEGACY else text.UTF8, "surrogateescape")
    content = text.shown(decoded)
    found |= {} if encoding == text.UTF8 else {"textEncoding": encoding}
    # Writing this text back would not give the same bytes, so the caller is told.
    lossy = {"lossy": True} if "textEncoding" in found or content != decoded else {}
    return {"content": content, **lossy, **found}


def _described(status: _Status) -> JsonObject:
    if status.kind is None:
        return {"exists": False}
    milliseconds = max(0, min(status.mtime_ns // 10**6, _LAST_SECOND * 1000))
    modified = stamp(_EPOCH + timedelta(milliseconds=milliseconds))
    return {"exists": True, "type": status.kind, "size": status.size, "modifiedAt": modified}
