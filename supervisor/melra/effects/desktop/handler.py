"""The handler for `computer` effects."""

import sys
from contextlib import AsyncExitStack
from typing import get_args

from melra.contract.canonical import JsonObject
from melra.contract.computer import ComputerOperation
from melra.contract.effect import PRIVATE_DISPLAY
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.contract.task import Plan, Task
from melra.effects.desktop import host
from melra.effects.desktop.desktops import Desktop, Desktops
from melra.effects.desktop.planning import READS, propose_action
from melra.effects.desktop.replies import Acted, Greeting, Outline, Seen
from melra.effects.desktop.witnessing import testify
from melra.effects.handler import Attempt, Stopped, Surroundings, Testimony, operation_as
from melra.policy.decide import Proposal

_GREETING_MS = 2000
_NO_OCR = "Text that no program describes cannot be found: tesseract (tesseract-ocr) is not installed."
_NO_TREE = "This display has no accessibility bus, so nothing has a role, and typing cannot be read back."
_NO_INPUT = "This display has no XTEST extension, so it takes no input."
_ONLY_JOBS = "The desktop is private: it shows only what you start with terminal `start` and `desktop: true`."
_THE_USERS = "This is the user's real display. Jobs cannot use it."
_JOBS_CHANGED = MelraError(
    "footprint_changed", "A job has come to the desktop since this was planned.", "Plan it again."
)


class ComputerHandler:
    kind = "computer"
    actions: tuple[str, ...] = get_args(ComputerOperation.model_fields["action"].annotation)

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._desktops = surroundings.shared(Desktops)

    async def propose(self, request: Request, owner: str) -> Proposal:
        return propose_action(self._desktops, request, operation_as(ComputerOperation, request), owner)

    async def perform(self, attempt: Attempt) -> None:
        operation = operation_as(ComputerOperation, attempt.plan.request)
        display = attempt.plan.effect.footprint.display or PRIVATE_DISPLAY
        if operation.action == "capabilities":
            attempt.output = await self._capabilities(attempt, display)
            return
        # Left with no exception, whatever happens: a `Desktop` keeps its own pipe in step.
        turn = AsyncExitStack()
        desktop = await turn.enter_async_context(self._desktops.turn(attempt.owner, display))
        try:
            desktop.task_id, desktop.typed = attempt.task_id, None
            attempt.sandbox = self._surroundings.pool.report(desktop.sandbox)
            if attempt.plan.effect.footprint.is_on_a_real_display:
                # The sandbox holds MELRA's code, and nothing of what the user's programs then do.
                attempt.sandbox["unenforced"].append("footprint")
            act = self._read if operation.action in READS else self._give_input
            attempt.output = await act(desktop, attempt, operation)
            if display == PRIVATE_DISPLAY and not desktop.jobs:
                attempt.output["note"] = _ONLY_JOBS
        except BaseException as error:
            await turn.aclose()
            is_empty = display == PRIVATE_DISPLAY and not desktop.jobs
            if is_empty and isinstance(error, MelraError) and error.code == "computer_target_not_found":
                raise MelraError(error.code, "No job is running on the desktop.", _ONLY_JOBS) from None
            raise
        # So that no other action comes between this one and the look that verifies it.
        attempt.resources.push_async_callback(turn.aclose)

    async def witness(self, task: Task, plan: Plan, output: JsonObject) -> Testimony:
        desktop = self._desktops.kept.find(task.owner)
        acted_on = desktop if desktop and desktop.task_id == task.id else None
        return await testify(acted_on, plan.request, operation_as(ComputerOperation, plan.request))

    async def _read(self, desktop: Desktop, attempt: Attempt, operation: ComputerOperation) -> JsonObject:
        if operation.action == "inspect":
            return (await desktop.ask(Outline, operation.to_json()))[0].to_json() | {"untrusted": True}
        seen, png = await desktop.ask(Seen, operation.to_json())
        return seen.to_json() | self._surroundings.pictures.keep(attempt.task_id, png)

    async def _give_input(
        self, desktop: Desktop, attempt: Attempt, operation: ComputerOperation
    ) -> JsonObject:
        def did_nothing() -> None:
            attempt.escaped = False

        if not desktop.is_within(attempt.plan.effect.footprint):
            raise MelraError.of(_JOBS_CHANGED)
        order = operation.to_json() | await attempt.warrant()
        attempt.escaped = True
        acted, _ = await desktop.ask(Acted, order, did_nothing)
        if acted.cut_off:
            raise Stopped("computer_action_cut_off", acted.cut_off, "Look at the desktop.")
        attempt.escaped, desktop.typed = False, acted.field
        typed = {} if operation.text is None else {"characters": len(operation.text)}
        return {"success": True, **acted.model_copy(update={"field": None}).to_json(), **typed}

    async def _capabilities(self, attempt: Attempt, display: str) -> JsonObject:
        """A real display is asked. A private one is not started for it."""
        attempt.sandbox = {"backend": "supervisor"}
        obstacle, is_private = self._desktops.obstacle(attempt.owner, "desktop"), display == PRIVATE_DISPLAY
        has_tree = has_input = True
        if not (obstacle or is_private):
            try:
                async with self._desktops.turn(attempt.owner, display) as desktop:
                    attempt.sandbox = self._surroundings.pool.report(desktop.sandbox)
                    greeting, _ = await desktop.ask(Greeting, {"action": "greet", "timeoutMs": _GREETING_MS})
                    has_tree, has_input = greeting.accessibility, greeting.input
            except MelraError as error:
                obstacle = error
        has_ocr = host.ocr_program() is not None
        flags = {"screenshot": True, "input": has_input, "accessibility": has_tree, "ocr": has_ocr}
        present = {_NO_INPUT: has_input, _NO_TREE: has_tree, _NO_OCR: has_ocr}
        limitations = [
            _ONLY_JOBS if is_private else _THE_USERS,
            *(text for text, has in present.items() if not has),
        ]
        return {
            "platform": sys.platform,
            "adapter": "none" if obstacle else "x11",
            "available": obstacle is None,
            "display": display,
            **{name: flag and obstacle is None for name, flag in flags.items()},
            "limitations": [obstacle.advice] if obstacle else limitations,
        }
