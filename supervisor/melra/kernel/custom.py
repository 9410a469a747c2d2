"""Verifiers that the operator has installed beside MELRA, as entry points in the group `melra.verifiers`."""

import copy
from functools import cache
from importlib.metadata import EntryPoint, entry_points

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.evidence import Custom, EvidenceItem

SECONDS = 60.0
_MAX_THREADS = 40
_THREADS = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("the verifiers' threads", None)


@cache
def installed() -> dict[str, EntryPoint]:
    return {each.name: each for each in entry_points(group="melra.verifiers")}


def require_installed(predicate: Custom) -> None:
    if predicate.verifier not in installed():
        raise MelraError(
            f"evidence_verifier_unavailable:{predicate.verifier}",
            "This MELRA has no such verifier, so nothing was planned.",
            "`melra_capabilities` lists those that it has.",
        )


async def ask(predicate: Custom, result: JsonObject) -> EvidenceItem:
    def call() -> object:
        return installed()[predicate.verifier].load()(dict(predicate.params or {}), copy.deepcopy(result))

    verdict: object = None
    summary = "the verifier could not tell"
    with trio.move_on_after(SECONDS):
        try:
            verdict = await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=_own_threads())
        except (Exception, SystemExit) as error:
            summary = f"the verifier raised {type(error).__name__}"
    decided = isinstance(verdict, bool)
    return EvidenceItem(
        type=f"custom:{predicate.verifier}",
        passed=verdict is True,
        summary=f"the verifier {'agrees' if verdict else 'disagrees'}" if decided else summary,
        strength="execution",
        inconclusive=None if decided else True,
    )


def _own_threads() -> trio.CapacityLimiter:
    """One that never returns keeps its thread, and must not take it from the rest of the supervisor."""
    if (limiter := _THREADS.get()) is None:
        _THREADS.set(limiter := trio.CapacityLimiter(_MAX_THREADS))
    return limiter
