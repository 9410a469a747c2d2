"""This supervisor's jobs. Each is under a lease, and its end is an entry of the chain."""

import time
from collections import Counter
from contextlib import suppress

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.operations import TerminalOperation
from melra.contract.times import stamp
from melra.effects.handler import Attempt, Surroundings
from melra.effects.terminal.job import Job, Started
from melra.effects.terminal.launching import Launch
from melra.receipts.redaction import redact, redact_text
from melra.store.database import StoreUnavailable
from melra.store.leases import RENEW_SECONDS, Lease, LeaseLost
from melra.store.store import Records
from melra.workspace.grafting import keep_caches

# For each owner.
MAX_RUNNING = 16
# Of those that have ended, for all owners together.
MAX_REMEMBERED = 64
_PREFIX = "job:"
_LOOK_SECONDS = 0.25
# Where each look is a walk of the workspace, the next waits this many times as long.
_REST_FACTOR = 10
# CLOCK_REALTIME_COARSE, from which files are stamped.
_FILE_CLOCK = 5
_SUPERVISOR_STOPPED = "terminal_supervisor_stopped"
_NEVER_TOLD = MelraError("terminal_start_unrecorded", "Its start could not be recorded.", "Start it again.")


class Jobs:
    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._store = surroundings.store
        self._workspace = surroundings.paths.root
        self._jobs: dict[str, Job] = {}
        self._running: Counter[str] = Counter()

    def find(self, job_id: str | None, owner: str) -> Job:
        job = self._jobs.get((job_id or "").lower())
        if job is None or job.owner != owner:
            raise MelraError(
                "terminal_job_not_found",
                "This supervisor has no such job. A job ends with the one that started it.",
                f"Check `jobId`, or start the job again.{self._listed(owner)}",
            )
        return job

    def lack_of_room(self, owner: str) -> MelraError | None:
        if self._running[owner] < MAX_RUNNING:
            return None
        fix = f"Stop one of them.{self._listed(owner)}"
        return MelraError("terminal_too_many_jobs", f"{MAX_RUNNING} jobs are running.", fix)

    def _listed(self, owner: str) -> str:
        """For a caller that has lost the ids."""
        jobs = [job for job in self._jobs.values() if job.running and job.owner == owner]
        named = ", ".join(f"{job.id} ({job.launch.operation.command})" for job in jobs)
        return f" Running: {named}." if named else ""

    async def start(self, attempt: Attempt, operation: TerminalOperation) -> Job:
        launch = await Launch.prepare(self._surroundings, operation, attempt.plan.effect.footprint)
        job: Job | MelraError = await self._surroundings.background.start(self._host, attempt, launch)
        if isinstance(job, MelraError):
            raise job

        async def end_if_untold(kind: type[BaseException] | None, *_: object) -> None:
            if kind:
                job.kill(_NEVER_TOLD)
                await job.wait()

        # If no outcome can be recorded, the caller gets an error in place of the job's id.
        attempt.resources.push_async_exit(end_if_untold)
        return job

    async def _host(
        self,
        attempt: Attempt,
        launch: Launch,
        task_status: trio.TaskStatus[Job | MelraError] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        if refusal := self.lack_of_room(attempt.owner):
            task_status.started(refusal)
            return
        self._running[attempt.owner] += 1
        lease = job = None
        try:
            # Or a cancellation could leave a lease that nobody knows of.
            with trio.CancelScope(shield=True):
                lease = await self._store.write(
                    lambda records: records.leases.acquire(
                        _PREFIX + attempt.task_id, self._workspace, attempt.owner
                    ),
                    durable=False,
                )
            if lease is None:
                raise MelraError("terminal_job_exists", "That job has been started.", "Ask for its status.")
            async with (
                self._surroundings.pool.command(queued=False) as sandbox,
                launch.connected(attempt, sandbox) as launch,
                launch.on_its_desktop(attempt.owner, sandbox),
            ):
                since = time.clock_gettime_ns(_FILE_CLOCK)
                reply, _ = await launch.begin(attempt, sandbox, "started")
                started = sandbox.channel.checked(Started, reply)
                launch.report(attempt, sandbox, bound=started.bound)
                # The last moment at which the task's cancellation, or its budget, ends the job with it.
                await attempt.checkpoint(attempt)
                await trio.lowlevel.checkpoint()
                job = Job(attempt.task_id, attempt.owner, launch, sandbox, started.pid, since)
                self._jobs[job.id], job.report = job, attempt.sandbox
                task_status.started(job)
                await self._attend(job, lease)
        except MelraError as error:
            if job is None:
                task_status.started(error)
        finally:
            self._running[attempt.owner] -= 1
            with trio.CancelScope(shield=True):
                await self._record_end(lease, job)

    def _remember_as_last_to_end(self, job: Job) -> None:
        self._jobs[job.id] = self._jobs.pop(job.id)
        ended = [each.id for each in self._jobs.values() if not each.running]
        for job_id in ended[:-MAX_REMEMBERED]:
            del self._jobs[job_id]

    async def _attend(self, job: Job, lease: Lease) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._guard, job, lease)
                await job.follow()
                nursery.cancel_scope.cancel()
        except BaseException:
            job.kill(MelraError(_SUPERVISOR_STOPPED, "The supervisor stopped.", "Start the job again."))
            raise
        await job.sandbox.end()
        if job.ending and not job.ending.ended_by and job.ending.status >= 0:
            await keep_caches(self._surroundings.pool, job.sandbox.layers, self._surroundings.landing)

    async def _guard(self, job: Job, lease: Lease) -> None:
        renewed, rest = trio.current_time(), 0.0
        try:
            while True:
                await trio.sleep(max(_LOOK_SECONDS, min(rest, RENEW_SECONDS)))
                if trio.current_time() - renewed > RENEW_SECONDS:
                    renewed = trio.current_time()
                    with suppress(StoreUnavailable):
                        if not await self._store.write(lambda r: r.leases.renew(lease), durable=False):
                            raise LeaseLost(lease)
                began = trio.current_time()
                await job.require_nothing_newly_hidden()
                rest = (trio.current_time() - began) * _REST_FACTOR
        except MelraError as error:
            job.kill(error)

    async def _record_end(self, lease: Lease | None, job: Job | None) -> None:
        ended_at, traffic = stamp(), job and job.launch.gateway and job.launch.gateway.traffic
        network = {"network": redact(traffic.for_receipt())[0]} if traffic else {}

        def record(records: Records) -> None:
            if lease:
                records.leases.require(lease)
                records.leases.release(lease)
            if job:
                _add_entry(
                    records,
                    self._workspace,
                    job.owner,
                    job.id,
                    {"endedAt": ended_at, **job.outcome(), **network},
                )

        # If this fails the lease stays, and the next supervisor records the end.
        with suppress(MelraError):
            await self._store.write(record)
        if job:
            job.mark_ended(ended_at)
            self._remember_as_last_to_end(job)


def close_abandoned_jobs(records: Records, workspace: str) -> None:
    """Their sandboxes died with their supervisors."""
    for resource, owner in records.leases.abandoned(_PREFIX, workspace):
        if lease := records.leases.acquire(resource, workspace, owner):
            records.leases.release(lease)
            _add_entry(
                records, workspace, owner, resource.removeprefix(_PREFIX), {"error": _SUPERVISOR_STOPPED}
            )


def _add_entry(records: Records, workspace: str, owner: str, job_id: str, outcome: JsonObject) -> None:
    fields = {name: value for name, value in outcome.items() if value is not None and name != "note"}
    fields |= {"error": redact_text(fields["error"])} if "error" in fields else {}
    records.chain.add("job", workspace, owner, {"taskId": job_id, **fields})
