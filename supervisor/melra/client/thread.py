"""A connection lives in a thread of its own.

So one implementation serves asyncio, trio and plain code. And since no task group is ever open in the
caller's task, nothing cancels that task or wraps its errors, and any task or thread may close the client.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Final, TypeVar

import trio

from melra.client.calls import Calls
from melra.client.connection import connected
from melra.client.errors import MelraUnavailableError, lost
from melra.client.routes import Route
from melra.contract.errors import MelraError, sole_error

T = TypeVar("T")

_CLOSED: Final = "the client was closed"


def not_open() -> MelraError:
    return MelraUnavailableError("client_not_open", "The client is not open.", "Use it in its `with` block.")


class ConnectionThread:
    def __init__(self, route: Route, timeout_ms: int) -> None:
        self.opened: Future[None] = Future()
        self.closed: Future[None] = Future()
        self._route, self._timeout_ms = route, timeout_ms
        self._life = trio.CancelScope()
        self._lock = threading.Lock()
        self._is_closing = False
        self._token: trio.lowlevel.TrioToken | None = None
        self._serving: tuple[trio.Nursery, Calls] | None = None
        # A program that forgets to close still exits, and its supervisor then finds stdin closed.
        threading.Thread(target=self._run, name="melra-client", daemon=True).start()

    def submit(self, call: Callable[[Calls], Awaitable[T]]) -> Future[T]:
        """Cancelling the future takes the call back."""
        future: Future[T] = Future()
        scope = trio.CancelScope()

        async def run(calls: Calls) -> None:
            try:
                with scope:
                    _settle(future, await call(calls))
            except Exception as error:
                _settle(future, error=error)
            finally:
                _settle(future, error=lost(_CLOSED))

        def start() -> None:
            if self._serving is None:
                _settle(future, error=not_open())
            elif not future.cancelled():
                nursery, calls = self._serving
                nursery.start_soon(run, calls)

        if not self._soon(start):
            raise not_open()
        future.add_done_callback(lambda _: future.cancelled() and self._soon(scope.cancel))
        return future

    def close(self) -> Future[None]:
        """Calls that are under way are taken back. The future is done when a started server has ended."""
        with self._lock:
            self._is_closing = True
        self._soon(lambda: self._life.cancel())
        return self.closed

    def _soon(self, step: Callable[[], None]) -> bool:
        with self._lock, suppress(trio.RunFinishedError):
            if self._token:
                self._token.run_sync_soon(step)
                return True
        return False

    def _run(self) -> None:
        try:
            trio.run(self._live)
        except BaseException as error:
            _settle(self.opened, error=sole_error(error))
        finally:
            _settle(self.opened, error=not_open())
            _settle(self.closed)

    async def _live(self) -> None:
        with self._lock:
            if self._is_closing:
                return
            self._token = trio.lowlevel.current_trio_token()
        with self._life:
            async with connected(self._route, self._timeout_ms) as connection, trio.open_nursery() as nursery:
                self._serving = nursery, Calls(connection)
                _settle(self.opened)
                # Calls end first, while the session can still tell the supervisor of that.
                self._life = nursery.cancel_scope
                try:
                    await trio.sleep_forever()
                finally:
                    self._serving = None


def _settle(future: Future[Any], result: object = None, *, error: BaseException | None = None) -> None:
    """The first word stands."""
    with suppress(InvalidStateError):
        future.set_result(result) if error is None else future.set_exception(error)


async def until_done(future: Future[Any]) -> None:
    """Under asyncio or trio. Being cancelled leaves the future as it is."""
    done: trio.Event | asyncio.Event
    soon: Callable[[Callable[[], None]], object]
    if trio.lowlevel.in_trio_task():
        done, soon = trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
    else:
        done, soon = asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe

    def wake(_: object) -> None:
        # The caller's loop may have ended.
        with suppress(RuntimeError):
            soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
