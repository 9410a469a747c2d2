"""The handler for `browser`."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from melra.contract.browser import ACTIONS, BrowserOperation
from melra.contract.canonical import JsonObject
from melra.contract.request import Request
from melra.contract.task import Plan, Task
from melra.effects.browser.opening import open_session
from melra.effects.browser.performing import act
from melra.effects.browser.planning import propose_browsing
from melra.effects.browser.session import Session
from melra.effects.browser.settings import BrowserSettings, load_browser_settings, refuse_under
from melra.effects.browser.witnessing import look_again
from melra.effects.handler import Attempt, Surroundings, Testimony, operation_as
from melra.effects.kept import Kept
from melra.policy.decide import Proposal
from melra.policy.model import Policy
from melra.sandbox.channel import ExecutorFault

MAX_BROWSERS = 8
# As long as an operator has to approve an action on its page.
IDLE_SECONDS = 30 * 60


class BrowserHandler:
    kind = "browser"
    actions = ACTIONS

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._browsers = Kept[Session](surroundings, "browser", most=MAX_BROWSERS, idle_seconds=IDLE_SECONDS)
        self._loaded: tuple[Policy, BrowserSettings] | None = None
        # A reference from an owner's earlier browser must mean nothing in the next.
        self._next_refs = defaultdict[str, int](lambda: 1)

    async def propose(self, request: Request, owner: str) -> Proposal:
        session = self._browsers.find(owner)
        usable = session if session and self._fits(session) else None
        return propose_browsing(self._surroundings, request, owner, usable, partial(self._settings, owner))

    async def perform(self, attempt: Attempt) -> None:
        operation, owner = operation_as(BrowserOperation, attempt.plan.request), attempt.owner
        # The one that it was decided under, which may be replaced while it waits its turn.
        policy = self._surroundings.policy
        # The turn lasts until the outcome is verified, so that the fresh look is at this action's page.
        session = await attempt.resources.enter_async_context(self._turn(attempt))
        attempt.sandbox = self._report(session, attempt)
        await attempt.reconsider()
        try:
            await act(self._surroundings, attempt, operation, session, policy)
        except ExecutorFault:
            session.is_in_step = False
            raise
        finally:
            self._next_refs[owner] = max(self._next_refs[owner], session.next_ref)
            if not session.is_in_step and attempt.staged is None:
                # At once, since a read may be tried again.
                await attempt.resources.aclose()
        if operation.action == "close" and not (attempt.output or {}).get("tabs"):
            await self._browsers.end(owner)

    async def witness(self, task: Task, plan: Plan, output: JsonObject) -> Testimony:
        """Out of the task's turn, as for a download that was held, there is only the action's own word."""
        session = self._browsers.find(task.owner)
        return await look_again(session, plan) if session and session.task_id == task.id else Testimony()

    @asynccontextmanager
    async def _turn(self, attempt: Attempt) -> AsyncIterator[Session]:
        owner = attempt.owner
        settings = self._settings(owner)
        async with self._browsers.turn(
            owner,
            lambda: open_session(self._surroundings, settings, owner, self._next_refs[owner]),
            self._fits,
        ) as session:
            session.task_id = attempt.task_id
            try:
                yield session
            finally:
                session.task_id = None
                if not session.is_in_step:
                    await self._browsers.end(owner)

    def _fits(self, session: Session) -> bool:
        return session.generation == self._surroundings.pool.generation()

    def _settings(self, owner: str) -> BrowserSettings:
        surroundings = self._surroundings
        if not (self._loaded and self._loaded[0] is surroundings.policy):
            _, policy, environment, shown = surroundings.way_out()
            self._loaded = policy, load_browser_settings(environment, surroundings.pool.site.workspace, shown)
        refuse_under(*self._loaded)
        if refusal := self._browsers.lack_of_room(owner):
            raise refusal
        return self._loaded[1]

    def _report(self, session: Session, attempt: Attempt) -> JsonObject:
        if attempt.plan.effect.footprint.unconfined:
            return {"backend": "none", "unenforced": ["footprint", "limits", "network"]}
        return self._surroundings.pool.report(session.sandbox)
