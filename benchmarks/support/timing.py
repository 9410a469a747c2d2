"""Times two contenders in alternating blocks, so that drift in the machine hits both."""

import statistics
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

# Does the work once, checks the outcome, and returns the milliseconds that the work alone took.
Trial = Callable[[], Awaitable[float]]

# Lets what the other contender left running, such as refilling a pool, finish before a block is timed.
QUIET_START_S = 0.25


@dataclass(frozen=True)
class Schedule:
    warm_up_trials: int
    blocks: int
    trials_per_block: int
    gap_s: float = 0


@dataclass(frozen=True)
class Timings:
    samples_ms: list[float]

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms)

    @property
    def p90_ms(self) -> float:
        return statistics.quantiles(self.samples_ms, n=10, method="inclusive")[-1]


async def interleave(first: Trial, second: Trial, schedule: Schedule) -> tuple[Timings, Timings]:
    first_ms: list[float] = []
    second_ms: list[float] = []
    turns = [(first, first_ms), (second, second_ms)]
    for trial, _ in turns:
        await _run_block(trial, schedule.warm_up_trials, gap_s=0)
    for _ in range(schedule.blocks):
        for trial, samples_ms in turns:
            await trio.sleep(QUIET_START_S)
            samples_ms += await _run_block(trial, schedule.trials_per_block, schedule.gap_s)
        # Neither always goes first.
        turns.reverse()
    return Timings(first_ms), Timings(second_ms)


async def _run_block(trial: Trial, count: int, gap_s: float) -> list[float]:
    samples_ms: list[float] = []
    for _ in range(count):
        if samples_ms and gap_s:
            await trio.sleep(gap_s)
        samples_ms.append(await trial())
    return samples_ms
