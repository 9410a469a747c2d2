"""Put a kernel together, and recover what earlier supervisors of its workspace left."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import trio

import melra
import melra_executors
import melra_profiles
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError, sole_error
from melra.effects.handler import Handler, Surroundings
from melra.effects.registry import HANDLERS
from melra.effects.terminal.jobs import close_abandoned_jobs
from melra.kernel.admission import Admission
from melra.kernel.caller import Caller
from melra.kernel.execution import Execution
from melra.kernel.kernel import Kernel
from melra.kernel.planning import Planner
from melra.kernel.recovery import Recovery
from melra.kernel.runs import Runs
from melra.kernel.settings import UNHINGED_WARNING, Settings
from melra.kernel.settling import Settler
from melra.policy import defaults
from melra.receipts.redaction import redact_text
from melra.sandbox.backend import Backend, Site
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.pool import open_pool
from melra.sandbox.unconfined import UnsafeUnconfined
from melra.store.store import Records, open_store
from melra.toolchains.finding import Toolchains, find_ripgrep, find_toolchains, host_toolchains
from melra.workspace.linked import find_linked_git
from melra.workspace.paths import Paths
from melra.workspace.retention import Retention
from melra.workspace.surveyor import Surveyor
from melra.workspace.verifier import Verifier
from melra_executors.patterns import literal


@asynccontextmanager
async def open_kernel(
    settings: Settings,
    *,
    warm: bool = False,
    rehearsal: bool = False,
    kinds: Sequence[Callable[[Surroundings], Handler]] = HANDLERS,
) -> AsyncIterator[Kernel]:
    """`warm` keeps executors started ahead, for a process that will serve many requests.

    A `rehearsal` only decides: it records nothing, and recovers nothing.
    """
    policy, environment = settings.policy, settings.environment
    site, toolchains = _site_of(settings)
    backend: Backend = Bubblewrap(site, environment.get("PATH", os.defpath))
    backend = UnsafeUnconfined(site) if policy.sandbox.backend == "none" else backend
    protected = [*defaults.PROTECTED, *policy.sandbox.protected, *_own_files(settings)]
    patterns = {
        "protected": protected,
        "hidden": policy.hidden_patterns,
        "scratch": [*defaults.SCRATCH, *policy.sandbox.scratch],
        "scratchIfIgnored": defaults.SCRATCH_IF_IGNORED,
    }
    try:
        async with (
            open_store(settings.home, environment, create=True) as store,
            open_pool(backend, site, patterns) as pool,
            trio.open_nursery() as background,
        ):
            with closing(Surveyor(pool)) as surveyor:
                if warm:
                    pool.warm_up()
                    background.start_soon(surveyor.warm_up)
                paths = Paths(site, policy.hidden_patterns)
                surroundings = Surroundings(
                    policy, paths, pool, store, toolchains, protected, surveyor, background
                )
                handlers = {handler.kind: handler for handler in (kind(surroundings) for kind in kinds)}
                async with _assembled(settings, surroundings, handlers, rehearsal=rehearsal) as kernel:
                    yield kernel
                background.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


def _site_of(settings: Settings) -> tuple[Site, Toolchains]:
    sandbox, environment, workspace = settings.policy.sandbox, settings.environment, settings.workspace
    # Relative to the policy file, as `workspaceRoot` is.
    base = settings.policy_path.parent if settings.policy_path else settings.home
    listed = tuple(Path(os.path.normpath(base / os.path.expanduser(path))) for path in sandbox.read_only)
    linked = find_linked_git(workspace, settings.home)
    git_folder = linked.folder / "worktrees" / linked.name if linked else workspace / ".git"
    if sandbox.backend == "none":
        toolchains = host_toolchains(environment)
    else:
        toolchains = find_toolchains(environment, workspace, settings.home, git_folder, listed)
    site = Site(
        workspace,
        settings.home,
        settings.aliases,
        listed,
        sandbox.limits.memory_bytes or Site.private_bytes,
        toolchains.furnishings,
        linked,
        find_ripgrep(environment, workspace),
    )
    return site, toolchains


@asynccontextmanager
async def _assembled(
    settings: Settings, surroundings: Surroundings, handlers: Mapping[str, Handler], *, rehearsal: bool
) -> AsyncIterator[Kernel]:
    store, policy, workspace = surroundings.store, settings.policy, str(settings.workspace)
    verifier = Verifier(surroundings.pool, surroundings.paths)
    planner = Planner(store, policy, workspace, handlers, verifier)
    retention = Retention(store, workspace, policy.journal)
    settler = Settler(surroundings, verifier, retention)
    recovery = Recovery(store, workspace, settler, verifier)
    admission, execution = Admission(store, policy, planner), Execution(policy, handlers, settler)
    try:
        async with trio.open_nursery() as nursery:
            runs = Runs(store, recovery, retention, nursery)
            try:
                if not rehearsal:
                    await store.write(lambda records: _record_start(records, settings, planner.policy_digest))
                    for run in await runs.recover():
                        await run.answered.wait()
                    with suppress(MelraError):
                        await retention.apply_if_due()
                    nursery.start_soon(runs.watch)
                description = _describe(settings, handlers)
                yield Kernel(store, workspace, description, planner, admission, execution, recovery, runs)
            finally:
                # Runs are shielded from this cancel: each stops its effect, and records how it ended.
                settler.closing = True
                runs.cancel_all()
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


def _own_files(settings: Settings) -> list[str]:
    """MELRA's policy and code, where they lie in the workspace: the next supervisor will obey them."""
    packages = (
        os.path.dirname(str(package.__file__)) for package in (melra, melra_executors, melra_profiles)
    )
    own = [sys.prefix, sys.base_prefix, *packages, str(settings.policy_path or settings.home)]
    real = {Path(os.path.realpath(path)) for path in own} | {Path(path) for path in own}
    return sorted(
        literal(str(p.relative_to(settings.workspace))) for p in real if settings.workspace in p.parents
    )


def _record_start(records: Records, settings: Settings, policy_digest: str) -> None:
    workspace = str(settings.workspace)
    close_abandoned_jobs(records, workspace)
    last = records.chain.last_policy(workspace)
    if last is None or last.get("policyDigest") != policy_digest:
        loaded = {
            "policyDigest": policy_digest,
            "policyVersion": settings.policy.version,
            "source": redact_text(str(settings.policy_path or "defaults")),
            "unhinged": settings.policy.unhinged,
        }
        records.chain.add("policy", workspace, Caller.local().owner, loaded)


def _describe(settings: Settings, handlers: Mapping[str, Handler]) -> JsonObject:
    policy = settings.policy
    shown = policy.to_json()
    as_written = (
        *(
            "version",
            "preset",
            "mode",
            "unhinged",
            "mutations",
            "approvals",
            "allowedCommands",
            "deniedTraits",
        ),
        *("circuitBreaker", "allowedDomains", "allowLocalhost", "popups"),
    )
    described = {name: shown[name] for name in as_written} | {
        "workspaceRoot": str(settings.workspace),
        "defaultPosture": "unhinged" if policy.unhinged else "read-only",
        "sandbox": {"backend": policy.sandbox.backend, "limits": shown["sandbox"]["limits"]},
        "capabilityGrants": len(policy.capabilities),
        "capabilityMode": "granted-only" if policy.capabilities else "ungranted",
        "meteredGrants": sum(bool(grant.max_operations or grant.provider) for grant in policy.capabilities),
        "credentials": list(policy.credentials),
        "telemetry": "off",
    }
    if policy.unhinged:
        described["unhingedWarning"] = UNHINGED_WARNING
    return {"operations": {kind: list(each.actions) for kind, each in handlers.items()}, "policy": described}
