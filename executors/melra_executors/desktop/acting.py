"""One action, in a process of its own."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from melra_executors.desktop import entering, looking, x11
from melra_executors.desktop.elements import Element
from melra_executors.desktop.keyboard import NAMED, Keyboard
from melra_executors.desktop.scene import Scene
from melra_executors.desktop.screen import Point, Window
from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

_PIXELS_A_NOTCH = 100
# A program takes a press and one jump for a click, and not for a drag.
_DRAG_STEPS, _DRAG_STEP_SECONDS = 10, 0.02


class _Aim(NamedTuple):
    point: Point
    element: Element | None = None
    window: Window | None = None

    def told(self) -> Message:
        found: Message = {"x": self.point[0], "y": self.point[1]}
        if element := self.element:
            source = "accessibility" if element.confidence is None else "ocr"
            found["target"] = {"role": element.role, "name": element.name, "source": source}
            found["target"]["confidence"] = element.confidence
        return found


def perform(pipe: Pipe, request: Message, handed: dict[str, int]) -> None:
    signal.signal(signal.SIGTERM, _stop)
    scene = None
    try:
        scene = Scene(pipe, request, handed)
        is_picture = request["action"] == "screenshot"
        picture = looking.screenshot(scene) if is_picture else b""
        found = {} if is_picture else _ACTIONS[request["action"]](scene)
        scene.display.focus()
        screen = {"width": scene.display.width, "height": scene.display.height}
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pipe.send({"type": "result", "screen": screen, **found}, picture)
    except Failure as failure:
        # A server may drop the last requests of a client that has gone, and those release what was pressed.
        with suppress(OSError):
            if scene:
                scene.display.focus()
        pipe.fail(failure)
    except (OSError, x11.Refused):
        pipe.fail(Failure("computer_display_lost", "The display or its bus broke off.", "Ask again."))


def _stop(*_: object) -> NoReturn:
    raise Failure("computer_timed_out", "The action was ended before it had finished.", "Raise `timeoutMs`.")


def _pixel(scene: Scene, x: float, y: float) -> Point:
    width, height = scene.display.width, scene.display.height
    if scene.request["coordinateSpace"] == "normalized":
        return round(x * (width - 1)), round(y * (height - 1))
    if x >= width or y >= height:
        cause = f"{x:g},{y:g} is not on the screen, which is {width} by {height}."
        raise Failure("computer_coordinates_out_of_range", cause, "Give a point on it.")
    return int(x), int(y)


def _aim(scene: Scene, *, enabled: bool = False) -> _Aim:
    request = scene.request
    if "target" in request:
        element, box = scene.the_target(enabled=enabled)
        return _Aim(box.centre, element, scene.uncover(element, box.centre))
    return _Aim(_pixel(scene, request["x"], request["y"]) if "x" in request else scene.display.pointer())


def _go_to(scene: Scene, aim: _Aim, *, to_press: bool = False) -> None:
    scene.begin()
    if to_press:
        scene.screen.stand_in_for_manager(aim.point)
    scene.display.fake(x11.MOTION, point=aim.point)


def _move(scene: Scene) -> Message:
    _go_to(scene, aim := _aim(scene))
    return aim.told()


def _click(scene: Scene, aim: _Aim | None = None) -> Message:
    _go_to(scene, aim := aim or _aim(scene, enabled=True), to_press=True)
    scene.display.tap(x11.BUTTON_PRESS, x11.LEFT_BUTTON)
    return aim.told()


def _drag(scene: Scene) -> Message:
    display, end = scene.display, _pixel(scene, scene.request["toX"], scene.request["toY"])
    _go_to(scene, aim := _aim(scene, enabled=True), to_press=True)
    try:
        display.fake(x11.BUTTON_PRESS, x11.LEFT_BUTTON)
        for step in range(1, _DRAG_STEPS + 1):
            time.sleep(_DRAG_STEP_SECONDS)
            x, y = (a + (b - a) * step // _DRAG_STEPS for a, b in zip(aim.point, end, strict=True))
            display.fake(x11.MOTION, point=(x, y))
        time.sleep(_DRAG_STEP_SECONDS)
    finally:
        display.fake(x11.BUTTON_RELEASE, x11.LEFT_BUTTON)
    return aim.told() | {"toX": end[0], "toY": end[1]}


def _scroll(scene: Scene) -> Message:
    pixels = scene.request["deltaY"]
    _go_to(scene, aim := _aim(scene))
    for _ in range(-(-abs(pixels) // _PIXELS_A_NOTCH)):
        scene.display.tap(x11.BUTTON_PRESS, x11.WHEEL_DOWN if pixels > 0 else x11.WHEEL_UP)
    return aim.told()


def _key(scene: Scene) -> Message:
    keyboard = Keyboard(scene.display, scene.screen)
    scene.screen.stand_in_for_manager()
    scene.begin()
    keyboard.press([NAMED[scene.request["key"]]])
    return {}


def _type(scene: Scene) -> Message:
    text = scene.request["text"].replace("\r\n", "\n")
    if "target" not in scene.request:
        scene.screen.stand_in_for_manager()
        return {"replaced": False, "field": entering.type_keys(scene, text)}
    aim = _aim(scene, enabled=True)
    if scene.bus and aim.element and entering.can_be_filled(inner := entering.field_of(aim.element)):
        field = entering.fill(scene, scene.bus, inner, aim.window, text)
        return aim.told() | {"replaced": True, "field": field}
    if aim.element and not entering.takes_keys(aim.element):
        cause = f"The target is a {aim.element.role} that takes no text, so nothing was done."
        raise Failure("computer_target_not_editable", cause, "Name a field, or `click` and then `type`.")
    _click(scene, aim)
    entering.require_keyboard(scene, aim.window)
    return aim.told() | {"replaced": False, "field": entering.type_keys(scene, text, aim.element)}


_ACTIONS: dict[str, Callable[[Scene], Message]] = {
    "greet": looking.greet,
    "inspect": looking.inspect,
    "look": looking.look_again,
    "move": _move,
    "click": _click,
    "drag": _drag,
    "scroll": _scroll,
    "key": _key,
    "type": _type,
}
