"""`melra-gate.toml`."""

import hashlib
import os
import re
import tomllib
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from melra.contract.documents import decode_text
from melra.contract.errors import MelraError
from melra.contract.evidence import ExitCode, ResultContains, ResultEquals
from melra.contract.operations import Environment
from melra.contract.times import span
from melra.contract.validation import validate
from melra.contract.wire import DAY_MS, Wire
from melra.gate.scripts import runs_of
from melra.policy.model import Hosts, Lines
from melra_executors.patterns import literal

NAME = "melra-gate.toml"
MAX_BYTES = 1 << 20
# These tools find their lock by its name, so another file would be examined and not used.
_LOCK_NAMES = {
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
    "cargo": ("Cargo.lock",),
    "go": ("go.sum", "go.work"),
}


def milliseconds(timeout: str) -> int:
    length = span(timeout)
    return int(length.total_seconds() * 1000) if length else 0


def _a_span(text: str) -> str:
    if not 0 < milliseconds(text) < DAY_MS:
        raise ValueError('must be a span under a day, such as "90s" or "10m"')
    return text


def _in_the_tree(text: str) -> str:
    path = os.path.normpath(text.replace("\\", "/"))
    if path.startswith("/") or path.split("/")[0] == ".." or not path.isprintable():
        raise ValueError("must be a path within the repository")
    return path


def _runnable(argv: list[str]) -> list[str]:
    if not 0 < len(argv[0]) <= 512 or any("\0" in each for each in argv):
        raise ValueError("must start with a program, and hold no NUL")
    return argv


def _variables(environment: dict[str, str]) -> dict[str, str]:
    if any("=" in name or not name.isprintable() or "\0" in value for name, value in environment.items()):
        raise ValueError("has a name or a value that no variable can have")
    return environment


Key = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
TreePath = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_in_the_tree)]
Timeout = Annotated[str, AfterValidator(_a_span)]
Evidence = Annotated[ExitCode | ResultContains | ResultEquals, Field(discriminator="type")]


class Check(Wire):
    argv: Annotated[
        list[Annotated[str, Field(max_length=4096)]],
        Field(min_length=1, max_length=101),
        AfterValidator(_runnable),
    ]
    cwd: TreePath = "."
    env: Annotated[Environment, Field(max_length=100), AfterValidator(_variables)] = {}
    timeout: Timeout = "10m"
    evidence: Annotated[list[Evidence], Field(max_length=19)] = []
    # With none, every change selects it.
    paths: Lines = []

    @property
    def scripts(self) -> list[str]:
        """The files of the repository that it plainly runs."""
        return [run.path for run in runs_of(self.argv, self.cwd) if not run.is_module]


class Bootstrap(Wire):
    kind: Literal["python", "npm", "cargo", "go"]
    lock: TreePath
    # With none, the kind's public registry.
    hosts: Hosts = []
    timeout: Timeout = "15m"
    # What to install from a uv.lock, besides its default groups.
    groups: Annotated[list[Key], Field(max_length=32)] = []
    extras: Annotated[list[Key], Field(max_length=32)] = []

    @property
    def is_uvs(self) -> bool:
        return self.kind == "python" and os.path.basename(self.lock) == "uv.lock"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if (self.groups or self.extras) and not self.is_uvs:
            raise ValueError("can have `groups` and `extras` only with a uv.lock")
        if (names := _LOCK_NAMES.get(self.kind)) and os.path.basename(self.lock) not in names:
            raise ValueError(f"must have a `lock` that is named {' or '.join(names)}")
        return self


class GateFile(Wire):
    checks: Annotated[dict[Key, Check], Field(min_length=1, max_length=100)]
    bootstraps: Annotated[dict[Key, Bootstrap], Field(max_length=16)] = {}
    from_base: Lines = []
    # These two are added to the defaults; `!pattern` takes one of those away.
    protected: Lines = []
    tests: Lines = []

    @model_validator(mode="after")
    def _one_python(self) -> Self:
        if sum(each.kind == "python" for each in self.bootstraps.values()) > 1:
            raise ValueError("can have one Python bootstrap, since checks share one environment")
        return self

    @property
    def pinned(self) -> list[str]:
        """Patterns for what is taken from the base."""
        scripts = (script for check in self.checks.values() for script in check.scripts)
        return [*map(literal, scripts), *self.from_base]


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def parse_gate_file(content: bytes, source: str) -> GateFile:
    if len(content) > MAX_BYTES:
        raise MelraError(
            "gate_file_too_large", f"{source} is larger than {MAX_BYTES:,} bytes.", "Shorten it."
        )
    try:
        text = decode_text(content)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        said = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]
        if found := re.search(r"at line (\d+), column \d+\)$", said):
            # Spelt out, since the fault may be a space or a quote that only looks like one.
            said += f", in {text.split(chr(10))[int(found[1]) - 1][:120]!a}"
        raise MelraError(
            "gate_file_malformed", f"{source} is not TOML: {said}.", "Correct it there."
        ) from None
    try:
        return validate(GateFile, data, code="gate_file_invalid")
    except MelraError as error:
        raise MelraError(error.code, f"In {source}: {error.cause}", error.fix) from None
