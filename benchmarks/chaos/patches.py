"""Changes to one supervisor, made after it has been forked. The product has no switch for any of them."""

import os
import sqlite3
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from datetime import datetime, tzinfo
from multiprocessing.sharedctypes import RawValue
from typing import Any
from unittest.mock import AsyncMock, patch

# Shared with every fork.
clock_offset_s = RawValue("q", 0)


def _replace(target: str, new: object) -> None:
    """Fails if the product no longer has the target."""
    patch(f"melra.{target}", new).start()


def _after(owner: type, method: str, then: Callable[[], object]) -> None:
    real: Callable[..., Awaitable[object]] = getattr(owner, method)

    async def followed(*arguments: Any, **options: Any) -> object:
        result = await real(*arguments, **options)
        then()
        return result

    setattr(owner, method, followed)


def jumping_clock() -> None:
    real_ns = time.time_ns
    time.time_ns = lambda: real_ns() + clock_offset_s.value * 10**9
    time.time = lambda: time.time_ns() / 1e9

    class Shifted(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> datetime:
            return datetime.fromtimestamp(time.time(), tz)

    _replace("contract.times.datetime", Shifted)


def short_wait_for_a_lock() -> None:
    _replace("store.sqlite.BUSY_SECONDS", 0.5)


# The rest are faults, planted to show that each counter can count.


def forget_idempotency_keys() -> None:
    _replace("kernel.planning.Idempotency", lambda *_: None)


def record_a_landing_as_failed() -> None:
    from melra.contract.errors import MelraError

    error = MelraError("planted", "It was planted.", "None.")
    _replace("kernel.settling.Settler.verify", lambda self, run, progress, _: self.fail(run, progress, error))


def drop_receipts() -> None:
    from melra.kernel.kernel import Kernel

    def drop() -> None:
        with closing(sqlite3.connect(f"{os.environ['MELRA_HOME']}/melra.sqlite", timeout=60)) as store, store:
            store.execute("DELETE FROM chain_entries WHERE type = 'receipt'")

    _after(Kernel, "execute", drop)


def neither_land_nor_look() -> None:
    _replace("kernel.settling.land", AsyncMock())
    _replace("kernel.settling.gather_evidence", AsyncMock(return_value=[]))


def land_half() -> None:
    from melra_executors.pipe import frame

    def halved(message: dict[str, Any], *blob: bytes) -> bytes:
        if changes := message.get("changes"):
            message = message | {"changes": changes[: len(changes) // 2]}
        return frame(message, *blob)

    _replace("workspace.landing.frame", halved)


def leave_a_process() -> None:
    subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def raise_once() -> None:
    from melra.kernel.kernel import Kernel

    errors = [RuntimeError("planted")]

    def fail() -> None:
        if errors:
            raise errors.pop()

    _after(Kernel, "execute", fail)
