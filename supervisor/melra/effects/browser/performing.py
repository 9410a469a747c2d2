"""Carry out one action in a browser whose turn it is."""

import trio

from melra.contract.browser import MAX_ELEMENTS, BrowserOperation, Target
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.effects.browser.carrying import read_uploads, stage_download
from melra.effects.browser.checking import ref_of
from melra.effects.browser.planning import origin_of
from melra.effects.browser.reaching import address_of, blocked, refusal_of
from melra.effects.browser.replies import Reply
from melra.effects.browser.session import Session
from melra.effects.handler import Attempt, Surroundings
from melra.egress.gateway import Traffic
from melra.egress.secrets import for_a_field, unknown_credential
from melra.policy.model import Policy
from melra.store.pictures import MAX_PICTURE_BYTES
from melra_executors.browser.limits import LOOK_SECONDS
from melra_executors.pipe import LEASE_LAPSED

_LOADING = ("navigate", "back", "forward", "reload", "tab_new")
# What the proxy itself answers a page with.
_REFUSING_STATUSES = (403, 502)
# Past the executor's own limit.
_GRACE_SECONDS = 15


async def act(
    surroundings: Surroundings,
    attempt: Attempt,
    operation: BrowserOperation,
    session: Session,
    policy: Policy,
) -> None:
    footprint = attempt.plan.effect.footprint
    # Another action may have had its turn since this one was decided on.
    if footprint.origins and footprint.origins[0] != session.origin:
        cause = f"The page is now {session.origin or 'blank'}, and not what the plan was made for."
        raise MelraError("browser_origin_changed", cause, "Inspect the page, and plan again.")
    files, blob = await read_uploads(surroundings, footprint.read)
    typing_ms = operation.delay_ms * sum(len(entry.value or "") for entry in operation.entries)
    seconds = (operation.timeout_ms + operation.settle_timeout_ms + typing_ms) / 1000 + LOOK_SECONDS + 5
    request = {
        "type": "act",
        "operation": operation.to_json() | ({"target": _plain(operation.target)} if operation.target else {}),
        "url": address_of(operation),
        "origins": footprint.origins or [],
        "entries": _entries(surroundings, operation, session),
        "files": files,
        "popups": policy.popups == "allow",
        "maxBytes": policy.max_file_bytes,
        "seconds": seconds,
    }
    most_bytes = {"screenshot": MAX_PICTURE_BYTES, "download": policy.max_file_bytes}.get(operation.action, 0)

    async def acting() -> JsonObject:
        warrant = await attempt.warrant()
        attempt.escaped = True
        return warrant

    request |= await attempt.warrant()
    await session.hold_to(policy, footprint)
    try:
        with trio.move_on_after(seconds + _GRACE_SECONDS) as waiting:
            answer, content = await session.ask(
                request, blob, most_bytes, acting if footprint.origins else None
            )
    except MelraError as error:
        # That refusal is the whole answer, so the browser can stay.
        session.is_in_step |= error.code == LEASE_LAPSED
        raise
    finally:
        traffic = await _traffic(session)
        attempt.network = traffic.for_receipt() if traffic else None
    if waiting.cancelled_caught:
        raise MelraError("browser_hung", "The browser stopped answering, and was ended.", "Navigate again.")
    reply = session.sandbox.channel.checked(Reply, answer)
    attempt.escaped = attempt.escaped and bool(reply.failure and reply.failure.unsure)
    session.origin, session.checks = reply.origin, reply.checks
    session.remember(reply.refs)
    await _conclude(surroundings, attempt, operation, reply, content, traffic)


async def _conclude(
    surroundings: Surroundings,
    attempt: Attempt,
    operation: BrowserOperation,
    reply: Reply,
    content: bytes,
    traffic: Traffic | None,
) -> None:
    output: JsonObject = _output(operation, reply) | (
        {"blocked": blocked(traffic)} if traffic and traffic.refused else {}
    )
    if failure := _failure(operation, reply, traffic):
        attempt.output = {**output, "success": False}
        raise failure
    if operation.action == "screenshot":
        output |= surroundings.pictures.keep(attempt.task_id, content)
    if operation.action == "download":
        # The click has been made, whatever becomes of the file.
        attempt.output = {"success": False, "clicked": True}
        output |= await stage_download(surroundings, attempt, operation, output.pop("name", ""), content)
        attempt.output_needs_changes = True
    attempt.output = output


def _plain(target: Target) -> JsonObject:
    return {"ref": ref} if (ref := ref_of(target)) else {name: value for name, value in target if value}


def _entries(surroundings: Surroundings, operation: BrowserOperation, session: Session) -> list[JsonObject]:
    _, policy, environment, shown = surroundings.way_out()
    entries = []
    for entry in operation.entries:
        typed: JsonObject = {"value": entry.value}
        if name := entry.credential:
            if name not in policy.credentials:
                raise unknown_credential(name, policy)
            password = for_a_field(name, policy.credentials[name], environment, shown)
            session.veil.add(password)
            typed = {"password": password, "origin": origin_of(entry.target, session)}
        entries.append({"target": _plain(entry.target), **typed})
    return entries


async def _traffic(session: Session) -> Traffic | None:
    """Since the last action's receipt, so that what a page does between actions is on one too."""
    if (traffic := await session.gateway.look(afresh=True)) is None:
        # A browser whose proxy has gone is of no more use.
        session.is_in_step = False
    elif session.veil:
        # A page can put anything in a host's name.
        traffic = Traffic.model_validate(session.veil.over_all(traffic.to_json()))
    return traffic


def _output(operation: BrowserOperation, reply: Reply) -> JsonObject:
    # The mark comes first, so that it is read before what it is about.
    output = {"success": True, "untrustedContent": True, **reply.found.to_json()}
    most = MAX_ELEMENTS if operation.max_elements is None else operation.max_elements
    if reply.found.html is not None and operation.target:
        output["target"] = operation.target.to_json()
    elif reply.found.text is not None and most:
        output["elements"] = [
            {"index": index, "selector": f"aria-ref={each.ref}", "frame": each.origin}
            | {"role": each.role, "name": each.name}
            for index, each in enumerate(reply.refs[:most])
        ]
    return output


def _failure(operation: BrowserOperation, reply: Reply, traffic: Traffic | None) -> MelraError | None:
    failure, found = reply.failure, reply.found
    if traffic and operation.action in _LOADING:
        # The proxy knows better why than Chromium does.
        if failure and "ERR_TUNNEL_CONNECTION_FAILED" in failure.cause and (why := refusal_of(traffic, None)):
            return why
        if found.status in _REFUSING_STATUSES and found.url and (why := refusal_of(traffic, found.url)):
            return why
    return MelraError.of(failure) if failure else None
