"""The actions that only look, and the fresh look by which the others are verified."""

from __future__ import annotations

import re

from melra_executors.desktop import ocr
from melra_executors.desktop.bus import method
from melra_executors.desktop.elements import Element
from melra_executors.desktop.entering import holds
from melra_executors.desktop.scene import Scene
from melra_executors.desktop.screen import png
from melra_executors.desktop.tree import REGISTRY
from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

MAX_OUTLINE_CHARS = 30_000
MAX_PNG_BYTES = 8 << 20
# With no name these only hold other elements.
_SCAFFOLDING = ("filler", "panel", "viewport", "scrollpane", "separator", "section", "label")


def greet(scene: Scene) -> Message:
    """Waits for the registry, since a program that starts before it is never listed."""
    ping = method(REGISTRY, "Accessible.GetChildren", "a(so)")
    if bus := scene.bus:
        for _ in scene.tries():
            bus.silent.clear()
            if bus.ask(ping) is not None:
                return {"accessibility": True, "input": scene.display.xtest is not None}
    return {"accessibility": False, "input": scene.display.xtest is not None}


def inspect(scene: Scene) -> Message:
    if "target" in scene.request:
        found, tree = scene.matches()
    else:
        tree = scene.tree()
        found = tree.windows or scene.read_pixels()
    text = "\n".join(line for element in found for line in _outline(element))
    return {
        "text": text if len(text) <= MAX_OUTLINE_CHARS else text[:MAX_OUTLINE_CHARS].rpartition("\n")[0],
        "source": "ocr" if found and found[0].confidence is not None else "accessibility",
        "truncated": tree.truncated or len(text) > MAX_OUTLINE_CHARS,
        "unresponsive": tree.unresponsive,
    }


def _outline(element: Element, depth: int = 0) -> list[str]:
    says_anything = bool(element.name or element.value) or element.role not in _SCAFFOLDING
    is_out_of_sight = element.placement is not None and element.box is None
    is_shown = depth == 0 or (says_anything and not is_out_of_sight)
    below = [line for child in element.children for line in _outline(child, depth + is_shown)]
    return [" " * depth + str(element), *below] if is_shown else below


def screenshot(scene: Scene) -> bytes:
    box = scene.the_target()[1] if "target" in scene.request else scene.screen.box
    picture = png(scene.screen.pixels(box), box)
    if len(picture) > MAX_PNG_BYTES:
        cause = f"The screenshot has {len(picture):,} bytes, and the limit is {MAX_PNG_BYTES:,}."
        raise Failure("screenshot_too_large", cause, "Give a `target`, such as a window.")
    return picture


def look_again(scene: Scene) -> Message:
    """Whether each of some texts shows, and a field holds what was typed. Programs are given time."""
    needles, field = scene.request["needles"], scene.request["field"]
    for _ in scene.tries():
        elements = list(scene.tree()) if needles else []
        # Pixels can be misread, so they count only where there is nothing else.
        if needles and not elements:
            elements = [each for each in scene.read_pixels() if (each.confidence or 0) >= ocr.MIN_CONFIDENCE]
        shown = [_shows(elements, needle) for needle in needles]
        is_held = bool(field and scene.bus and holds(scene.bus, field))
        if all(shown) and (is_held or not field):
            break
    source = "ocr" if elements and elements[0].confidence is not None else "accessibility"
    return {"shown": shown, "held": is_held, "source": source}


def _shows(elements: list[Element], needle: str) -> bool:
    """A name has been put on one line, with single spaces. A value is as it was."""
    spaced = re.sub(r"\s+", " ", needle)
    return any(spaced in each.name or needle in (each.value or "") for each in elements)
