"""Evidence from a fresh look at the page."""

import trio

from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem, PageContains, UrlMatches
from melra.contract.task import Plan
from melra.effects.browser.replies import Look
from melra.effects.browser.session import Session
from melra.effects.handler import Testimony
from melra_executors.globs import glob_matches

_LOOK_SECONDS = 30


async def look_again(session: Session, plan: Plan) -> Testimony:
    predicates = dict(enumerate(plan.request.required_evidence))
    texts = {place: each.text for place, each in predicates.items() if isinstance(each, PageContains)}
    patterns = {place: each.pattern for place, each in predicates.items() if isinstance(each, UrlMatches)}
    if not (texts or patterns or session.checks):
        return Testimony()
    look = Look()
    with trio.move_on_after(_LOOK_SECONDS):
        answer, _ = await session.ask({"type": "look", "texts": list(texts.values())})
        look = session.sandbox.channel.checked(Look, answer)
    if look.url is None or len(look.shown) != len(texts):
        raise MelraError("browser_page_unresponsive", "The page could not be looked at.", "Inspect it.")
    judged = {}
    for place, shown in zip(texts, look.shown, strict=True):
        judged[place] = _seen("page_contains", shown, f"the page {'shows' if shown else 'lacks'} the text")
    for place, pattern in patterns.items():
        fits = glob_matches(pattern, look.url)
        judged[place] = _seen(
            "url_matches", fits, f"the page's url {'fits' if fits else 'does not fit'} the pattern"
        )
    # Of a field that has gone with its page, nothing is claimed.
    if not (held := [each for each in look.held if each is not None]):
        return Testimony(judged)
    summary = f"{sum(held)} of {len(held)} fields hold what was entered"
    return Testimony(judged, [_seen("fields_hold_values", all(held), summary)])


def _seen(kind: str, passed: bool, summary: str) -> EvidenceItem:
    return EvidenceItem(type=kind, passed=passed, summary=summary, strength="state")
