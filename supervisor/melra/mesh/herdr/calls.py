"""Herdr's socket: a line of JSON each way, on a connection of its own."""

import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import trio
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

CALL_SECONDS = 30
MAX_REPLY_BYTES = 8 << 20
# Herdr's own limit.
MAX_REQUEST_BYTES = 1 << 20
OLDEST_PROTOCOL = 17
_SESSION_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]+")
# Both backends give these, so they have no prefix.
_SHARED_CODES = ("pane_not_found", "agent_not_found", "agent_blocked")
_FIXES = {
    "pane_not_found": "List the panes, and name one that exists.",
    "agent_not_found": "List the agents, and name one that is running.",
    "agent_blocked": "Have a person answer the dialog in its pane.",
    "agent_name_taken": "Choose another name.",
    "agent_pane_busy": "See what the shell's start-up files run, or allow more time.",
}


class Reply(BaseModel):
    """A part of what Herdr answers. Its releases add fields, which are passed over."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


R = TypeVar("R", bound=Reply)


class _Pong(Reply):
    protocol: int


class _Failure(Reply):
    code: str = Field(pattern=r"^[a-z0-9_]{1,64}$")
    message: str


class _Envelope(Reply):
    id: str
    result: JsonObject | None = None
    error: _Failure | None = None


class NotSent(MelraError):
    """A request of which Herdr got nothing."""


def socket_path(environment: Mapping[str, str]) -> Path:
    if named := environment.get("HERDR_SOCKET_PATH"):
        return Path(os.path.abspath(named))
    home = environment.get("HOME") or os.path.expanduser("~")
    folder = Path(os.path.abspath(environment.get("XDG_CONFIG_HOME") or f"{home}/.config"), "herdr")
    session = environment.get("HERDR_SESSION") or "default"
    if not _SESSION_NAME.fullmatch(session):
        raise MelraError(
            "herdr_session_invalid",
            f"HERDR_SESSION is {session[:100]!r}, which cannot be a session's name.",
            "Set it to a name that `herdr session list` shows.",
        )
    return folder / "herdr.sock" if session == "default" else folder / "sessions" / session / "herdr.sock"


class Socket:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_new_enough = False

    async def call(self, method: str, params: JsonObject, shape: type[R]) -> R:
        return _shaped(method, shape, (await self.envelope(method, params))["result"])

    async def envelope(self, method: str, params: JsonObject) -> JsonObject:
        if not self._is_new_enough:
            await self._refuse_old_server()
        return await self._exchange(method, params)

    async def _refuse_old_server(self) -> None:
        pong = _shaped("ping", _Pong, (await self._exchange("ping", {}))["result"])
        if pong.protocol < OLDEST_PROTOCOL:
            raise NotSent(
                "herdr_too_old",
                f"This Herdr speaks protocol {pong.protocol}, and the mesh needs {OLDEST_PROTOCOL} or later.",
                "Update Herdr to 0.7.5 or later, and restart its server.",
            )
        self._is_new_enough = True

    async def _exchange(self, method: str, params: JsonObject) -> JsonObject:
        request_id = f"melra-{uuid.uuid4().hex}"
        request = _encoded({"id": request_id, "method": method, "params": params})
        with trio.move_on_after(CALL_SECONDS):
            async with await self._connect() as stream:
                return _opened(method, request_id, await _ask(stream, method, request))
        raise MelraError(
            "herdr_no_reply",
            f"Herdr did not answer {method} within {CALL_SECONDS} s, and may yet carry it out.",
            "Check it with `herdr status`.",
        )

    async def _connect(self) -> trio.SocketStream:
        try:
            return await trio.open_unix_socket(self._path)
        except OSError as error:
            # Whatever listens there next may be another version.
            self._is_new_enough = False
            raise NotSent(
                "herdr_unavailable",
                f"Herdr cannot be reached at {self._path}: {error.strerror or error}.",
                "Start Herdr, or name its socket with HERDR_SOCKET_PATH or HERDR_SESSION.",
            ) from None


def _encoded(request: JsonObject) -> bytes:
    try:
        line = json.dumps(request, ensure_ascii=False).encode() + b"\n"
    except UnicodeEncodeError:
        raise NotSent(
            "herdr_request_invalid", "The request holds text that is not Unicode.", "Use only valid UTF-8."
        ) from None
    if len(line) > MAX_REQUEST_BYTES:
        raise NotSent(
            "herdr_request_too_large",
            f"The request is {len(line)} bytes, and Herdr takes at most {MAX_REQUEST_BYTES}.",
            "Put long text in a file, and name the file.",
        )
    return line


async def _ask(stream: trio.SocketStream, method: str, request: bytes) -> bytes:
    received = bytearray()
    try:
        # No half-close follows, which Herdr would take for a cancellation.
        await stream.send_all(request)
        while piece := await stream.receive_some():
            last, ending, _ = piece.partition(b"\n")
            received += last
            if len(received) > MAX_REPLY_BYTES:
                raise too_much(method)
            if ending:
                return bytes(received)
    except trio.BrokenResourceError:
        pass
    raise MelraError(
        "herdr_connection_lost",
        f"Herdr hung up before it answered {method}, which it may have carried out.",
        "Check it with `herdr status`.",
    )


def _opened(method: str, request_id: str, line: bytes) -> JsonObject:
    try:
        reply = _Envelope.model_validate_json(line)
    except ValidationError:
        raise _invalid(method) from None
    # A request that Herdr could not parse is refused under an empty id.
    if reply.error and reply.id in (request_id, ""):
        raise _refusal(method, reply.error)
    if reply.id != request_id or reply.result is None or not isinstance(reply.result.get("type"), str):
        raise _invalid(method)
    return {"id": reply.id, "result": reply.result}


def _shaped(method: str, shape: type[R], result: JsonObject) -> R:
    try:
        return shape.model_validate(result)
    except ValidationError:
        raise _invalid(method) from None


def _refusal(method: str, failure: _Failure) -> MelraError:
    # Herdr's words may quote the request.
    words = "" if method == "agent.prompt" else f": {failure.message[:300]!r}"
    return MelraError(
        failure.code if failure.code in _SHARED_CODES else f"herdr_{failure.code}",
        f"Herdr answered {method} with {failure.code}{words}.",
        _FIXES.get(failure.code, "Look at the pane, and at Herdr's log."),
    )


def _invalid(method: str) -> MelraError:
    return MelraError(
        "herdr_reply_invalid",
        f"The answer to {method} is not of the form that Herdr gives.",
        "Check that the socket is Herdr's, and that MELRA is as recent as Herdr.",
    )


def too_much(method: str) -> MelraError:
    return MelraError(
        "herdr_reply_too_large",
        f"Herdr's answer to {method} is over {MAX_REPLY_BYTES >> 20} MiB.",
        "Ask for less, such as fewer lines.",
    )
