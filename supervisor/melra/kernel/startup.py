"""Put a kernel together, and recover what earlier supervisors of its workspace left."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import trio

from melra.contract.errors import MelraError, sole_error
from melra.effects.handler import Handler, Surroundings, Witness
from melra.effects.terminal.jobs import close_abandoned_jobs
from melra.kernel.admission import Admission
from melra.kernel.execution import Execution
from melra.kernel.exposure import refuse_hard_links, refuse_reachable
from melra.kernel.governance import Governance, record_policy
from melra.kernel.kernel import Kernel
from melra.kernel.layout import Layout, lay_out
from melra.kernel.notifying import Notifier
from melra.kernel.planning import Planner
from melra.kernel.proof import prove_boundary
from melra.kernel.recovery import Recovery
from melra.kernel.runs import Runs
from melra.kernel.settings import Settings
from melra.kernel.settling import Settler
from melra.sandbox.pool import open_pool
from melra.store.home import workspace_folder
from melra.store.membership import is_named
from melra.store.store import Records, Store, open_store
from melra.workspace.lane_guard import LaneGuard
from melra.workspace.lock import WorkspaceLock
from melra.workspace.retention import Retention
from melra.workspace.site_lock import SiteLock
from melra.workspace.surveyor import Surveyor

# Past this, recovery goes on beside new work.
_RECOVERY_SECONDS = 8.0


@asynccontextmanager
async def open_kernel(
    settings: Settings,
    *,
    warm: bool = False,
    rehearsal: bool = False,
    keeps_policy: bool = False,
    kinds: Sequence[Callable[[Surroundings], Handler]] | None = None,
    layout: Layout | None = None,
) -> AsyncIterator[Kernel]:
    """`warm` keeps executors started ahead, for a process that will serve many requests.

    A `rehearsal` only decides: it records nothing, and recovers nothing. With `keeps_policy`, and always in
    enforced mode, a policy file that breaks leaves the last good one in force.
    """
    if kinds is None:
        from melra.effects.registry import HANDLERS

        kinds = HANDLERS
    layout = layout or lay_out(settings)
    proves = settings.mode == "enforced" and not rehearsal
    if proves:
        refuse_exposure(settings, layout)
    try:
        async with (
            open_store(settings.home, settings.environment, create=True) as store,
            open_pool(layout.backend, layout.site, layout.patterns) as pool,
            trio.open_nursery() as background,
        ):
            with closing(Surveyor(pool)) as surveyor:
                if warm:
                    pool.warm_up()
                    background.start_soon(surveyor.warm_up)
                surroundings = Surroundings(
                    settings.policy,
                    layout.paths,
                    pool,
                    store,
                    layout.toolchains,
                    layout.patterns["protected"],
                    surveyor,
                    background,
                    _landing(settings, store, background),
                    settings.environment,
                    LaneGuard(settings.lane, surveyor) if settings.lane else None,
                )
                if proves:
                    await prove_boundary(surroundings)
                handlers = {handler.kind: handler for handler in (kind(surroundings) for kind in kinds)}
                surroundings.witnesses = {
                    kind: each for kind, each in handlers.items() if isinstance(each, Witness)
                }
                governance = Governance(settings, surroundings, keeps_policy=keeps_policy)
                async with _assembled(governance, surroundings, handlers, rehearsal=rehearsal) as kernel:
                    yield kernel
                background.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


def _landing(settings: Settings, store: Store, background: trio.Nursery) -> WorkspaceLock:
    folder = workspace_folder(settings.home, settings.workspace)
    if is_named(store.site):
        return SiteLock(folder, store, str(settings.workspace), background)
    return WorkspaceLock(folder)


def refuse_exposure(settings: Settings, layout: Layout) -> None:
    roots = [settings.workspace, *([layout.site.linked.folder] if layout.site.linked else [])]
    refuse_reachable(roots, settings.assets)
    refuse_hard_links(roots, settings.assets_in_files)


@asynccontextmanager
async def _assembled(
    governance: Governance, surroundings: Surroundings, handlers: Mapping[str, Handler], *, rehearsal: bool
) -> AsyncIterator[Kernel]:
    settings = governance.settings
    store, workspace = surroundings.store, str(settings.workspace)
    planner = Planner(surroundings, governance, handlers)
    retention = Retention(store, workspace, lambda: surroundings.policy.journal)
    settler = Settler(surroundings, retention)
    recovery = Recovery(surroundings, settler)
    admission = Admission(store, governance, planner)
    execution = Execution(surroundings, handlers, planner, settler)
    async with trio.open_nursery() as nursery:
        notifier = Notifier(governance, surroundings.background)
        runs = Runs(store, recovery, retention, notifier, nursery)
        try:
            if not rehearsal:
                await store.write(partial(_record_start, settings))
                adopted = await runs.recover()
                with trio.move_on_after(_RECOVERY_SECONDS):
                    for run in adopted:
                        await run.answered.wait()
                with suppress(MelraError):
                    await retention.apply_if_due()
                nursery.start_soon(runs.watch)
            yield Kernel(
                surroundings, workspace, governance, planner, admission, execution, recovery, runs, notifier
            )
        finally:
            # Runs are shielded from this cancel: each stops its effect, and records how it ended.
            settler.closing = True
            runs.cancel_all()
            nursery.cancel_scope.cancel()


def _record_start(settings: Settings, records: Records) -> None:
    close_abandoned_jobs(records, str(settings.workspace))
    record_policy(records, settings)
