"""What an agent can ask of a desktop."""

from typing import Annotated, Literal

from pydantic import Field

from melra.contract.kind import BaseOperation
from melra.contract.wire import Wire

Coordinate = Annotated[float, Field(ge=0, le=100_000)]
NamedKey = Literal[
    "ENTER", "TAB", "SPACE", "BACKSPACE", "ESCAPE", "LEFT", "RIGHT", "DOWN", "UP",
    "HOME", "END", "PAGEUP", "PAGEDOWN", "DELETE",
]  # fmt: skip


class Element(Wire):
    role: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    name: Annotated[str, Field(min_length=1, max_length=1000)] | None = None


class ComputerOperation(BaseOperation):
    kind: Literal["computer"]
    action: Literal["capabilities", "inspect", "screenshot", "click", "move", "drag", "type", "key", "scroll"]
    coordinate_space: Literal["normalized", "pixel"] = "normalized"
    x: Coordinate | None = None
    y: Coordinate | None = None
    to_x: Coordinate | None = None
    to_y: Coordinate | None = None
    text: Annotated[str, Field(max_length=100_000)] | None = None
    key: NamedKey | None = None
    delta_y: Annotated[int, Field(ge=-2000, le=2000)] | None = None
    target: Element | None = None
    timeout_ms: Annotated[int, Field(ge=100, le=120_000)] = 10_000
