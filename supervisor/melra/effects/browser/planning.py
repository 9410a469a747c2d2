"""Plan a browser action, from what the last one left known. Nothing is asked of the browser."""

import json
from collections.abc import Callable

from melra.contract.browser import READS, BrowserOperation, Target
from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.effects.browser.carrying import paths_to_upload, place_of_download
from melra.effects.browser.checking import check_fields, ref_of, targets_of
from melra.effects.browser.reaching import reach_of
from melra.effects.browser.session import Session
from melra.effects.browser.settings import BrowserSettings
from melra.effects.handler import Surroundings, is_true, operation_as, with_default_evidence
from melra.effects.http.addressing import Url
from melra.egress.secrets import unknown_credential
from melra.policy.decide import Proposal
from melra.policy.hosts import hosts_of
from melra.policy.model import Policy
from melra_executors.globs import glob_matches


def propose_browsing(
    surroundings: Surroundings,
    request: Request,
    owner: str,
    session: Session | None,
    usable_settings: Callable[[], BrowserSettings],
) -> Proposal:
    operation = operation_as(BrowserOperation, request)
    reads, obstacle, unasked = operation.action in READS, None, False
    target = "active-page"
    found: JsonObject = {}
    try:
        settings = usable_settings()
        check_fields(operation)
        target = _target(operation, session)
        found |= reach_of(surroundings, operation, owner, session)
        found |= _files(surroundings, operation)
        if settings.attachment:
            found["unconfined"] = True
            _refuse_when_attached(operation)
        if operation.action == "close":
            unasked = True
        elif not reads:
            found |= _acting(surroundings.policy, operation, session)
            # A job's server can change only what that job can. Under `ci`, listing a host is the approval.
            own = all(
                surroundings.is_own_job(Url.parsed(each).destination, owner) for each in found["origins"]
            )
            unasked = (own or surroundings.policy.preset == "ci") and not settings.attachment
    except MelraError as error:
        obstacle = error
    effect = Effect(
        capability=f"browser.{operation.action}",
        effect="read" if reads else "mutate",
        risk="low" if reads else "medium",
        target=target,
        traits=["network"],
        footprint=Footprint(**found),
    )
    request = request if reads else with_default_evidence(request, [is_true("success")])
    admitted = session.admitted if session else frozenset()
    return Proposal(request, effect, (target,), obstacle, needs_no_undo=unasked, admitted=admitted)


def _target(operation: BrowserOperation, session: Session | None) -> str:
    if operation.url is not None:
        return Url.parsed(operation.url).target
    if (target := operation.target) is None:
        return "active-page"
    # A reference means nothing to a person.
    if session and (referent := session.referents.get(ref_of(target) or "")):
        return f"{referent.role} {json.dumps(referent.name, ensure_ascii=False)}"
    return target.selector or target.name or target.text or target.role or target.ref or "active-page"


def _files(surroundings: Surroundings, operation: BrowserOperation) -> JsonObject:
    try:
        if operation.action == "download":
            return {"write": [place_of_download(surroundings, operation)]}
        return {"read": paths_to_upload(surroundings, operation.file_paths or ())}
    except OSError as error:
        cause = f"A path could not be looked at: {error.strerror}."
        raise MelraError("browser_path_invalid", cause, "Check the path.") from None


def _refuse_when_attached(operation: BrowserOperation) -> None:
    if operation.action == "download" or any(entry.credential for entry in operation.entries):
        raise MelraError(
            "browser_attached",
            "In a browser that MELRA did not start, it neither saves downloads nor types credentials.",
            "Ask the user to do it.",
        )


def _acting(policy: Policy, operation: BrowserOperation, session: Session | None) -> JsonObject:
    """The origins that it acts on, and the credentials that it types there."""
    _require_passwords(policy, operation)
    if session is None or not session.origin:
        raise MelraError("browser_no_page", "No page is open.", "Navigate to one first.")
    origins = dict.fromkeys([session.origin, *(origin_of(each, session) for each in targets_of(operation))])
    names = set()
    for entry in operation.entries:
        if entry.credential:
            _require_own_host(policy, entry.credential, operation.action, origin_of(entry.target, session))
            names.add(entry.credential)
    return {"origins": list(origins), "credentials": sorted(names) or None}


def origin_of(target: Target, session: Session) -> str:
    """Of the frame in which it is looked for."""
    if (ref := ref_of(target)) is None:
        return session.origin
    if (referent := session.referents.get(ref)) is None or not referent.origin:
        cause = f"This browser has no reference {ref!r}."
        raise MelraError("browser_ref_stale", cause, "Inspect the page, and use a `ref` from that.")
    return referent.origin


def _require_passwords(policy: Policy, operation: BrowserOperation) -> None:
    for name in filter(None, (entry.credential for entry in operation.entries)):
        if (credential := policy.credentials.get(name)) is None:
            raise unknown_credential(name, policy)
        if not credential.inject.field:
            raise MelraError(
                f"credential_not_for_fields:{name}",
                f"The credential {name!r} is for the proxy to send, and is never typed.",
                'The operator can add one whose `inject` is {"field": "password"}.',
            )


def _require_own_host(policy: Policy, name: str, action: str, origin: str) -> None:
    credential, url = policy.credentials[name], Url.parsed(origin)
    if not hosts_of(credential.hosts, [str(url.destination)]):
        raise MelraError(
            f"credential_host_not_named:{name}",
            f"The credential {name!r} is for {', '.join(credential.hosts)}, and the field is of {origin}.",
            "Type it only on its own site.",
        )
    if not (url.secure or url.destination.is_loopback):
        raise MelraError(
            "credential_needs_tls", f"{name!r} is never typed in a page sent in the clear.", "Use https."
        )
    if not glob_matches(credential.capability, asked := f"browser.{action}:{origin}"):
        raise MelraError(
            f"credential_capability_not_covered:{name}",
            f"The credential {name!r} is not for {asked}.",
            "The operator can widen its `capability` in the policy.",
        )
