"""Keep a workspace's journal within its limits on size and age."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import trio

from melra.contract.times import now, stamp
from melra.policy.model import JournalLimits
from melra.store.store import Records, Store

_LOOK_SECONDS = 3600.0
# The journal is measured again when it has grown by this part of its limit.
_SLACK = 1 / 20
# Weeks of sets can lapse while no supervisor runs, and neither a start nor a lease can wait for them all.
_SETS_AT_ONCE = 200


class Retention:
    def __init__(self, store: Store, workspace: str, limits: Callable[[], JournalLimits]) -> None:
        self._store = store
        self._workspace = workspace
        self._limits = limits
        self._applied: JournalLimits | None = None
        self._added_bytes = 0
        self._due = float("-inf")

    def grew(self, size_bytes: int) -> None:
        self._added_bytes += size_bytes

    async def apply_if_due(self) -> None:
        limits = self._limits()
        if (
            limits == self._applied
            and self._added_bytes <= limits.max_bytes * _SLACK
            and trio.current_time() < self._due
        ):
            return
        self._added_bytes, self._due = 0, trio.current_time() + _LOOK_SECONDS
        self._applied = limits
        oldest = stamp(now() - timedelta(days=limits.max_age_days))
        past = await self._store.read(
            lambda records: records.journal.past_limits(
                self._workspace, limits.max_bytes, oldest, _SETS_AT_ONCE
            )
        )
        for task_id in past:
            await self._store.write(partial(_expire, task_id), durable=False)
            await trio.lowlevel.checkpoint()
        if len(past) == _SETS_AT_ONCE:
            self._due = float("-inf")


def _expire(task_id: str, records: Records) -> None:
    records.journal.expire(task_id)
