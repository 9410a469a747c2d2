"""The kinds of effect. A new one needs its wire type, a handler listed here, and an executor."""

from collections.abc import Callable

from melra.effects.browser.handler import BrowserHandler
from melra.effects.desktop.handler import ComputerHandler
from melra.effects.files.handler import FileHandler
from melra.effects.handler import Handler, Surroundings
from melra.effects.http.handler import HttpHandler
from melra.effects.memory import MemoryHandler
from melra.effects.system import SystemHandler
from melra.effects.terminal.handler import TerminalHandler
from melra.effects.undo import UndoHandler

HANDLERS: tuple[Callable[[Surroundings], Handler], ...] = (
    FileHandler,
    TerminalHandler,
    HttpHandler,
    BrowserHandler,
    ComputerHandler,
    MemoryHandler,
    UndoHandler,
    lambda _: SystemHandler(),
)
