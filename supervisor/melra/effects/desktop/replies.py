"""What a desktop's executor may answer."""

from typing import Annotated, Literal

from pydantic import Field

from melra.contract.wire import Sha256, Wire

_Pixel = Annotated[int, Field(ge=-(2**15), lt=2**16)]
_Count = Annotated[int, Field(ge=0, lt=2**32)]
_Text = Annotated[str, Field(max_length=10_000)]
_Source = Literal["accessibility", "ocr"]


class Size(Wire):
    width: _Pixel
    height: _Pixel


class Seen(Wire):
    screen: Size


class Greeting(Seen):
    accessibility: bool
    input: bool


class Outline(Seen):
    text: Annotated[str, Field(max_length=100_000)]
    source: _Source
    truncated: bool
    unresponsive: _Count


class Target(Wire):
    role: _Text
    name: _Text
    source: _Source
    confidence: Annotated[float, Field(ge=0, le=1)] | None


class Expectation(Wire):
    """What a field must hold. Of a password, only the length can be known."""

    program: _Text
    path: _Text
    length: _Count
    sha256: Sha256 | None


class Acted(Wire):
    screen: Size | None = None
    x: _Pixel | None = None
    y: _Pixel | None = None
    to_x: _Pixel | None = None
    to_y: _Pixel | None = None
    target: Target | None = None
    replaced: bool | None = None
    field: Expectation | None = None
    # Why it stopped, if it had begun to give input by then.
    cut_off: _Text | None = None


class Look(Seen):
    shown: list[bool]
    held: bool
    source: _Source
