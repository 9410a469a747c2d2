"""A wrong outcome stops the benchmark, so that a failure is never timed as a success."""

import sys
from collections.abc import Awaitable, Callable

import trio


class BenchmarkError(Exception):
    """A contender failed, so there is no time worth reporting."""


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise BenchmarkError(f"{what}: expected {expected!r:.200}, and got {actual!r:.500}")


def first_cause(error: BaseException) -> BaseException:
    """The MCP client's task groups wrap a failure in groups of their own."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def run_benchmark(main: Callable[[], Awaitable[None]]) -> None:
    try:
        trio.run(main)
    except Exception as error:
        if not isinstance(cause := first_cause(error), BenchmarkError):
            raise
        sys.exit(f"The benchmark stopped. {cause}")
