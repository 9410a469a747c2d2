"""The two clients. They differ only in how they wait."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import anyio

from melra.client import routes
from melra.client.calls import Calls
from melra.client.routes import StrPath
from melra.client.thread import ConnectionThread, not_open, until_done
from melra.contract.errors import MelraError

P = ParamSpec("P")
T = TypeVar("T")


class _Client:
    def __init__(
        self,
        *,
        command: StrPath = "melra",
        args: Sequence[str] | None = None,
        workspace: StrPath | None = None,
        data_directory: StrPath | None = None,
        environment: Mapping[str, str] | None = None,
        url: str | None = None,
        socket: StrPath | None = None,
        token: str | None = None,
        unsafe_plain_http: bool = False,
        timeout_ms: int = 60_000,
    ) -> None:
        """Connects to `url` or `socket`, with `token`, or else starts `command`.

        `timeout_ms` is how long the supervisor has to start, and to answer once a call's own wait is over.
        """
        settings = (args, workspace, data_directory, environment)
        starts = command != "melra" or any(each is not None for each in settings)
        if starts + (url is not None) + (socket is not None) > 1:
            cause = "A supervisor is either started, or reached at one `url` or `socket`."
            raise MelraError("usage", cause, "Give the options of one of those.")
        if not timeout_ms > 0:
            raise MelraError("usage", "`timeout_ms` is not above 0.", "Leave it out for 60,000.")
        if url is not None:
            self._route = routes.by_url(url, token, unsafe_plain_http=unsafe_plain_http)
        elif socket is not None:
            self._route = routes.by_socket(socket, token)
        elif token is None:
            self._route = routes.by_command(command, *settings)
        else:
            raise MelraError("usage", "`token` is for a supervisor that runs.", "Add its `url` or `socket`.")
        self._timeout_ms = timeout_ms
        self._thread: ConnectionThread | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._route.label}>"

    def _open(self) -> Future[None]:
        if self._thread:
            raise MelraError("usage", "The client is open already.", "Share it, or make another.")
        self._thread = ConnectionThread(self._route, self._timeout_ms)
        return self._thread.opened

    def _close(self) -> Future[None] | None:
        thread, self._thread = self._thread, None
        return thread.close() if thread else None

    def _submit(self, call: Callable[[Calls], Awaitable[T]]) -> Future[T]:
        if self._thread is None:
            raise not_open()
        return self._thread.submit(call)


def _awaited(
    method: Callable[Concatenate[Calls, P], Awaitable[T]],
) -> Callable[Concatenate[_Client, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(client: _Client, /, *args: P.args, **keywords: P.kwargs) -> T:
        # A caller that is already cancelled must send nothing.
        await anyio.lowlevel.checkpoint_if_cancelled()
        future = client._submit(lambda calls: method(calls, *args, **keywords))
        try:
            await until_done(future)
        finally:
            future.cancel()
        return future.result()

    return call


def _blocking(method: Callable[Concatenate[Calls, P], Awaitable[T]]) -> Callable[Concatenate[_Client, P], T]:
    @wraps(method)
    def call(client: _Client, /, *args: P.args, **keywords: P.kwargs) -> T:
        future = client._submit(lambda calls: method(calls, *args, **keywords))
        try:
            return future.result()
        finally:
            future.cancel()

    return call


class MelraClient(_Client):
    """Use it with `async with`, under asyncio or trio. Tasks may share one."""

    async def __aenter__(self) -> Self:
        opened = self._open()
        try:
            await until_done(opened)
            opened.result()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if closed := self._close():
            with anyio.CancelScope(shield=True):
                await until_done(closed)

    capabilities = _awaited(Calls.capabilities)
    plan = _awaited(Calls.plan)
    execute = _awaited(Calls.execute)
    status = _awaited(Calls.status)
    cancel = _awaited(Calls.cancel)
    receipt = _awaited(Calls.receipt)
    plan_workflow = _awaited(Calls.plan_workflow)
    advance_workflow = _awaited(Calls.advance_workflow)
    workflow_status = _awaited(Calls.workflow_status)
    cancel_workflow = _awaited(Calls.cancel_workflow)
    control_workflow = _awaited(Calls.control_workflow)
    call_tool = _awaited(Calls.call_tool)


class SyncMelraClient(_Client):
    """Use it with `with`. Threads may share one."""

    def __enter__(self) -> Self:
        opened = self._open()
        try:
            opened.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if closed := self._close():
            closed.result()

    capabilities = _blocking(Calls.capabilities)
    plan = _blocking(Calls.plan)
    execute = _blocking(Calls.execute)
    status = _blocking(Calls.status)
    cancel = _blocking(Calls.cancel)
    receipt = _blocking(Calls.receipt)
    plan_workflow = _blocking(Calls.plan_workflow)
    advance_workflow = _blocking(Calls.advance_workflow)
    workflow_status = _blocking(Calls.workflow_status)
    cancel_workflow = _blocking(Calls.cancel_workflow)
    control_workflow = _blocking(Calls.control_workflow)
    call_tool = _blocking(Calls.call_tool)
