"""A request: one operation, with its budget, its evidence and who claims to ask."""

from typing import Annotated, Literal

from pydantic import Field

from melra.contract.errors import MelraError
from melra.contract.evidence import Predicate
from melra.contract.operations import UNAVAILABLE_KINDS, HttpOperation, Operation, Spend
from melra.contract.validation import validate
from melra.contract.wire import DAY_MS, EffectClass, Wire

_MAX_DELEGATORS = 7


class Budget(Wire):
    max_steps: Annotated[int, Field(ge=1, le=100)] = 10
    max_duration_ms: Annotated[int, Field(ge=100, le=DAY_MS)] = 120_000
    max_retries: Annotated[int, Field(ge=0, le=10)] = 2


class Principal(Wire):
    kind: Literal["organization", "human", "harness", "agent", "session", "subagent", "service"]
    id: Annotated[str, Field(min_length=1, max_length=200)]

    def __str__(self) -> str:
        return f"{self.kind}:{self.id}"


class Identity(Wire):
    """A claim by the caller. Nothing authenticates it; see `owner` on a task."""

    principal: Principal
    on_behalf_of: Annotated[list[Principal], Field(max_length=_MAX_DELEGATORS)] = []

    def __str__(self) -> str:
        # A slash inside an id must not pass for another link of the chain.
        links = (*self.on_behalf_of, self.principal)
        return "/".join(str(link).replace("%", "%25").replace("/", "%2F") for link in links)


LOCAL_AGENT = Identity(principal=Principal(kind="agent", id="local"))


class Request(Wire):
    goal: Annotated[str, Field(min_length=1, max_length=10_000)]
    operation: Operation
    constraints: Annotated[list[Annotated[str, Field(max_length=2000)]], Field(max_length=50)] = []
    forbidden_effects: Annotated[list[EffectClass], Field(max_length=3)] = []
    budget: Budget = Budget()
    required_evidence: Annotated[list[Predicate], Field(max_length=20)] = []
    reconciliation: Annotated[list[Predicate], Field(max_length=5)] = []
    identity: Identity | None = None
    idempotency_key: Annotated[str, Field(min_length=1, max_length=256)] | None = None

    @property
    def spend(self) -> Spend | None:
        return self.operation.spend if isinstance(self.operation, HttpOperation) else None

    @property
    def claimed_identity(self) -> Identity:
        return self.identity or LOCAL_AGENT

    def through(self, outermost: Principal) -> "Request":
        """With one more link in its identity, which the transport vouches for."""
        claimed = self.claimed_identity
        if len(claimed.on_behalf_of) == _MAX_DELEGATORS:
            raise MelraError(
                "identity_chain_too_deep",
                f"onBehalfOf has {_MAX_DELEGATORS} links, which leaves no room for the OAuth client.",
                "Leave one out.",
            )
        longer = claimed.model_copy(update={"on_behalf_of": [outermost, *claimed.on_behalf_of]})
        return self.model_copy(update={"identity": longer})


def parse_request(data: object) -> Request:
    _refuse_unavailable(data)
    return validate(Request, data, code="request_invalid")


def _refuse_unavailable(data: object) -> None:
    """Tell what the contract has and this build lacks from what is simply wrong."""
    if not isinstance(data, dict):
        return
    match data.get("operation"):
        case {"kind": kind} if kind in UNAVAILABLE_KINDS:
            raise MelraError(
                f"operation_capability_unavailable:{kind}",
                f"This MELRA has no {kind} effects, so nothing was planned.",
                "`melra_capabilities` lists the operations that it has.",
            )
