"""`http_resource_matches`: a second request, from another executor, confirms what an effect did."""

import json
import re
from collections.abc import Callable, Sequence
from urllib.parse import quote

from melra.contract.canonical import JsonObject
from melra.contract.effect import Checks
from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem, HttpResourceMatches, Predicate
from melra.contract.values import MISSING, same, value_at
from melra.effects.handler import Surroundings
from melra.effects.http.addressing import Url, reach_of
from melra.effects.http.json_content import with_json
from melra.effects.http.requesting import Call
from melra.policy.hosts import unlisted
from melra.policy.model import Policy
from melra_executors.globs import glob_matches

_TOKEN = re.compile(r"\{\{\s*([^{}\s]+)\s*\}\}")
# Any other status says nothing of the resource.
_GONE = (404, 410)


def reach_of_checks(surroundings: Surroundings, predicates: Sequence[Predicate], owner: str) -> Checks | None:
    """What the verifiers will need, for policy to decide on with the effect."""
    reaches = []
    for predicate in predicates:
        if isinstance(predicate, HttpResourceMatches):
            _require_network(surroundings.policy)
            one, other = (Url.parsed(_TOKEN.sub(filler, predicate.url)) for filler in ("1", "2"))
            if one.destination != other.destination:
                raise MelraError(
                    "destination_invalid", "A token cannot choose the host.", "Put it in the path."
                )
            asked = _asked(predicate, Url.parsed(_TOKEN.sub("*", predicate.url)))
            reaches.append(
                reach_of(surroundings, one, predicate.method, owner).to_json() | {"requests": [asked]}
            )
    joined = {
        name: sorted({each for reach in reaches for each in reach.get(name, ())})
        for name in Checks.model_fields
    }
    return (
        Checks.model_validate({name: items for name, items in joined.items() if items}) if reaches else None
    )


async def confirm(
    surroundings: Surroundings,
    predicate: HttpResourceMatches,
    result: JsonObject,
    allowed: Checks,
    owner: str,
) -> EvidenceItem:
    def item(passed: bool | None, summary: str, source: str | None = None) -> EvidenceItem:
        unsure = True if passed is None else None
        return EvidenceItem(
            type=predicate.type,
            passed=bool(passed),
            summary=summary,
            strength="independent",
            inconclusive=unsure,
            source=source,
        )

    try:
        url = Url.parsed(filled_url(predicate, result))
        reach = reach_of(surroundings, url, predicate.method, owner)
        wider = any(
            set(each) - set(allowed.to_json().get(name, ())) for name, each in reach.to_json().items()
        )
        if wider or not any(glob_matches(each, _asked(predicate, url)) for each in allowed.requests):
            return item(None, "footprint_changed", url.target)
        # A reconciliation can come long after the decision, under a stricter policy.
        policy = surroundings.policy
        _require_network(policy)
        strict = policy.preset == "careful" and not policy.unhinged
        if strict and unlisted(policy.allowed_domains, reach.hosts or []):
            return item(None, "destination_domain_not_allowed", url.target)
        found = await Call(url, predicate.method, reach, predicate.timeout_ms).make(surroundings)
    except MelraError as error:
        return item(None, error.code)
    if same(value_at(with_json(found), predicate.path), predicate.value):
        return item(True, f"{predicate.path} has the expected value", url.target)
    answered = (found["success"] and not found["truncated"]) or found["status"] in _GONE
    summary = f"{predicate.path} does not have the expected value (status {found['status']})"
    return item(False if answered else None, summary, url.target)


def filled_url(predicate: HttpResourceMatches, result: JsonObject) -> str:
    return _TOKEN.sub(_filler(with_json(result)), predicate.url)


def _asked(predicate: HttpResourceMatches, url: Url) -> str:
    return f"http.{predicate.method.lower()}:{url.target}"


def _require_network(policy: Policy) -> None:
    """The effect itself may lack the trait, as a file write does."""
    if "network" in policy.denied_traits and not policy.unhinged:
        raise MelraError(
            "trait_denied:network",
            "`http_resource_matches` needs the network, which the policy denies.",
            "Use other evidence, or have the operator change `deniedTraits`.",
        )


def _filler(result: JsonObject) -> Callable[[re.Match[str]], str]:
    def fill(token: re.Match[str]) -> str:
        value = value_at(result, token[1])
        # A dot segment would have the verifier look at another resource.
        if value is MISSING or isinstance(value, dict | list) or value in (None, "", ".", ".."):
            raise MelraError(
                f"verification_token_unresolved:{token[1]}", "The result lacks it.", "Check its path."
            )
        return quote(
            (value if isinstance(value, str) else json.dumps(value)).encode(errors="replace"), safe=""
        )

    return fill
