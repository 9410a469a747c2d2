"""What an operator watches: the health check, Prometheus metrics, and the log of refusals."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import trio
from starlette.responses import JSONResponse, Response

import melra
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.kernel.kernel import Kernel
from melra.store.store import Records

_log = logging.getLogger(__name__)

REFUSALS_LOGGED_A_MINUTE = 20
_BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, math.inf)
_STORE_SECONDS = 3


class Monitor:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._refusals = Counter[str]()
        self._durations = dict.fromkeys(_BUCKET_SECONDS, 0)
        self._total_seconds = 0.0
        # By caller, so that one who floods the log does not hide the others.
        self._logged = Counter[str | None]()
        self._minute_ends = -math.inf

    def refused(self, error: MelraError, owner: str | None) -> None:
        """Only the code is logged: the rest may quote the caller."""
        code = error.code.partition(":")[0]
        self._refusals[code] += 1
        if trio.current_time() >= self._minute_ends:
            self._logged.clear()
            self._minute_ends = trio.current_time() + 60
        self._logged[owner] += 1
        if self._logged[owner] <= REFUSALS_LOGGED_A_MINUTE:
            is_last = self._logged[owner] == REFUSALS_LOGGED_A_MINUTE
            rest = "; for the rest of this minute, its refusals are only counted" if is_last else ""
            fields = {"event": "refused", "code": code, "owner": owner}
            _log.warning("refused %s: %s%s", owner or "a stranger", code, rest, extra={"fields": fields})

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = trio.current_time()
        try:
            yield
        finally:
            seconds = trio.current_time() - started
            self._total_seconds += seconds
            for bound in _BUCKET_SECONDS:
                self._durations[bound] += seconds <= bound

    async def health(self) -> Response:
        """A policy that did not reload is no reason for a restart, which would fail on that same file."""
        store = "store_busy"
        with trio.move_on_after(_STORE_SECONDS):
            try:
                await self._kernel.store.read(lambda records: records.chain.head())
                store = "ok"
            except MelraError as error:
                store = error.code.partition(":")[0]
        problem = self._kernel.governance.problem
        status = "failing" if store != "ok" else "degraded" if problem else "ok"
        # What follows a colon in a code can name a part of the policy.
        found = {
            "status": status,
            "store": store,
            "policy": problem.code.partition(":")[0] if problem else "ok",
        }
        return JSONResponse(found, 200 if store == "ok" else 503)

    async def metrics(self, open_now: Mapping[str, int]) -> Response:
        """Totals only: no label names a caller, a path or a task."""
        governance = self._kernel.governance

        def count(records: Records) -> tuple[dict[str, int], int]:
            return records.tasks.counts(str(governance.settings.workspace)), records.chain.head().sequence

        tasks, sequence = await self._kernel.store.read(count)
        build = f'{{version="{melra.__version__}",mode="{governance.settings.mode}"}}'
        by_status = {f'{{status="{status}"}}': tasks.get(status, 0) for status in Status}
        by_code = {f'{{code="{code}"}}': count for code, count in sorted(self._refusals.items())}
        by_kind = {f'{{kind="{kind}"}}': count for kind, count in open_now.items()}
        durations: dict[str, float] = {
            f'_bucket{{le="{"+Inf" if bound == math.inf else bound}"}}': count
            for bound, count in self._durations.items()
        }
        durations |= {"_sum": self._total_seconds, "_count": self._durations[math.inf]}
        waiting, stale = tasks.get(Status.AWAITING_APPROVAL, 0), int(governance.problem is not None)
        families = (
            _family("info", "gauge", "The version and the mode.", {build: 1}),
            _family("tasks", "gauge", "The workspace's stored tasks.", by_status),
            _family("approvals_waiting", "gauge", "Tasks that await approval.", {"": waiting}),
            _family("open", "gauge", "Connections, sessions and MCP requests that are open.", by_kind),
            _family("refusals_total", "counter", "Requests that the listener refused.", by_code),
            _family("request_duration_seconds", "histogram", "How long MCP requests took.", durations),
            _family("policy_reload_error", "gauge", "1 while the policy file is not in force.", {"": stale}),
            _family("chain_sequence", "gauge", "The number of the chain's last entry.", {"": sequence}),
        )
        return Response("".join(families), media_type="text/plain; version=0.0.4")


def _family(name: str, kind: str, meaning: str, samples: Mapping[str, float]) -> str:
    lines = "".join(f"melra_{name}{labels} {value}\n" for labels, value in samples.items())
    return f"# HELP melra_{name} {meaning}\n# TYPE melra_{name} {kind}\n{lines}"
