"""The handler for `http request`."""

import re

from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect, Footprint, Reach
from melra.contract.errors import MelraError
from melra.contract.operations import HttpOperation
from melra.contract.request import Request
from melra.effects.handler import Attempt, Surroundings, is_true, operation_as, with_default_evidence
from melra.effects.http.addressing import Url, reach_of
from melra.effects.http.requesting import Call
from melra.policy.decide import Proposal
from melra_executors.pipe import LEASE_LAPSED

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_OURS_TO_SET = ("host", "connection", "content-length", "transfer-encoding", "upgrade", "expect")


class HttpHandler:
    kind = "http"
    actions: tuple[str, ...] = ("request",)

    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings

    async def propose(self, request: Request, owner: str) -> Proposal:
        operation = operation_as(HttpOperation, request)
        reads = operation.method in ("GET", "HEAD")
        target, reach, obstacle = "invalid-url", Reach(), None
        try:
            url = Url.parsed(operation.url)
            target, reach = url.target, reach_of(self._surroundings, url, operation.method, owner)
            _headers(operation)
        except MelraError as error:
            obstacle = error
        if not reads:
            request = with_default_evidence(request, [is_true("success")])
        effect = Effect(
            capability=f"http.{operation.method.lower()}",
            effect="read" if reads else "mutate",
            risk="low" if reads else "medium",
            target=target,
            traits=["network"],
            footprint=Footprint(**reach.to_json()),
        )
        # A job's own server can change only what that job can. Under `ci`, listing a host is the approval.
        unasked = bool(reach.ports) or self._surroundings.policy.preset == "ci"
        return Proposal(request, effect, (target,), obstacle, needs_no_undo=unasked)

    async def perform(self, attempt: Attempt) -> None:
        operation, effect = operation_as(HttpOperation, attempt.plan.request), attempt.plan.effect
        call = Call(
            Url.parsed(operation.url),
            operation.method,
            effect.footprint,
            operation.timeout_ms,
            _headers(operation),
            operation.content or "",
            operation.max_response_bytes,
        )

        async def leaving() -> JsonObject:
            warrant = await attempt.warrant()
            attempt.escaped = effect.mutates
            return warrant

        try:
            output = await call.make(self._surroundings, leaving)
        except MelraError as error:
            attempt.escaped &= error.code != LEASE_LAPSED
            raise
        finally:
            attempt.sandbox = call.sandbox
            attempt.network = call.traffic.for_receipt() if call.traffic else None
        attempt.escaped = False
        attempt.output = output | (
            {"idempotencyKey": operation.idempotency_key} if operation.idempotency_key else {}
        )

    def is_resend(self, asked: Request, earlier: Request) -> bool:
        other = earlier.operation
        return isinstance(other, HttpOperation) and _is_same(operation_as(HttpOperation, asked), other)


def _headers(operation: HttpOperation) -> dict[str, str]:
    headers = dict(operation.headers or {})
    if operation.idempotency_key:
        headers = {name: value for name, value in headers.items() if name.lower() != "idempotency-key"}
        headers["Idempotency-Key"] = operation.idempotency_key
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value) or name.lower() in _OURS_TO_SET:
            raise MelraError(
                "http_header_invalid",
                f"The header {name[:64]!r} is malformed, or is one that MELRA sets.",
                "Leave it out, or take out its line breaks.",
            )
    return headers


def _is_same(one: HttpOperation, other: HttpOperation) -> bool:
    # Two keys say that two effects are meant. A key added to a resend says no such thing.
    if None not in (keys := (_key(one), _key(other))) and keys[0] != keys[1]:
        return False
    # Headers are left out: a resend may spell them otherwise, or carry a new trace id.
    first, second = ((Url.parsed(each.url), each.content or "") for each in (one, other))
    return first == second


def _key(operation: HttpOperation) -> str | None:
    headers = {name.lower(): value for name, value in (operation.headers or {}).items()}
    return operation.idempotency_key or headers.get("idempotency-key")
