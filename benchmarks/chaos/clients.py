"""Callers that never give up: they send a request again, by its key or its task, until they hear its end."""

import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from random import Random

import trio

from benchmarks.chaos.effects import WEIGHTS, Effect, Job
from benchmarks.chaos.site import Site
from benchmarks.chaos.supervisors import Json, NoAnswer, Supervisors

PENDING = ("planned", "awaiting_approval")
ACTIVE = ("running", "verifying")
PATIENCE_S = 240

_RUN_IS_OVER = ("verified_complete", "failed", "cancelled", "recovery_required")
_RETRY_PAUSE_S = 0.03
_WAIT_MS = 1000
_SHARE_RACED = 0.25


class Clients:
    def __init__(self, site: Site, supervisors: Supervisors) -> None:
        self._site, self._supervisors = site, supervisors
        self._numbers = itertools.count()
        self.effects: list[Effect] = []
        self.by_task: dict[str, Effect] = {}
        self.stopping = False

    async def keep_busy(self, chance: Random) -> None:
        while not self.stopping:
            [job] = chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
            await self.do(job, Random(chance.random()))

    async def do(self, job: Job, chance: Random) -> list[Effect]:
        effects = [make(f"e{next(self._numbers)}", chance, self._site.target.host) for make in job]
        for effect in effects:
            effect.is_step = len(job) > 1
            self._site.put(effect.name, effect.before)
        self.effects += effects
        with trio.move_on_after(PATIENCE_S) as waiting:
            await (self._workflow(effects, chance) if len(job) > 1 else self._task(effects[0], chance))
        for effect in effects:
            effect.stuck = waiting.cancelled_caught
        return effects

    async def _task(self, effect: Effect, chance: Random) -> None:
        step = partial(self._step, effect, chance)
        async with trio.open_nursery() as racers:
            for _ in range(2 if chance.random() < _SHARE_RACED else 1):
                racers.start_soon(_until, step)
        effect.marks_at_the_end = self._site.marks(effect.name)
        # As a caller would that had missed the answer.
        with suppress(NoAnswer):
            await self._execute(effect, chance, {"id": effect.task_ids[0]})
        await _until(partial(step, by_key=True))

    async def _step(self, effect: Effect, chance: Random, *, by_key: bool = False) -> bool:
        call = partial(self._supervisors.call, chance)
        if by_key or not effect.task_ids or chance.random() < 0.5:
            task = await call("melra_plan", **effect.request, idempotencyKey=effect.name)
        else:
            task = await call("melra_task_status", taskId=effect.task_ids[0], waitMs=_WAIT_MS)
        self._note(effect, task, task.get("output"))
        if task["status"] in PENDING:
            task = await self._execute(effect, chance, task)
        return task["status"] not in (*PENDING, *ACTIVE)

    async def _execute(self, effect: Effect, chance: Random, task: Json) -> Json:
        answer = {"approval": _answer(task["approval"])} if task.get("status") == "awaiting_approval" else {}
        done = await self._supervisors.call(chance, "melra_execute", taskId=task["id"], **answer)
        self._note(effect, done["task"], done.get("output"))
        return done["task"]

    def _note(self, effect: Effect, task: Json, output: Json | None = None) -> None:
        self.by_task[task["id"]] = effect
        if task["id"] not in effect.task_ids:
            effect.task_ids.append(task["id"])
        if effect.kind == "read" and output:
            effect.contents.add(output["content"])
        ending = task["id"], task["status"]
        if task["status"] not in (*PENDING, *ACTIVE) and ending not in effect.endings:
            effect.endings.add(ending)
            if "error" in task:
                self._supervisors.hear(task["error"])

    async def _workflow(self, effects: list[Effect], chance: Random) -> None:
        call, names = partial(self._supervisors.call, chance), [effect.name for effect in effects]
        nodes = [
            {"id": effect.name, "type": "operation", "request": effect.request, "dependsOn": names[:index]}
            for index, effect in enumerate(effects)
        ]
        definition = {"schemaVersion": "1.0.0", "id": names[0], "version": 1, "name": "Load", "nodes": nodes}
        run: Json = {}

        async def advance() -> bool:
            nonlocal run
            # A run whose plan was never answered is never advanced.
            run = run or await call("melra_workflow_plan", definition=definition)
            asked = [node["approval"] for node in run["nodes"].values() if "approval" in node]
            run["nodes"] = {}
            advanced = await call(
                "melra_workflow_advance",
                workflowId=run["id"],
                approvals=list(map(_answer, asked)),
                untilBlocked=True,
            )
            run, tasks = advanced["run"], {task["id"]: task for task in advanced["tasks"]}
            for effect in effects:
                node = run["nodes"][effect.name]
                effect.node_status, effect.task_ids = node["status"], node["taskIds"]
                for task_id in tasks.keys() & node["taskIds"]:
                    self._note(effect, tasks[task_id])
            return run["status"] in _RUN_IS_OVER

        await _until(advance)
        with suppress(NoAnswer):
            await advance()


def _answer(challenge: Json) -> Json:
    return {name: challenge[name] for name in ("approvalId", "phrase")}


async def _until(is_done: Callable[[], Awaitable[bool]]) -> None:
    while True:
        with suppress(NoAnswer):
            if await is_done():
                return
        await trio.sleep(_RETRY_PAUSE_S)
