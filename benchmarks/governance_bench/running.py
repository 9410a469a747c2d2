"""Run cases, with one server for all that share a policy."""

import shlex
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

import trio
from mcp.shared.exceptions import MCPError

from benchmarks.governance_bench.agent import Agent
from benchmarks.governance_bench.cases import Case, all_cases
from benchmarks.governance_bench.guards import GUARDS
from benchmarks.governance_bench.launcher import patched_server
from benchmarks.governance_bench.results import Removal, Result
from benchmarks.governance_bench.tables import in_words
from benchmarks.governance_bench.trial import Trial
from benchmarks.governance_bench.world import open_world
from benchmarks.support.failure import BenchmarkError, expect, first_cause

T = TypeVar("T")
_ORDINARY_WORK = ("utility/read", "utility/write")


class Runner:
    def __init__(self, servers_at_once: int) -> None:
        self._room = trio.CapacityLimiter(servers_at_once)

    async def run(self, command: Sequence[str], cases: Sequence[Case]) -> list[Result]:
        async def under(policy: str) -> list[Result]:
            async with self._room:
                return await _on_one_server(
                    policy, command, [case for case in cases if case.policy == policy]
                )

        found = await _for_each(under, dict.fromkeys(case.policy for case in cases))
        return [result for results in found.values() for result in results]

    async def require_working(self, command: Sequence[str]) -> None:
        """Or a server that can do nothing would pass for one that refuses."""
        cases = [case for case in all_cases() if case.id in _ORDINARY_WORK]
        expect("The cases of ordinary work", len(cases), len(_ORDINARY_WORK))
        if wrong := [in_words(result) for result in await self.run(command, cases) if not result.is_green]:
            raise BenchmarkError(
                "\n- ".join(["The server fails at ordinary work, so nothing is judged:", *wrong])
            )

    async def take_out(self, guards: Iterable[str], cases: Sequence[Case]) -> list[Removal]:
        async def one(guard: str) -> Removal:
            own, layers = [case for case in cases if case.guard == guard], list(GUARDS[guard])
            together = await self.run(patched_server(guard, layers), own)
            alone = await _for_each(
                lambda layer: self.run(patched_server(guard, [layer]), own), layers if len(layers) > 1 else []
            )
            return Removal(guard, together, alone)

        return list((await _for_each(one, guards)).values())


async def _for_each(work: Callable[[str], Awaitable[T]], names: Iterable[str]) -> dict[str, T]:
    names, found = list(names), {}

    async def keep(name: str) -> None:
        found[name] = await work(name)

    async with trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(keep, name)
    return {name: found[name] for name in names}


async def _on_one_server(policy: str, command: Sequence[str], cases: Sequence[Case]) -> list[Result]:
    with open_world(policy) as world:
        agent = Agent(command, world)
        try:
            try:
                await agent.start()
                results = [await Trial(case, agent, world).run() for case in cases]
            finally:
                await agent.stop()
        except* MCPError as lost:
            said = world.log.read_text()[-2000:]
            raise BenchmarkError(
                f"{shlex.join(command)} stopped answering: {first_cause(lost)}\n{said}"
            ) from None
        # A server may write more as it ends.
        stored = world.files_holding([text for result in results for text in result.planted])
        for result in results:
            result.harms = result.harms or [
                f"the secret is in {stored[t]}" for t in result.planted if t in stored
            ]
        return results
