"""What an agent can ask of a browser."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from melra.contract.kind import BaseOperation
from melra.contract.wire import PathText, Wire

Reading = Literal[
    "navigate", "back", "forward", "reload", "inspect", "wait", "screenshot", "scroll",
    "tabs", "tab_new", "tab_switch",
]  # fmt: skip
Acting = Literal["click", "type", "fill_form", "select", "press", "upload", "download", "close"]
READS: tuple[str, ...] = get_args(Reading)
ACTIONS: tuple[str, ...] = (*READS, *get_args(Acting))
MAX_ELEMENTS = 400

Address = Annotated[str, Field(max_length=8192)]
Value = Annotated[str, Field(max_length=100_000)]
CredentialName = Annotated[str, Field(min_length=1, max_length=200)]
Hosts = Annotated[list[Annotated[str, Field(min_length=1, max_length=300)]], Field(max_length=64)]
Offset = Annotated[int, Field(ge=0, le=10**15)]
_Phrase = Annotated[str, Field(min_length=1, max_length=2000)]
_Text = Annotated[str, Field(max_length=2000)]


class Target(Wire):
    """A `ref` from a snapshot, or whatever fits all of the rest."""

    ref: Annotated[str, Field(max_length=20)] | None = None
    selector: _Phrase | None = None
    role: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    name: Annotated[str, Field(max_length=500)] | None = None
    text: _Text | None = None


class FormField(Wire):
    target: Target
    value: Value | None = None
    credential: CredentialName | None = None


class BrowserOperation(BaseOperation):
    kind: Literal["browser"]
    action: Literal[Reading, Acting]
    url: Address | None = None
    target: Target | None = None
    value: Value | None = None
    values: Annotated[list[_Text], Field(max_length=50)] | None = None
    fields: Annotated[list[FormField], Field(min_length=1, max_length=50)] | None = None
    file_paths: Annotated[list[PathText], Field(min_length=1, max_length=20)] | None = None
    key: Annotated[str, Field(max_length=100)] | None = None
    direction: Literal["up", "down", "top", "bottom", "into_view"] | None = None
    state: Literal["visible", "hidden", "attached", "detached"] | None = None
    url_contains: _Phrase | None = None
    tab_index: Annotated[int, Field(ge=0, le=100)] | None = None
    delay_ms: Annotated[int, Field(ge=0, le=500)] = 0
    clear_first: bool = True
    pixels: Annotated[int, Field(ge=1, le=100_000)] = 600
    full_page: bool = False
    timeout_ms: Annotated[int, Field(ge=100, le=120_000)] = 30_000
    settle_quiet_ms: Annotated[int, Field(ge=25, le=2000)] = 180
    settle_timeout_ms: Annotated[int, Field(ge=25, le=10_000)] = 1500
    max_chars: Annotated[int, Field(ge=100, le=200_000)] = 20_000
    # More that the browser may reach, from now on.
    hosts: Hosts | None = None
    # Typed in place of `value`.
    credential: CredentialName | None = None
    # Where a download is saved.
    path: PathText | None = None
    # How much of the snapshot to skip.
    offset: Offset | None = None
    # How many of its references to list in `elements` too.
    max_elements: Annotated[int, Field(ge=0, le=MAX_ELEMENTS)] | None = None
    # Whether to say yes to a dialog. `value` is then the answer to a prompt.
    accept: bool | None = None

    # The target of an upload or a download is on the page.
    carries_files = True

    @property
    def entries(self) -> list[FormField]:
        """All that it types."""
        if self.action == "type" and self.target:
            return [FormField(target=self.target, value=self.value, credential=self.credential)]
        return self.fields or []
