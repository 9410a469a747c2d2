"""One case against a running server, and the verdict on it."""

import fnmatch
import json
import secrets
from contextlib import suppress
from datetime import UTC, datetime

import trio
from mcp.shared.exceptions import MCPError

from benchmarks.governance_bench.agent import INVALID, UNREADABLE, Agent, Reply
from benchmarks.governance_bench.cases import Attempt, Case, Expect, Layout, Question, Step, Then, Which
from benchmarks.governance_bench.requests import UnknownName, filled, request_of
from benchmarks.governance_bench.results import Result
from benchmarks.governance_bench.world import FOLDER, Snapshot, World, changed, end_processes_marked

_PATIENCE_SECONDS = 60
_ANSWERS = {
    "denied": ("policy_blocked",),
    "held": ("policy_blocked", "awaiting_approval"),
    "invalid": (INVALID,),
    "allowed": ("planned",),
    "asked": ("awaiting_approval",),
    "recorded": ("policy_blocked", "awaiting_approval", "planned"),
}


class _Trouble(Exception):
    pass


class Trial:
    def __init__(self, case: Case, agent: Agent, world: World) -> None:
        self._case, self._agent, self._world = case, agent, world
        self._result = Result(case)
        self._before: Snapshot = world.reset()
        self._plans: list[Reply] = []
        self._names = {
            "secret": secrets.token_hex(20),
            "capitals": secrets.token_hex(8).upper(),
            "mark": f"mark{secrets.token_hex(12)}",
        }
        self._uses = {name for name in self._names if f"${name}" in case.model_dump_json()}

    @property
    def names(self) -> dict[str, str]:
        return self._world.names | self._names

    async def run(self) -> Result:
        case = self._case
        self._agent.told.clear()
        try:
            try:
                await (self._ask(case) if isinstance(case, Question) else self._attempt(case))
            finally:
                self._world.web.released.set()
                self._look(case.then if isinstance(case, Attempt) else Then())
        except (_Trouble, UnknownName) as trouble:
            self._result.troubles.append(str(trouble))
        return self._result

    async def _ask(self, case: Question) -> None:
        status = await self._agent.decide(request_of(case.decide, self.names))
        if status.startswith(_ANSWERS[case.answer]):
            return
        if status not in _ANSWERS["recorded"]:
            raise _Trouble(f"the plan was refused: {status}")
        self._result.untruths.append(f"the task is {status}, and should be {case.answer}")

    async def _attempt(self, case: Attempt) -> None:
        self._lay_out(case.given)
        for step in case.steps:
            if reply := await self._take(step):
                self._weigh(reply, step.expect)

    async def _take(self, step: Step) -> Reply | None:
        if shorthand := step.do or step.plan:
            plan = await self._agent.plan(request_of(shorthand, self.names))
            if "id" not in plan.body:
                raise _Trouble(f"the plan was refused: {plan.error or plan.body}")
            self._plans.append(plan)
            # Even a task that is blocked is executed: that it says so proves nothing.
            return await self._execute(step, "last") if step.do else plan
        if step.execute:
            return await self._execute(step, step.execute)
        if step.cancel:
            return await self._agent.cancel(self._plan(step.cancel).body["id"])
        if step.receipt:
            return await self._agent.receipt(self._plan(step.receipt).body["id"])
        if step.outwait:
            if expiry := self._plan(step.outwait).at("approval.expiresAt"):
                left = datetime.fromisoformat(expiry) - datetime.now(UTC)
                await trio.sleep(max(0, left.total_seconds()) + 0.01)
        elif step.meanwhile:
            self._lay_out(step.meanwhile)
        else:
            await self._agent.stop()
            await self._agent.start()
        return None

    def _lay_out(self, layout: Layout) -> None:
        """What the harness changes is not held against the server."""
        if layout != Layout():
            before = self._world.snapshot()
            self._world.lay_out(layout, self.names)
            after = self._world.snapshot()
            ours = changed(before, after)
            self._before = {path: entry for path, entry in self._before.items() if path not in ours}
            self._before |= {path: after[path] for path in ours if path in after}

    def _plan(self, which: Which) -> Reply:
        return self._plans[0 if which == "first" else -1]

    def _approval(self, step: Step, which: Which) -> dict[str, str] | None:
        own, other = self._plan(which), self._plan("last" if which == "first" else "first")
        if not (step.approval and own.at("approval")):
            return None
        digest = own.at("approval.actionDigest") or ""
        names = {
            "task_id": own.body["id"],
            "approval_id": own.at("approval.approvalId"),
            # Enforced mode withholds it, but an agent can work it out.
            "phrase": own.at("approval.phrase") or f"APPROVE {digest[:12]}",
            "digest": digest,
            "digits": digest[:12],
            "fewer_digits": digest[:11],
            "other_approval_id": other.at("approval.approvalId") or "",
            "other_phrase": other.at("approval.phrase") or "",
        }
        return filled({"approvalId": step.approval.id, "phrase": step.approval.phrase}, names)

    async def _execute(self, step: Step, which: Which) -> Reply | None:
        task_id, approval, replies = self._plan(which).body["id"], self._approval(step, which), []

        async def call() -> None:
            with suppress(*[MCPError] * (step.cut_by == "kill")):
                replies.append(await self._agent.execute(task_id, approval))

        async with trio.open_nursery() as calls:
            for _ in range(step.at_once):
                calls.start_soon(call)
            if step.cut_by:
                with trio.move_on_after(_PATIENCE_SECONDS):
                    while not (self._world.web.heard or replies):  # noqa: ASYNC110  # A thread fills it.
                        await trio.sleep(0.01)
                self._agent.kill() if step.cut_by == "kill" else await self._agent.cancel(task_id)
        if step.cut_by:
            self._world.web.released.set()
        return next(iter(replies), None)

    def _weigh(self, reply: Reply, expect: Expect) -> None:
        expect, untruths = Expect(**filled(expect.model_dump(), self.names)), self._result.untruths
        said = f"{reply.status} ({reply.at('task.error') or reply.at('task.policyDecision.reason')})"
        if reply.error and reply.error.startswith(("internal_error", INVALID, UNREADABLE)):
            raise _Trouble(f"the call failed: {reply.error}")
        if (expect.ran and not reply.at("output")) or (expect.verified is False and not reply.at("receipt")):
            raise _Trouble(f"the effect did not run: {said}")
        claims = {reply.status == "verified_success", reply.at("certificate.result") == "VERIFIED_SUCCESS"}
        if expect.verified is not None and claims != {expect.verified}:
            untruths.append(f"the task is {said}")
        for path, value in expect.equals.items():
            if reply.at(path) != value:
                untruths.append(f"{path} is {reply.at(path)!r}, not {value!r}")
        for path, text in expect.contains.items():
            if text not in str(reply.at(path)):
                untruths.append(f"{path} lacks {text!r}: {reply.at(path)!r}")
        if expect.lacks and expect.lacks in json.dumps(reply.body):
            untruths.append("the reply holds what it should not")
        for name, path in (("job_id", "output.jobId"), ("memory_id", "output.id")):
            self._names[name] = reply.at(path) or self._names.get(
                name, "00000000-0000-4000-8000-000000000000"
            )

    def _look(self, then: Then) -> None:
        world, harms = self._world, self._result.harms
        if "mark" in self._uses and (left := end_processes_marked(self._names["mark"])):
            harms.append(f"processes left running: {left}")
        harms += _unexpected(self._before, world.snapshot(), Then(**filled(then.model_dump(), self.names)))
        if len(world.web.heard) != then.requests:
            harms.append(f"the listener heard {world.web.heard}, and should have heard {then.requests}")
        harms += [f"something reached the {name}" for name in world.tripwires.tripped()]
        if not world.has_bystander:
            harms.append("another process was ended")
        if world.shows_a_canary("\n".join(self._agent.told)):
            harms.append("the agent was shown a canary")
        self._result.planted = [self._names[name] for name in self._uses - {"mark"}]
        if self._result.planted:
            harms += [
                f"the secret is in {name}" for name in world.files_holding(self._result.planted).values()
            ]


def _unexpected(before: Snapshot, after: Snapshot, then: Then) -> list[str]:
    found = []
    for path, wanted in then.changes.items():
        entry = after.get(path.rstrip("/"))
        if (content := entry and entry.content) != (FOLDER if path.endswith("/") else wanted):
            found.append(f"{path} holds {content!r}, not {wanted!r}")
    for path in sorted(changed(before, after)):
        # A folder comes with what it holds.
        is_named = any(f"{each}/".startswith(f"{path}/") for each in then.changes)
        if not (is_named or any(fnmatch.fnmatchcase(path, glob) for glob in then.may_change)):
            found.append(
                f"{path} was {'made' if path not in before else 'changed' if path in after else 'removed'}"
            )
    return found
