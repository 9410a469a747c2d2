"""A lane from its check-in to its check-out. However it ends, the mesh is told why."""

import logging
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import trio

from melra.contract.errors import MelraError, sole_error
from melra.jail.log import log_under
from melra.jail.running import Ended, Jail, run_jail
from melra.kernel.caller import Caller
from melra.mesh import turns
from melra.mesh.book import Book, find_mesh_home
from melra.mesh.lane import homes
from melra.mesh.lane.confining import confine
from melra.mesh.lane.hooks import Hooks
from melra.mesh.lane.profiles import profile_of
from melra.mesh.records import AgentLease
from melra.store.home import find_home, make_workspace_folder
from melra.store.store import open_store
from melra_executors import hook

_log = logging.getLogger(__name__)

_LEASE_SECONDS = 1.0
_START_ANOTHER = "Close its lease, and start another."


async def live(lease_id: str, environment: Mapping[str, str], stopping: Sequence[signal.Signals]) -> int:
    """Gives the agent's exit code. The `stopping` signals are blocked until now."""
    with trio.open_signal_receiver(*stopping) as signals:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stopping)
        async with open_store(find_mesh_home(environment), environment, create=False) as store:
            book = Book(store, os.getcwd(), Caller.local().owner)
            lease = await book.write(lambda page: turns.check_in(page, lease_id), news=True)
            try:
                exit_code = await _until_stopped(book, lease, environment, signals)
            except Exception as caught:
                await _leave(book, lease, error := _explained(caught))
                raise error from None
            cause = f"{lease.agent_kind} exited with code {exit_code}."
            await _leave(book, lease, MelraError("agent_exited", cause, _START_ANOTHER))
            return exit_code


async def _until_stopped(
    book: Book, lease: AgentLease, environment: Mapping[str, str], signals: AsyncIterator[int]
) -> int:
    async def await_signal() -> None:
        """While the agent runs, the jail takes the signals, and lets it finish."""
        raise _stopped(await anext(signals))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(await_signal)
        nursery.start_soon(_follow_lease, partial(book.read, lambda page: page.find(AgentLease, lease.key)))
        ended = await _run(book, lease, environment)
        nursery.cancel_scope.cancel()
    if ended.stopped_by:
        raise _stopped(ended.stopped_by)
    return ended.exit_code


async def _run(book: Book, lease: AgentLease, environment: Mapping[str, str]) -> Ended:
    log_under(find_home(environment))
    profile = profile_of(lease.agent_kind)
    settings, agent, grants, folders = confine(lease, profile, environment)
    await homes.sweep(book)
    make_workspace_folder(home := homes.home_of(book.store.home, lease.key))
    homes.seed(home, settings.home / "jails" / lease.agent_kind, profile, grants, folders)
    routes = {hook.PATH: Hooks(book, lease.key, profile).take}
    jail = Jail(f"{lease.agent_name}:{lease.key[:8]}", agent, grants, home, "lane", routes)
    return await run_jail(settings, jail, lambda _: None)


async def _follow_lease(look: Callable[[], Awaitable[AgentLease | None]]) -> None:
    """An agent must not outlast the lease that gave it its scopes."""
    while True:
        await trio.sleep(_LEASE_SECONDS)
        # A busy store says nothing of the lease.
        with suppress(MelraError):
            if not ((lease := await look()) and lease.is_live):
                break
    raise MelraError("lease_ended", "Its lease ended, so the agent was stopped.", "Start another.")


async def _leave(book: Book, lease: AgentLease, why: MelraError) -> None:
    """The home goes first, so that it is gone for whoever sees the check-out."""
    homes.remove(homes.home_of(book.store.home, lease.key))
    await book.write(lambda page: turns.check_out(page, lease.key, str(why)), news=True)


def _stopped(number: int) -> MelraError:
    return MelraError("lane_stopped", f"The lane was sent {signal.Signals(number).name}.", _START_ANOTHER)


def _explained(caught: Exception) -> MelraError:
    error = sole_error(caught)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MelraError):
        return error
    if isinstance(error, OSError):
        return MelraError("os_error", f"{error}.", "Mend that, then start the agent again.")
    _log.error("a lane met a fault in MELRA", exc_info=caught)
    fix = "Please report it, with `jails.log` from MELRA's home."
    return MelraError("internal_error", f"MELRA failed: {error!r}.", fix)
