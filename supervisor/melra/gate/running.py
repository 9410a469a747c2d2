"""Run a gate that has begun: bootstrap, check, and see that the tree has stayed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError, sole_error
from melra.contract.times import stamp
from melra.gate import review
from melra.gate.beginning import Begun
from melra.gate.bootstraps import Bootstraps, drop_unused
from melra.gate.file import milliseconds
from melra.gate.results import BootstrapResult, CheckResult, GateResult
from melra.gate.stage import MIN_TIMEOUT_MS, Stage, Step
from melra.kernel.kernel import Kernel
from melra.kernel.startup import open_kernel
from melra.receipts.signing import Signer

_HEARTBEAT_SECONDS = 10
_ALWAYS_SET = {"CI": "1", "NO_COLOR": "1"}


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


async def run_gate(begun: Begun, progress: Progress) -> Finished:
    layout, repository, stage_folder = begun.layout, begun.repository, begun.settings.home / "gate"
    drop_unused(stage_folder, begun.folder)
    stage = Stage(str(begun.patch.relative_to(stage_folder)))
    async with open_kernel(begun.settings, layout=layout, kinds=[stage.handler]) as kernel:
        kernel.surroundings.pool.expect_a_command()
        result = await _planned(begun)
        stage.tree = result.laid.checked_tree
        progress.planned(result)
        await _Run(begun, kernel, stage, progress).through(result)
        result.moved = await repository.moved()
        if not result.moved and await repository.resolve("HEAD") != result.head:
            result.moved = ["HEAD"]
        result.ended_at = stamp()
        return Finished(result, stage.receipts, kernel.store.keys.signer)


async def _planned(begun: Begun) -> GateResult:
    gate, changed, status = begun.gate, begun.comparison.changed, await begun.status()
    status.require_clean()
    protected = review.protected_among(gate, begun.pinned, changed)
    return GateResult(
        head=begun.head,
        base=begun.base,
        comparison=begun.comparison,
        laid=await begun.laid(),
        gate_file_sha256=begun.gate_file_sha256,
        mode=begun.settings.mode,
        started_at=begun.started_at,
        checks=[
            CheckResult(name, check.argv, reason="No changed path selects it.")
            for name, check in gate.checks.items()
        ],
        protected=protected,
        allowed=begun.order.allow_protected if protected else None,
        tests=review.tests_among(gate, changed),
        untracked=status.untracked,
    )


@dataclass(frozen=True)
class _Run:
    begun: Begun
    kernel: Kernel
    stage: Stage
    progress: Progress

    async def through(self, result: GateResult) -> None:
        begun, gate = self.begun, self.begun.gate
        run_step = partial(self.stage.run, self.kernel)
        changed = [] if result.comparison.has_indirect else result.comparison.changed
        selected = [
            each for each in result.checks if review.is_selected(gate, gate.checks[each.name], changed)
        ]
        bootstraps = Bootstraps(
            begun.layout,
            begun.repository,
            begun.folder,
            run_step,
            begun.order.hosts,
            begun.settings.environment,
        )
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
        deadline = trio.current_time() + begun.order.checking_ms / 1000
        for each in selected:
            check, left_ms = gate.checks[each.name], round((deadline - trio.current_time()) * 1000)
            variables = (
                _ALWAYS_SET | bootstraps.scene.environment | {"MELRA_GATE_BASE": result.base} | check.env
            )
            step = Step(
                "gate.check",
                each.name,
                check.argv,
                str(begun.layout.site.workspace / check.cwd),
                min(milliseconds(check.timeout), max(MIN_TIMEOUT_MS, left_ms)),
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
