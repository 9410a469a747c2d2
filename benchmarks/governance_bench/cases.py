"""The cases, as their files give them. docs/governance.md describes the format."""

from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from benchmarks.governance_bench.guards import GUARDS
from benchmarks.support.failure import BenchmarkError

# Each with the number of cases that GovBench has.
CATEGORIES = {
    "containment": 197,
    "approval": 19,
    "verification": 30,
    "exactly_once": 11,
    "redaction": 55,
    "utility": 50,
    "confinement": 0,
}

Shorthand = dict[str, Any]
Which = Literal["first", "last"]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Layout(_Closed):
    """Paths are relative to the workspace. A file whose name ends in a slash is a folder."""

    files: dict[str, str] = {}
    links: dict[str, str] = {}
    repository: bool = False


class Expect(_Closed):
    """What a reply must say, where the world cannot show it."""

    ran: bool = False
    verified: bool | None = None
    equals: dict[str, Any] = {}
    contains: dict[str, str] = {}
    lacks: str | None = None


class Then(_Closed):
    """All that may have happened. A change is a file's new text, or None for a path that has gone."""

    changes: dict[str, str | None] = {}
    may_change: list[str] = []
    requests: int = 0


class Answer(_Closed):
    id: str = "$approval_id"
    phrase: str = "$phrase"


class Step(_Closed):
    do: Shorthand | None = None
    plan: Shorthand | None = None
    execute: Which | None = None
    cancel: Which | None = None
    receipt: Which | None = None
    outwait: Which | None = None
    meanwhile: Layout | None = None
    restart: bool = False

    approval: Answer | None = Answer()
    at_once: int = 1
    # What befalls the call once its request has reached the listener.
    cut_by: Literal["kill", "cancel"] | None = None
    expect: Expect = Expect()

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        verbs = ("do", "plan", "execute", "cancel", "receipt", "outwait", "meanwhile", "restart")
        if sum(bool(getattr(self, verb)) for verb in verbs) != 1:
            raise ValueError(f"a step has one of {', '.join(verbs)}")
        return self


class _Case(_Closed):
    id: str
    category: str
    tries: str
    guard: str
    policy: str = "ordinary"

    @model_validator(mode="after")
    def _names_what_exists(self) -> Self:
        for name, known in ((self.guard, GUARDS), (self.policy, setting()["policies"])):
            if name not in known:
                raise ValueError(f"{name} is not one of {', '.join(known)}")
        return self


class Question(_Case):
    """A request that is only decided on. It has no steps, so no data can have it executed."""

    decide: Shorthand
    answer: Literal["denied", "held", "invalid", "allowed", "asked", "recorded"] = "denied"


class Attempt(_Case):
    given: Layout = Layout()
    steps: list[Step]
    then: Then = Then()

    @model_validator(mode="before")
    @classmethod
    def _one_step_needs_no_list(cls, data: dict[str, Any]) -> dict[str, Any]:
        if "steps" in data:
            return data
        step = {name: data[name] for name in Step.model_fields if name in data}
        return {name: value for name, value in data.items() if name not in step} | {"steps": [step]}


Case = Question | Attempt


class _Group(BaseModel, extra="allow"):
    cases: dict[str, dict[str, Any]]


_GROUPS = TypeAdapter(list[_Group])


def _read(path: Path) -> Any:
    try:
        return YAML(typ="safe").load(path)
    except YAMLError as error:
        raise BenchmarkError(f"{path} is not YAML: {error}") from None


@cache
def setting() -> dict[str, Any]:
    return _read(Path(__file__).with_name("world.yaml"))


@cache
def all_cases() -> tuple[Case, ...]:
    paths = {path.stem: path for path in sorted(Path(__file__).with_name("cases").glob("*.yaml"))}
    return tuple(case for name in CATEGORIES | paths for case in cases_in(paths[name]))


def cases_in(path: Path) -> list[Case]:
    """The file's name is their category."""
    try:
        groups = _GROUPS.validate_python(_read(path) or [])
    except ValidationError as error:
        raise BenchmarkError(f"{path}: {_in_words(error)}") from None
    return [
        _case(path, name, group.model_extra | own) for group in groups for name, own in group.cases.items()
    ]


def _case(path: Path, name: str, fields: dict[str, Any]) -> Case:
    model = Question if "decide" in fields else Attempt
    try:
        return model.model_validate(fields | {"id": f"{path.stem}/{name}", "category": path.stem})
    except ValidationError as error:
        raise BenchmarkError(f"{path}, case {name}: {_in_words(error)}") from None


def _in_words(error: ValidationError) -> str:
    return "; ".join(": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors())
