"""Each owner's desktop, and the jobs that are on it."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

import trio

from melra.contract.canonical import JsonObject
from melra.contract.effect import PRIVATE_DISPLAY, Footprint
from melra.contract.errors import MelraError
from melra.effects.desktop import host, real
from melra.effects.desktop.replies import Expectation, Greeting
from melra.effects.handler import Surroundings
from melra.effects.kept import Kept
from melra.policy.lane_refusals import not_for_lanes
from melra.sandbox.channel import ExecutorFault, Reply
from melra.sandbox.process import Sandbox

MAX_DESKTOPS = 8
IDLE_SECONDS = 300
# The executor gives an action five seconds to clean up.
_CANCEL_SECONDS = 10.0
# X11 keeps no program from reading another's windows, or from typing into them. So the jobs of one desktop
# have these in common. The rest of a footprint, any job may have for the asking.
_POWERS = ("direct", "hosts", "ports", "credentials", "reveal")


def _powers(footprint: Footprint) -> dict[str, set[object]]:
    return {name: set(getattr(footprint, name) or ()) for name in _POWERS}


@dataclass
class Desktop:
    sandbox: Sandbox
    display: str
    surroundings: Surroundings
    jobs: list[Footprint] = field(default_factory=list)
    # Those of the jobs that it has had. What they left behind is for their like alone.
    powers: dict[str, set[object]] | None = None
    # The task that has the turn, and what it has typed.
    task_id: str = ""
    typed: Expectation | None = None

    @property
    def reach(self) -> Footprint:
        """Input can make a program do all that its job is able to."""
        if not self.jobs:
            return Footprint(display=self.display)
        scratch = sorted({path for job in self.jobs for path in job.scratch or ()})
        shared = self.jobs[0].model_dump(include={"read", "display", *_POWERS})
        return Footprint(**shared, scratch=scratch or None)

    def is_within(self, footprint: Footprint) -> bool:
        return not self.jobs or self.powers == _powers(footprint)

    async def ask(
        self, model: type[Reply], request: JsonObject, on_refusal: Callable[[], None] = lambda: None
    ) -> tuple[Reply, bytes]:
        """A refusal, even of an action that was cancelled, means that no input was given."""
        channel, connections = self.sandbox.channel, real.Connections()
        with ExitStack() as closing:
            try:
                if self.display != PRIVATE_DISPLAY:
                    environment = self.surroundings.environment
                    connections = await trio.to_thread.run_sync(
                        real.connect, self.display, environment, closing
                    )
            except BaseException:
                on_refusal()
                raise
            given = {"cookie": connections.cookie.hex(), "handed": list(connections.lines)}
            # Half a request would spoil the pipe for those after it.
            with trio.CancelScope(shield=True):
                await channel.send({**request, **given, "type": "act", "ocr": host.ocr_program()})
                for line in connections.lines.values():
                    await channel.hand_over(line.fileno())
        try:
            return await self._answer(model, on_refusal)
        except trio.Cancelled:
            await self._cancel(model, on_refusal)
            raise

    async def _answer(self, model: type[Reply], on_refusal: Callable[[], None]) -> tuple[Reply, bytes]:
        try:
            return await self.sandbox.channel.result(model)
        except ExecutorFault:
            self.sandbox.kill()
            raise
        except MelraError:
            on_refusal()
            raise

    async def _cancel(self, model: type[Reply], on_refusal: Callable[[], None]) -> None:
        """The action alone is ended if that can be done, since the programs would end with the desktop."""
        with trio.move_on_after(_CANCEL_SECONDS, shield=True) as waiting, suppress(MelraError):
            await self.sandbox.channel.send({"type": "cancel"})
            await self._answer(model, on_refusal)
        if waiting.cancelled_caught:
            self.sandbox.kill()


class Desktops:
    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self.kept = Kept[Desktop](
            surroundings,
            "desktop",
            most=MAX_DESKTOPS,
            idle_seconds=IDLE_SECONDS,
            is_busy=lambda desktop: bool(desktop.jobs),
        )

    def obstacle(self, owner: str, capability: str) -> MelraError | None:
        policy, environment = self._surroundings.policy, self._surroundings.environment
        return host.why_unavailable(policy, environment, capability) or self.kept.lack_of_room(owner)

    def reach(self, owner: str) -> Footprint:
        display, desktop = host.display_of(self._surroundings.policy), self.kept.find(owner)
        return desktop.reach if desktop and desktop.display == display else Footprint(display=display)

    def turn(
        self, owner: str, display: str, fits: Callable[[Desktop], bool] = lambda _: True
    ) -> AbstractAsyncContextManager[Desktop]:
        @asynccontextmanager
        async def opened() -> AsyncIterator[Desktop]:
            async with self._surroundings.pool.apart("desktop") as sandbox:
                if display == PRIVATE_DISPLAY:
                    await sandbox.channel.send({"type": "start", "programs": host.servers()})
                    await sandbox.channel.result(Greeting)
                yield Desktop(sandbox, display, self._surroundings)

        return self.kept.turn(owner, opened, lambda desktop: desktop.display == display and fits(desktop))

    def require_place_for(self, owner: str, job: Footprint) -> None:
        if self._surroundings.guard:
            raise not_for_lanes("computer")
        if self._surroundings.policy.unsafe_real_display:
            raise MelraError(
                "computer_jobs_unavailable",
                "The desktop is the user's real display, on which a job would be out of its sandbox.",
                "Ask the user to start the program.",
            )
        if refusal := self.obstacle(owner, "jobs"):
            raise refusal
        desktop = self.kept.find(owner)
        if desktop and not desktop.is_within(job):
            raise MelraError(
                "desktop_footprint_differs",
                "Programs on one desktop can drive each other, and a job there has other rights.",
                "Give it the same `writes`, `hosts`, `credentials` and `reveal`, or stop the others first.",
            )

    @asynccontextmanager
    async def hosting(self, owner: str, sandbox: Sandbox, job: Footprint) -> AsyncIterator[None]:
        """Give a job's sandbox, which has no request yet, a line to its owner's desktop."""

        def fits(desktop: Desktop) -> bool:
            return bool(desktop.jobs) or desktop.powers in (None, _powers(job))

        async with self.turn(owner, PRIVATE_DISPLAY, fits) as desktop:
            self.require_place_for(owner, job)
            ends = socket.socketpair()
            # A cancellation in the middle of a turn would end the desktop, and the other jobs' programs.
            with ends[0], ends[1], trio.CancelScope(shield=True):
                for channel, order, end in zip(
                    (desktop.sandbox.channel, sandbox.channel), ("admit", "desktop"), ends, strict=True
                ):
                    await channel.send({"type": order})
                    await channel.hand_over(end.fileno())
                await desktop.sandbox.channel.receive("result")
            desktop.powers = _powers(job)
            desktop.jobs.append(job)
        try:
            yield
        finally:
            desktop.jobs.remove(job)
