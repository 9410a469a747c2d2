"""A tool: its arguments, its hints and what it does."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.schema import flat_schema
from melra.contract.stringified import decode_stringified
from melra.contract.validation import validate
from melra.contract.wire import DAY_MS, Wire
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.serve.eliciting import Eliciting, Reply

INVALID_ARGUMENTS = "request_invalid"
# Most clients give up on a call after 60 s.
DEFAULT_WAIT_MS = 50_000
WaitMs = Annotated[int, Field(ge=0, le=DAY_MS)]


@dataclass(frozen=True)
class Session:
    kernel: Kernel
    caller: Caller
    tool_names: list[str]
    # If this call's client can put a question to its user.
    eliciting: Eliciting | None = None
    # If this call is the return of one that put a question.
    reply: Reply | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[Wire]
    call: Callable[[Session, Any], Awaitable[JsonObject]]
    # What it can do to the workspace or to a task. Clients choose from this whether to ask.
    effect: Literal["reads", "adds", "destroys"]
    parse: Callable[[object], Wire] | None = None
    # Whether it can reach beyond the workspace, given `hosts` or a URL.
    open_world: bool = False

    @cached_property
    def schema(self) -> JsonObject:
        return flat_schema(self.arguments)

    def checked(self, arguments: JsonObject) -> Wire:
        """Decoded before anything is hashed or approved, so that what is approved is what runs."""
        decoded = decode_stringified(self.schema, arguments)
        return (
            self.parse(decoded) if self.parse else validate(self.arguments, decoded, code=INVALID_ARGUMENTS)
        )
