"""The read API of workflows: runs, their events, and a stream of those. It never shows a challenge."""

import json
import re
from collections.abc import Callable

import trio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.workflow_run import FINISHED, WorkflowEvent
from melra.serve.web.reading import limit_of
from melra.serve.web.refusals import require_method
from melra.workflows.runs import Runs

PATH = re.compile(r"/api/workflows(?:/([^/]{1,80})(?:/(events|stream))?)?")
_MAX_EVENTS = 500
_FAREWELL_SECONDS = 1
# A proxy that buffers would hold events back.
_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]


async def read_workflows(
    request: Request,
    path: re.Match[str],
    runs: Runs,
    keep_alive_seconds: float,
    may_go_on: Callable[[], bool],
) -> ASGIApp:
    """A stream asks `may_go_on` before all that it sends."""
    run_id, part = path.groups()
    require_method(request.method, "GET", *["HEAD"] * (part != "stream"))
    if run_id is None:
        latest = await runs.latest(limit_of(request))
        return JSONResponse({"workflows": [_shown_run(run.to_json()) for run in latest]})
    run = await runs.status(run_id)
    if part is None:
        return JSONResponse(_shown_run(run.to_json()))
    # A browser that reconnects repeats its first URL, so the header comes first.
    resumed = request.headers.get("last-event-id") if part == "stream" else None
    after = _sequence(resumed or request.query_params.get("after", "0"))
    if part == "events":
        events = await runs.events_after(run.id, after, _MAX_EVENTS)
        return JSONResponse({"events": list(map(_shown_event, events))})
    if resumed and run.status in FINISHED and after >= run.state_version:
        # The one answer after which a browser stops reconnecting.
        return Response(status_code=204)
    return _Stream(runs, run.id, after, keep_alive_seconds, may_go_on)


class _Stream:
    """Server-sent events, until the run has finished, the reader has gone, or the supervisor stops."""

    def __init__(
        self, runs: Runs, run_id: str, after: int, keep_alive_seconds: float, may_go_on: Callable[[], bool]
    ) -> None:
        self._runs, self._run_id, self._after = runs, run_id, after
        self._keep_alive_seconds, self._may_go_on = keep_alive_seconds, may_go_on

    async def __call__(self, _: Scope, receive: Receive, send: Send) -> None:
        async def stop_when_gone(scope: trio.CancelScope) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            scope.cancel()

        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        has_failed = False
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_when_gone, nursery.cancel_scope)
                await self._follow(send)
                nursery.cancel_scope.cancel()
        except Exception:
            # Left without its end, the answer tells the reader that it was cut short.
            has_failed = True
            raise
        finally:
            if not has_failed:
                with trio.CancelScope(relative_deadline=_FAREWELL_SECONDS, shield=True):
                    await send({"type": "http.response.body"})

    async def _follow(self, send: Send) -> None:
        while True:
            events = await self._runs.wait_for_events(self._run_id, self._after, self._keep_alive_seconds)
            if not self._may_go_on() or (not events and await self._is_over()):
                return
            text = "".join(map(_frame, events)) or ": keep-alive\n\n"
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            self._after = events[-1].sequence if events else self._after

    async def _is_over(self) -> bool:
        run = await self._runs.status(self._run_id)
        return run.status in FINISHED and self._after >= run.state_version


def _frame(event: WorkflowEvent) -> str:
    # In ASCII, which has nothing that any reader could take for a line's end.
    return f"id: {event.sequence}\ndata: {json.dumps(_shown_event(event), separators=(',', ':'))}\n\n"


def _sequence(given: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", given):
        cause = "`after` or Last-Event-ID is not a count."
        raise MelraError("after_invalid", cause, "Give the `sequence` of the last event that you have, or 0.")
    return int(given)


def _shown_event(event: WorkflowEvent) -> JsonObject:
    shown = event.to_json()
    for name, show in (("run", _shown_run), ("state", _shown_node)):
        if name in shown["data"]:
            shown["data"][name] = show(shown["data"][name])
    return shown


def _shown_run(run: JsonObject) -> JsonObject:
    return run | {"nodes": {name: _shown_node(node) for name, node in run["nodes"].items()}}


def _shown_node(node: JsonObject) -> JsonObject:
    """Without its challenges, from whose digests the phrases could be worked out."""
    return {name: value for name, value in node.items() if name not in ("approval", "approvals")}
