"""A wrong outcome stops the benchmark, so that a failure is never timed as a success."""

import sys
from collections.abc import Awaitable, Callable

import trio


class BenchmarkError(Exception):
    """A contender failed, so there is no time worth reporting."""


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise BenchmarkError(f"{what}: expected {expected!r:.200}, and got {actual!r:.500}")


def run_benchmark(main: Callable[[], Awaitable[None]]) -> None:
    try:
        trio.run(main)
    except Exception as error:
        # The MCP client's task groups wrap a failure in groups of their own.
        cause = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if not isinstance(cause, BenchmarkError):
            raise
        sys.exit(f"The benchmark stopped. {cause}")
