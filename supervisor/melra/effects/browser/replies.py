"""What a browser's executor may say. Pages have written most of it."""

from typing import Annotated, Literal

from pydantic import Field

from melra.contract.wire import Wire
from melra_executors.browser.limits import MAX_CANDIDATES, MAX_NOTED, MAX_TABS, MAX_TEXT_CHARS, MAX_URL_CHARS
from melra_executors.pipe import LEASE_LAPSED

_Url = Annotated[str, Field(max_length=MAX_URL_CHARS)]
_Text = Annotated[str, Field(max_length=MAX_TEXT_CHARS)]
_Page = Annotated[str, Field(max_length=200_000)]
_Count = Annotated[int, Field(ge=0, lt=2**53)]
_Ref = Annotated[str, Field(pattern=r"^e[0-9]{1,15}$")]
# Empty for a page that has none.
_Origin = Annotated[str, Field(pattern=r"^(https?://[!-~]{1,400})?$")]


class Referent(Wire):
    ref: _Ref
    role: _Text
    name: _Text
    origin: _Origin


class _Candidate(Wire):
    ref: _Ref | None = None
    selector: Annotated[str, Field(max_length=2000)]
    text: _Text


class _Tab(Wire):
    index: _Count
    url: _Url
    title: _Text
    active: bool


class _Dialog(Wire):
    type: Literal["alert", "confirm", "prompt", "beforeunload"]
    text: _Text
    accepted: bool


class _Opened(Wire):
    url: _Url
    blocked: bool | None = None


class _Settle(Wire):
    quiet: bool
    ms: _Count


class Found(Wire):
    clicked: bool | None = None
    typed: bool | None = None
    pressed: bool | None = None
    waited: bool | None = None
    scrolled: bool | None = None
    moved: bool | None = None
    closed: bool | None = None
    downloaded: bool | None = None
    submitted: bool | None = None
    filled: _Count | None = None
    selected: _Count | None = None
    uploaded: _Count | None = None
    status: _Count | None = None
    url: _Url | None = None
    title: _Text | None = None
    # What the page would call a download.
    name: _Text | None = None
    text: _Page | None = None
    html: _Page | None = None
    truncated: bool | None = None
    next_offset: _Count | None = None
    total_chars: _Count | None = None
    captcha: bool | None = None
    settle: _Settle | None = None
    tabs: Annotated[list[_Tab], Field(max_length=2 * MAX_TABS)] | None = None
    candidates: Annotated[list[_Candidate], Field(max_length=MAX_CANDIDATES)] | None = None
    dialogs: Annotated[list[_Dialog], Field(max_length=MAX_NOTED)] | None = None
    popups: Annotated[list[_Opened], Field(max_length=MAX_NOTED)] | None = None
    unsaved_downloads: Annotated[list[_Opened], Field(max_length=MAX_NOTED)] | None = None


class _Failure(Wire):
    code: Annotated[str, Field(pattern=rf"^(browser_[a-z_]{{1,40}}|{LEASE_LAPSED})$")]
    cause: _Text
    fix: _Text
    # Whether the page may have been acted on.
    unsure: bool


class Reply(Wire):
    found: Found
    failure: _Failure | None = None
    # Of the active tab, afterwards.
    origin: _Origin
    refs: Annotated[list[Referent], Field(max_length=50_000)]
    # How many fields a fresh look can read again.
    checks: _Count


class Look(Wire):
    # None if the page could not be looked at.
    url: _Url | None = None
    shown: Annotated[list[bool], Field(max_length=20)] = []
    held: Annotated[list[bool | None], Field(max_length=50)] = []
