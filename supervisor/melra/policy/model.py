"""The policy file's keys. All are optional."""

import ipaddress
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from melra.contract.errors import MelraError
from melra.contract.wire import DAY_MS, EffectClass, PathText, Trait, Wire
from melra.policy import defaults
from melra.policy.container import ContainerPolicy
from melra.policy.hosts import destinations

_GIB = 1 << 30
Preset = Literal["careful", "coding", "ci"]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Token = Annotated[str, Field(pattern=r"^[0-9A-Za-z_.-]{1,200}$")]
Line = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00\r\n]+$")]
Lines = Annotated[list[Line], Field(max_length=1000)]
Amount = Annotated[int, Field(ge=0, le=10**12)]
Count = Annotated[int, Field(ge=0, le=10**9)]


def _with_zone(text: str) -> str:
    try:
        if datetime.fromisoformat(text).tzinfo:
            return text
    except ValueError:
        pass
    raise ValueError("must be a time with its zone, such as 2027-01-31T18:00:00Z")


def _domains(entries: list[str]) -> list[str]:
    _exact_domains([entry for entry in entries if entry != "*"])
    return entries


def _exact_domains(entries: list[str]) -> list[str]:
    try:
        destinations(entries)
    except MelraError as error:
        raise ValueError(error.advice.rstrip(".")) from None
    return entries


def _networks(entries: list[str]) -> list[str]:
    for entry in entries:
        ipaddress.ip_network(entry, strict=False)
    return entries


class Provider(Wire):
    name: Name
    account: Name | None = None
    amount_max: Amount | None = None
    daily_max: Amount | None = None


class Grant(Wire):
    id: Name
    capability: Name
    effects: Annotated[list[EffectClass], Field(min_length=1, max_length=3)]
    target: PathText = "*"
    principal: PathText = "*"
    valid_until: Annotated[str, AfterValidator(_with_zone)] | None = None
    policy_version: Name | None = None
    max_operations: Annotated[int, Field(ge=1, le=10**6)] | None = None
    provider: Provider | None = None

    @property
    def is_metered(self) -> bool:
        return bool(self.max_operations or self.provider)


def _distinct_ids(grants: list[Grant]) -> list[Grant]:
    if len({grant.id for grant in grants}) < len(grants):
        raise ValueError("must give each grant an id of its own")
    return grants


class CircuitBreaker(Wire):
    threshold: Count = 3
    cooldown_ms: Count = 60_000


class MemoryRetention(Wire):
    max_age_days: Count = 30
    max_per_scope: Count = 0


class CredentialSource(Wire):
    env: Name | None = None
    file: PathText | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise ValueError("needs either `env` or `file`")
        if self.file and not self.file.startswith(("/", "~")):
            raise ValueError("needs a `file` that starts with / or ~")
        if self.file and "\0" in self.file:
            raise ValueError("needs a `file` with no NUL in its name")
        return self


class Injection(Wire):
    header: Token | None = None
    scheme: Token | None = None
    # The kind of field on a page into which a browser may type it. The proxy then never sends it.
    field: Literal["password"] | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if bool(self.header) == bool(self.field) or (self.field and self.scheme):
            raise ValueError("needs either `header`, with any `scheme`, or `field`")
        return self


class Credential(Wire):
    source: CredentialSource
    inject: Injection
    hosts: Annotated[list[Name], Field(min_length=1, max_length=64)]
    capability: PathText = "*"


class Limits(Wire):
    # Zero lifts the limit, which sanitizers need: they map terabytes.
    memory_bytes: Annotated[int, Field(ge=0, le=1 << 50)] = 8 * _GIB
    processes: Annotated[int, Field(ge=2, le=1 << 22)] = 2048
    file_bytes: Annotated[int, Field(ge=1, le=1 << 50)] = 4 * _GIB


class SandboxPolicy(Wire):
    backend: Literal["bubblewrap", "container", "none"] = "bubblewrap"
    container: ContainerPolicy | None = None
    read_only: Lines = []
    # These three are added to the defaults; `!pattern` takes one of those away.
    protected: Lines = []
    hidden: Lines = []
    scratch: Lines = []
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _names_its_image(self) -> Self:
        if self.backend == "container" and self.container is None:
            raise ValueError("needs `container`, with an `image`, when `backend` is `container`")
        return self


Hosts = Annotated[list[Name], Field(max_length=64), AfterValidator(_exact_domains)]


class JailPolicy(Wire):
    hosts: Hosts = []
    credentials: Annotated[list[Name], Field(max_length=64)] = []
    environment: Annotated[list[Token], Field(max_length=200)] = []


class JournalLimits(Wire):
    max_bytes: Annotated[int, Field(ge=0, le=1 << 50)] = 2 * _GIB
    max_age_days: Annotated[int, Field(ge=1, le=36_500)] = 14


class TaskRetention(Wire):
    max_age_days: Annotated[int, Field(ge=1, le=36_500)] = 90


class Policy(Wire):
    schema_url: Annotated[str | None, Field(alias="$schema", exclude=True)] = None
    preset: Preset = "careful"
    version: Name = "1"
    workspace_root: Line | None = None
    mode: Literal["developer", "enforced"] = "developer"
    unhinged: bool = False
    # `allow` covers only what can be undone.
    mutations: Literal["confirm", "allow", "deny"] = "confirm"
    # What becomes of whatever needs a person.
    approvals: Literal["ask", "deny"] = "ask"
    allowed_commands: Lines = defaults.ALLOWED_COMMANDS
    reserved_environment: Lines = defaults.RESERVED_ENVIRONMENT
    denied_traits: list[Trait] = []
    capabilities: Annotated[list[Grant], Field(max_length=200), AfterValidator(_distinct_ids)] = []
    approval_ttl_ms: Annotated[int, Field(ge=1, le=30 * DAY_MS)] = 300_000
    notify_command: Annotated[list[Line], Field(min_length=1, max_length=100)] | None = None
    max_file_bytes: Annotated[int, Field(ge=1, le=256 << 20)] = 10 << 20
    circuit_breaker: CircuitBreaker = CircuitBreaker()
    allowed_domains: Annotated[Lines, AfterValidator(_domains)] = ["*"]
    allow_localhost: bool = True
    allowed_addresses: Annotated[Lines, AfterValidator(_networks)] = []
    credentials: Annotated[dict[Name, Credential], Field(max_length=64)] = {}
    sandbox: SandboxPolicy = SandboxPolicy()
    jail: JailPolicy | None = None
    journal: JournalLimits = JournalLimits()
    task_retention: TaskRetention = TaskRetention()
    popups: Literal["block", "allow"] = "block"
    memory_retention: MemoryRetention = MemoryRetention()
    unsafe_real_display: Annotated[str, Field(pattern=r"^:(0|[1-9][0-9]{0,4})$")] | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in_the_preset(cls, data: object) -> object:
        if not (isinstance(data, dict) and isinstance(preset := data.get("preset"), str)):
            return data
        filled = dict(defaults.PRESETS.get(preset, {}))
        # A list of commands would mean nothing if `env` could choose what each name starts.
        if isinstance(listed := data.get("allowedCommands"), list) and "*" not in listed:
            filled.pop("reservedEnvironment", None)
        return filled | data

    @property
    def hidden_patterns(self) -> list[str]:
        return [*([] if self.preset == "careful" else defaults.HIDDEN), *self.sandbox.hidden]
