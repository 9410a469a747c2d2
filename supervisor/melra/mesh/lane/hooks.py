"""Take an agent's hooks on its jail's socket, and record what they say of its turns.

They are the agent's word, and bear only on its own lease.
"""

import json

import trio
from starlette.requests import Request
from starlette.responses import Response

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.mesh import turns
from melra.mesh.book import Book
from melra.mesh.lane.profiles import Profile
from melra.mesh.turns import Report
from melra.serve.web.connection import Connection
from melra.serve.web.refusals import require_method
from melra_executors.hook import MAX_JSON_BYTES, MAX_TEXT_BYTES, MAX_TEXTS, SEPARATOR

CUT_NOTE = f"\n[MELRA cut this here, at its limit of {MAX_TEXT_BYTES:,} bytes.]"
_MAX_BODY_BYTES = 2 * MAX_JSON_BYTES + MAX_TEXTS * MAX_TEXT_BYTES
# Past these a hook waits. To refuse it could lose the end of a turn.
_PER_SECOND, _BURST = 50, 100


class Hooks:
    def __init__(self, book: Book, lease_id: str, profile: Profile) -> None:
        self._book, self._lease_id, self._profile = book, lease_id, profile
        self._one_at_a_time = trio.StrictFIFOLock()
        self._next_at = 0.0
        self._session: str | None = None
        # The last event of a turn that has not ended.
        self._in_turn: turns.Event | None = None

    async def take(self, connection: Connection, request: Request) -> None:
        require_method(request.method, "POST")
        async with self._one_at_a_time:
            self._next_at = max(self._next_at, trio.current_time() - _BURST / _PER_SECOND) + 1 / _PER_SECOND
            await trio.sleep_until(self._next_at)
            if report := self._report_of(_payload(await connection.read_body(request, _MAX_BODY_BYTES))):
                await self._book.write(
                    lambda page: turns.record(page, self._lease_id, report),
                    durable=report.event in turns.BOUNDARIES,
                    news=True,
                )
                if report.event != "session":
                    self._in_turn = None if report.event in ("answered", "failed") else report.event
        await connection.answer(request, Response(status_code=204))

    def _report_of(self, payload: JsonObject) -> Report | None:
        meaning, session = self._profile.meaning_of(payload), payload.get("session_id")
        if meaning is None or not isinstance(session, str):
            return None
        if session != self._session:
            if self._session is not None and not meaning.takes_over:
                return None
            self._session = session
            if self._in_turn and meaning.event == "session":
                return Report("failed")
        # Tools go on in the background after a turn, and most hooks within one change nothing.
        if meaning.event in ("working", "blocked", "failed") and not self._in_turn:
            return None
        if meaning.event == "working" and self._in_turn != "blocked":
            return None
        text = payload.get(meaning.text_field) if meaning.text_field else None
        return Report(meaning.event, text if isinstance(text, str) else None)


def _payload(body: bytearray) -> JsonObject:
    document, *texts = body.split(SEPARATOR, 2 * MAX_TEXTS)
    try:
        if len(document) <= MAX_JSON_BYTES and isinstance(fields := json.loads(_text(document)), dict):
            return fields | dict(zip(map(_text, texts[::2]), map(_text, texts[1::2]), strict=True))
    except (ValueError, RecursionError):
        pass
    cause = f"A hook's payload must be one JSON object, of at most {MAX_JSON_BYTES:,} bytes."
    raise MelraError("hook_malformed", cause, "Send it through `melra-hook`.")


def _text(data: bytearray) -> str:
    if len(data) > MAX_TEXT_BYTES:
        return data[:MAX_TEXT_BYTES].decode(errors="ignore") + CUT_NOTE
    return data.decode(errors="replace")
