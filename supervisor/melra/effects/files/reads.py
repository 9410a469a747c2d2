"""File effects that change nothing."""

import base64
import hashlib
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.operations import FileOperation
from melra.contract.times import stamp
from melra.contract.wire import Sha256, Wire
from melra.effects.handler import Attempt, Surroundings
from melra.sandbox.channel import Channel
from melra_executors.reading import MAX_LISTED

_Kind = Literal["file", "directory", "symlink", "other"]
_Size = Annotated[int, Field(ge=0, lt=2**53)]
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_SECOND = 253_402_300_799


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


async def perform_read(surroundings: Surroundings, attempt: Attempt, operation: FileOperation) -> None:
    [path] = attempt.plan.effect.footprint.read
    limit = surroundings.policy.max_file_bytes
    with await surroundings.pool.one_shot("reader") as executor:
        attempt.sandbox = executor.report
        channel = executor.channel
        await channel.send(
            {"type": operation.action, "path": path, "recursive": operation.recursive, "maxBytes": limit}
        )
        if operation.action == "read":
            found = await _read(channel, operation, limit)
        elif operation.action == "stat":
            found = _described((await channel.result(_Status))[0])
        else:
            model: type[Wire] = _Listing if operation.action == "list" else _Digest
            found = (await channel.result(model))[0].to_json()
    attempt.output = {"path": attempt.plan.effect.target, **found}


async def _read(channel: Channel, operation: FileOperation, limit: int) -> JsonObject:
    data = bytearray()
    while True:
        kind, message, blob = await channel.receive("data", "result")
        data += blob
        if len(data) > limit or (kind == "data" and not blob):
            raise channel.flood()
        if kind == "result":
            break
    claimed = channel.checked(_Digest, message)
    if (claimed.size, claimed.sha256) != (len(data), hashlib.sha256(data).hexdigest()):
        raise channel.garbage("content that is not what it says")
    found = {"encoding": operation.encoding, **claimed.to_json()}
    if operation.encoding == "base64":
        return {"content": base64.b64encode(data).decode(), **found}
    try:
        return {"content": data.decode(), **found}
    except UnicodeDecodeError:
        # Writing this text back would damage the file, so the caller is told.
        return {"content": data.decode(errors="replace"), "lossy": True, **found}


def _described(status: _Status) -> JsonObject:
    if status.kind is None:
        return {"exists": False}
    milliseconds = max(0, min(status.mtime_ns // 10**6, _LAST_SECOND * 1000))
    modified = stamp(_EPOCH + timedelta(milliseconds=milliseconds))
    return {"exists": True, "type": status.kind, "size": status.size, "modifiedAt": modified}
