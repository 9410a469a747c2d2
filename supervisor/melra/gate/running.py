"""Run a gate: settle what is checked, bootstrap, check, and see that the tree has stayed."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError, sole_error
from melra.contract.times import stamp
from melra.gate import review
from melra.gate.bootstraps import Bootstraps, drop_unused
from melra.gate.file import NAME, GateFile, digest_of, milliseconds, parse_gate_file
from melra.gate.repository import Repository, open_repository
from melra.gate.results import BootstrapResult, CheckResult, GateResult
from melra.gate.setting import gate_layout
from melra.gate.stage import Stage, Step
from melra.kernel.exposure import refuse_reachable
from melra.kernel.kernel import Kernel
from melra.kernel.layout import Layout
from melra.kernel.settings import Settings
from melra.kernel.startup import open_kernel
from melra.receipts.signing import Signer
from melra.sandbox.layers import Layers

_HEARTBEAT_SECONDS = 10
_ALWAYS_SET = {"CI": "1", "NO_COLOR": "1"}


@dataclass(frozen=True)
class Order:
    base: str
    merge: bool = False
    allow_protected: str | None = None
    # For bootstraps, besides those that the gate file names: a mirror.
    hosts: Sequence[str] = ()


class Progress(Protocol):
    def planned(self, result: GateResult) -> None: ...

    def working(self, name: str, seconds: int) -> None: ...

    def bootstrapped(self, result: BootstrapResult) -> None: ...

    def checked(self, result: CheckResult) -> None: ...


class Finished(NamedTuple):
    result: GateResult
    receipts: list[JsonObject]
    # The home's.
    signer: Signer


async def run_gate(settings: Settings, order: Order, progress: Progress) -> Finished:
    """Raises if it cannot tell what to check. `settings` are from `gate_settings`."""
    try:
        refuse_reachable([settings.workspace], [("data", str(settings.home))])
    except MelraError as error:
        raise MelraError(
            "gate_home_inside_checkout", "MELRA's home lies in the checkout.", error.fix
        ) from None
    layout, stage_folder = gate_layout(settings), settings.home / "gate"
    for folder in (settings.home, stage_folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with closing(Layers(stage_folder)) as own:
        own.sweep()
        drop_unused(stage_folder, own.folder)
        (patch := own.folder / "patch").mkdir()
        stage = Stage(str(patch.relative_to(stage_folder)))
        async with (
            open_repository(
                layout.site, settings.environment["PATH"], layout.toolchains.environment, patch
            ) as repository,
            open_kernel(settings, layout=layout, kinds=[stage.handler]) as kernel,
        ):
            gate, result = await _plan(repository, order, settings)
            stage.tree = result.laid.checked_tree
            progress.planned(result)
            await _Run(kernel, layout, stage, repository, own.folder, order, progress).through(gate, result)
            result.moved = await repository.moved() or ["HEAD"] * (
                await repository.resolve("HEAD") != result.head
            )
            result.ended_at = stamp()
            return Finished(result, stage.receipts, kernel.store.keys.signer)


async def _plan(repository: Repository, order: Order, settings: Settings) -> tuple[GateFile, GateResult]:
    started_at = stamp()
    head, base = await repository.resolve("HEAD"), await repository.resolve(order.base)
    untracked = await repository.require_clean()
    comparison = await repository.compare(head, base, merge=order.merge)
    content = await repository.gate_file(order.base)
    gate, changed = parse_gate_file(content, f"the base's {NAME}"), comparison.changed
    protected = review.protected_among(gate, changed)
    return gate, GateResult(
        head,
        base,
        comparison,
        await repository.lay(gate.pinned),
        digest_of(content),
        settings.mode,
        started_at,
        [
            CheckResult(name, check.argv, reason="No changed path selects it.")
            for name, check in gate.checks.items()
        ],
        protected,
        order.allow_protected if protected else None,
        review.tests_among(gate, changed),
        untracked,
    )


@dataclass(frozen=True)
class _Run:
    kernel: Kernel
    layout: Layout
    stage: Stage
    repository: Repository
    folder: Path
    order: Order
    progress: Progress

    async def through(self, gate: GateFile, result: GateResult) -> None:
        changed, run_step = result.comparison.changed, partial(self.stage.run, self.kernel)
        selected = [
            each for each in result.checks if review.is_selected(gate, gate.checks[each.name], changed)
        ]
        bootstraps = Bootstraps(self.layout, self.repository, self.folder, run_step, self.order.hosts)
        for name, declared in gate.bootstraps.items() if selected else ():
            result.bootstraps.append(made := BootstrapResult(name, declared.kind, declared.lock))
            try:
                async with self._heartbeat(name):
                    await bootstraps.provide(declared, made)
            except MelraError as error:
                made.error = error
            self.progress.bootstrapped(made)
            if made.error:
                for each in selected:
                    each.reason = "A bootstrap failed."
                return
        for each in selected:
            check = gate.checks[each.name]
            variables = (
                _ALWAYS_SET | bootstraps.scene.environment | {"MELRA_GATE_BASE": result.base} | check.env
            )
            step = Step(
                "gate.check",
                each.name,
                check.argv,
                str(self.layout.site.workspace / check.cwd),
                milliseconds(check.timeout),
                replace(bootstraps.scene, environment=variables),
                evidence=[item.to_json() for item in check.evidence],
            )
            async with self._heartbeat(each.name):
                each.conclude(await run_step(step))
            self.progress.checked(each)

    @asynccontextmanager
    async def _heartbeat(self, name: str) -> AsyncIterator[None]:
        async def beat() -> None:
            for seconds in range(0, 1 << 20, _HEARTBEAT_SECONDS):
                self.progress.working(name, seconds)
                await trio.sleep(_HEARTBEAT_SECONDS)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(beat)
                yield
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise sole_error(group) from None
