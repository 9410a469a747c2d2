"""Wait for the answers to handoffs. No lock is held meanwhile, and nothing is typed."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Event, Status
from melra.contract.times import now, stamp
from melra.kernel.evidence import own_word
from melra.kernel.outcomes import Outcome, record_settlement
from melra.mesh.arguments import Collecting
from melra.mesh.book import Page
from melra.mesh.delivering import AMBIGUOUS, TAKE_SECONDS, fail, failure_of
from melra.mesh.effects import Doing
from melra.mesh.holding import HANDOFF_LOCKS
from melra.mesh.mesh import Mesh
from melra.mesh.panes import QUIET, Agent, Source, leased_agent
from melra.mesh.records import Activity, AgentLease, Answer, Handoff

# How long a screen may lag behind a hook.
_LAG_SECONDS = 3.0
_NOTICE_SECONDS = 0.5
_STEP_SECONDS = 0.05
_STILL_SECONDS = 0.7
_LEAST_SECONDS = 1.0
_TIMED_OUT = MelraError("timeout", "The agent had not answered in time.", "Collect the receipt again.")
_FAILURES = {
    "identity_changed": "The agent left its pane, or its lease ended, before it answered.",
    "cursor_superseded": "Another prompt came into its turn, so what it says next may not be the answer.",
    "interrupted": "Someone interrupted its turn.",
    "agent_failed": "Its turn ended in an error, such as a rate limit or a missing login.",
    "abandoned": "It was abandoned.",
    "not_sent": "It was never typed.",
}
Verdict = Literal["ending", "answered", "quiet", "blocked", "ambiguous", "failed"]


class _Standing(NamedTuple):
    verdict: Verdict | None
    handoff: Handoff
    agent: Agent | None
    # Why it has failed, or which dialog it shows.
    detail: str = ""


def _age(moment: str) -> float:
    return (now() - datetime.fromisoformat(moment)).total_seconds()


def _assess(page: Page, receipt_id: str, agents: list[Agent]) -> _Standing:
    handoff = page.get(Handoff, receipt_id)
    lease = page.get(AgentLease, handoff.target_lease_id)
    agent, hooks = leased_agent(agents, lease), page.find(Activity, lease.lease_id)
    stands = partial(_Standing, handoff=handoff, agent=agent)
    if handoff.state == "failed":
        return stands("failed", detail=handoff.failure or "")
    has_turned = agent is not None and agent.status in QUIET and agent.seq > handoff.before_seq
    hook_age = _age(hooks.since) if hooks else math.inf
    if page.find(Answer, handoff.answer_key):
        is_its_turn = handoff.state == "pending" and hooks is not None and hooks.receipt_id == receipt_id
        # Herdr does not see a short turn at all.
        was_missed = agent is not None and agent.status in QUIET and hook_age > _NOTICE_SECONDS
        if agent is None or not is_its_turn or has_turned or was_missed:
            return stands("answered")
        # Its screen lags behind its hook, or else another hook has made the turn go on.
        if hook_age < _LAG_SECONDS:
            return stands("ending")
    if page.records.leases.is_held(HANDOFF_LOCKS + receipt_id):
        return stands(None)
    if agent is None:
        return stands("failed", detail="identity_changed")
    if handoff.state == "reserved":
        return stands("ambiguous" if _age(handoff.created_at) > TAKE_SECONDS else None)
    if agent.status == "blocked":
        is_hooked = hooks is not None and hooks.status == "blocked"
        return stands("blocked", detail=f"hook {hooks.serial}" if hooks and is_hooked else f"seq {agent.seq}")
    if lease.enforced:
        # Its hooks say that the turn goes on, so only an interrupt on its screen makes it quiet.
        was_stopped = agent.status in QUIET and hook_age > _LAG_SECONDS
        return stands("failed", detail="interrupted") if was_stopped else stands(None)
    # Herdr has restarted, and counts from the beginning.
    if agent.seq < handoff.before_seq:
        return stands("failed", detail="cursor_superseded")
    return stands("quiet" if has_turned else None)


class Collection:
    def __init__(self, mesh: Mesh, asked: Collecting, handoffs: Sequence[Handoff], mode: str) -> None:
        self._mesh, self._asked, self._handoffs, self._mode = mesh, asked, handoffs, mode
        self._completed: dict[str, JsonObject] = {}
        self._blocked: dict[str, JsonObject] = {}
        self._failed: dict[str, JsonObject] = {}

    async def wait(self, deadline: float) -> JsonObject:
        async with trio.open_nursery() as nursery:
            # However short the limit, an answer that is there already is given.
            nursery.cancel_scope.deadline = max(deadline, trio.current_time() + _LEAST_SECONDS)
            for handoff in self._handoffs:
                nursery.start_soon(self._follow, handoff, nursery.cancel_scope)
        has_winner = self._mode == "first" and bool(self._completed or self._blocked)
        for handoff in self._handoffs:
            if not (has_winner or handoff.key in (self._completed | self._blocked | self._failed)):
                self._failed[handoff.key] = failure_of(handoff, "collection", "collection_failed", _TIMED_OUT)
        states = await self._mesh.book.read(lambda page: [page.get(Handoff, h.key) for h in self._handoffs])

        def in_order(entries: dict[str, JsonObject]) -> list[JsonObject]:
            return [entries[each.key] for each in self._handoffs if each.key in entries]

        uncollected = (each for each in states if each.key not in self._completed)
        return {
            "mode": self._mode,
            "completed": in_order(self._completed),
            "failed": in_order(self._failed),
            "pendingReceipts": [each.token for each in uncollected if each.state in ("pending", "completed")],
            **({"blocked": in_order(self._blocked)} if self._blocked else {}),
        }

    async def _follow(self, handoff: Handoff, everyone: trio.CancelScope) -> None:
        try:
            await self._mesh.lookout.until(partial(self._settle, handoff))
        except MelraError as error:
            self._failed[handoff.key] = failure_of(handoff, "collection", "collection_failed", error)
        if self._mode == "first" and handoff.key not in self._failed:
            everyone.cancel()

    async def _settle(self, asked: Handoff, agents: list[Agent]) -> bool | None:
        """True once there is no more to wait for."""
        mesh, key = self._mesh, asked.key
        verdict, handoff, agent, detail = await mesh.book.read(lambda page: _assess(page, key, agents))
        if verdict == "failed":
            # That is for good, so it must not rest on a look from before the last hook.
            verdict, handoff, agent, detail = await self._reassess(key)
        while verdict == "ending":
            verdict, handoff, agent, detail = await self._reassess(key)
            await trio.sleep(_STEP_SECONDS * (verdict == "ending"))
        if verdict == "blocked" and agent:
            is_known = handoff.dialog == detail or key in self._blocked
            self._blocked[key] = _entry(handoff, agent) | {"output": await self._screen(agent)}
            # A dialog is news once. Whoever asks again wants to wait for a person to answer it.
            if is_known:
                return None
            await self._fenced(lambda page: page.put(page.get(Handoff, key).but(dialog=detail)))
            return True
        self._blocked.pop(key, None)
        if verdict == "ambiguous":
            self._failed[key] = failure_of(handoff, "delivery", AMBIGUOUS.code, AMBIGUOUS)
        elif verdict == "failed":
            await self._fenced(partial(fail, handoff, detail))
            raise MelraError(detail, _FAILURES[detail], "Read its pane before you hand it anything more.")
        elif verdict == "answered":
            await self._complete(handoff, agent, None)
        elif verdict == "quiet" and agent:
            # Without hooks, an agent whose busy marker is out of view looks idle while it writes.
            screen = await self._screen(agent)
            while True:
                await trio.sleep(_STILL_SECONDS)
                if screen == (screen := await self._screen(agent)):
                    break
            screen = await self._screen(agent, "recent-unwrapped")
            if (await self._reassess(key)).agent != agent:
                return None
            await self._complete(handoff, agent, screen)
        return True if verdict else None

    async def _fenced(self, change: Callable[[Page], Handoff]) -> None:
        def record(page: Page) -> None:
            self._mesh.fence(page, self._asked)
            change(page)

        await self._mesh.book.write(record)

    async def _reassess(self, receipt_id: str) -> _Standing:
        agents = await self._mesh.lookout.look()
        return await self._mesh.book.read(lambda page: _assess(page, receipt_id, agents))

    async def _screen(self, agent: Agent, source: Source = "visible") -> str:
        return await self._mesh.panes.read(agent.pane_id, source, self._asked.read_lines)

    async def _complete(self, handoff: Handoff, agent: Agent | None, screen: str | None) -> None:
        mesh = self._mesh
        answer = await mesh.book.read(lambda page: page.find(Answer, handoff.answer_key))
        if answer is None or not (answer.text or handoff.state == "completed"):
            text = (await self._screen(agent) if agent else "") if screen is None else screen
            answer = Answer(
                lease_id=handoff.target_lease_id, receipt_id=handoff.key, text=text, source="screen"
            )

        def record(page: Page) -> Handoff:
            mesh.fence(page, self._asked)
            if (current := page.get(Handoff, handoff.key)).state == "failed":
                failure = current.failure or ""
                raise MelraError(failure, _FAILURES[failure], "Read its pane.")
            if answer.source == "screen":
                page.put(answer)
            seq = agent.seq if agent else None
            page.put(current := current.but(state="completed", settled_seq=seq, updated_at=stamp()))
            _settle_task(page, current)
            return current

        async def work(doing: Doing) -> Handoff:
            completed = await mesh.book.write(record, durable=False)
            doing.observed |= completed.shown()
            return completed

        # Or a handoff could be completed and left out of the reply.
        with trio.CancelScope(shield=True):
            if handoff.state != "completed":
                handoff = await mesh.fenced(self._asked, "collect", [handoff.target], "completed", work)
            entry = _entry(handoff, agent) | {"output": answer.text, "outputSource": answer.source}
            self._completed[handoff.key] = entry


def _entry(handoff: Handoff, agent: Agent | None) -> JsonObject:
    named = {"target": handoff.target, "receipt": handoff.token}
    if agent and handoff.settled_seq in (None, agent.seq) and agent.status != "working":
        is_blocked_since = handoff.state == "completed" and agent.status == "blocked"
        return named | {"status": "done" if is_blocked_since else agent.status, "stateChangeSeq": agent.seq}
    return named | {"status": "done", "stateChangeSeq": handoff.settled_seq or 0}


def _settle_task(page: Page, completed: Handoff) -> None:
    """A delivery whose outcome was unknown is known once all its messages have been answered."""
    tasks = page.records.tasks
    if (task := tasks.find(completed.task_id)) is None or task.status != Status.RECOVERY_REQUIRED:
        return
    if all(each.state == "completed" for each in page.recent(Handoff) if each.task_id == task.id):
        seen = own_word("handoffs_answered", passed=True, summary="each agent has answered its message")
        record_settlement(page.records, task, tasks.plan(task), Outcome(Event.EVIDENCE_HELD, evidence=[seen]))
