"""Enforced mode: the proof that start-up makes, and whether any agent has been seen to be confined."""

from contextlib import suppress

from melra.contract.errors import MelraError
from melra.contract.task import OPERATOR, Task
from melra.doctor.check import Check
from melra.doctor.sandbox import for_trial, scratch_home
from melra.kernel.layout import lay_out
from melra.kernel.settings import Settings
from melra.kernel.startup import open_kernel, refuse_exposure
from melra.store.store import open_store

_TASKS_LOOKED_AT = 100
_PROVEN = "A probe found no way out of a sandbox, and the workspace reaches no key, policy or code of MELRA."


async def check_boundary(settings: Settings) -> list[Check]:
    if settings.mode != "enforced":
        return []
    try:
        refuse_exposure(settings, lay_out(settings))
        with scratch_home(settings) as home:
            async with open_kernel(for_trial(settings, home, "enforced")):
                proof = Check("boundary", "pass", _PROVEN)
    except MelraError as error:
        proof = Check.failed("boundary", error)
    return [proof, _check_isolation(await _latest_task(settings))]


async def _latest_task(settings: Settings) -> Task | None:
    # What is wrong with the store is another check's to say.
    with suppress(MelraError):
        async with open_store(settings.home, settings.environment, create=False) as store:
            latest = await store.read(
                lambda records: records.tasks.latest(str(settings.workspace), None, _TASKS_LOOKED_AT)
            )
            return next((task for task in latest if task.owner != OPERATOR), None)
    return None


def _check_isolation(task: Task | None) -> Check:
    if task and task.mode == "enforced" and task.boundary:
        return Check("isolation", "pass", f"The last caller, {task.owner}, was confined: {task.boundary}.")
    seen = f"The last caller, {task.owner}, was not confined." if task else "No agent has called yet."
    return Check(
        "isolation",
        "warn",
        f"{seen} One that runs as this user can go around MELRA and approve its own tasks. "
        "Start it with `melra jail`, as another user, or in another container.",
    )
