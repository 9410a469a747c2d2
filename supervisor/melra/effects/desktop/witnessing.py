"""Verify an action by a fresh look at the tree."""

from melra.contract.computer import ComputerOperation
from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem, FilePredicate, HttpResourceMatches, PageContains
from melra.contract.request import Request
from melra.effects.desktop.desktops import Desktop
from melra.effects.desktop.replies import Expectation, Look
from melra.effects.handler import Testimony

# Nothing can cancel a look, so it does not get all of a long `timeoutMs`.
MAX_LOOK_MS = 30_000
_UNREAD = EvidenceItem(
    type="text_typed",
    passed=False,
    inconclusive=True,
    summary="the keys were pressed, but no field could be read back; declare evidence of what they should do",
    strength="state",
)


async def testify(desktop: Desktop | None, request: Request, operation: ComputerOperation) -> Testimony:
    """`desktop` is None if the one that was acted on has gone."""
    predicates = request.required_evidence
    needles = {place: each.text for place, each in enumerate(predicates) if isinstance(each, PageContains)}
    typed = desktop.typed if desktop else None
    looks_further = any(
        isinstance(each, PageContains | FilePredicate | HttpResourceMatches) for each in predicates
    )
    if not (needles or typed):
        return Testimony(besides=[_UNREAD] if operation.action == "type" and not looks_further else [])
    if desktop is None:
        raise MelraError("computer_display_lost", "The desktop has ended.", "Start its programs again.")
    asked = {"needles": list(needles.values()), "field": typed and typed.to_json()}
    timeout_ms = min(operation.timeout_ms, MAX_LOOK_MS)
    look, _ = await desktop.ask(Look, {"action": "look", "timeoutMs": timeout_ms, **asked})
    if len(look.shown) != len(needles):
        raise desktop.sandbox.channel.garbage("an answer to another question")
    judged = {place: _shown(passed, look.source) for place, passed in zip(needles, look.shown, strict=True)}
    return Testimony(judged, [_held(typed, look.held)] if typed else [])


def _shown(passed: bool, source: str) -> EvidenceItem:
    summary = f"the desktop {'shows' if passed else 'does not show'} the expected text"
    return EvidenceItem(type="page_contains", passed=passed, summary=summary, strength="state", source=source)


def _held(typed: Expectation, passed: bool) -> EvidenceItem:
    what = "exactly what was typed" if typed.sha256 else "as many characters as it was given"
    summary = f"the field {'holds' if passed else 'does not hold'} {what}"
    return EvidenceItem(type="text_typed", passed=passed, summary=summary, strength="state")
