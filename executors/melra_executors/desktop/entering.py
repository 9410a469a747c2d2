"""Enter text, and say what the field must then hold."""

from __future__ import annotations

import hashlib

from melra_executors.desktop import ocr, x11
from melra_executors.desktop.bus import SILENCE_SECONDS, Bus, attribute, method
from melra_executors.desktop.elements import Element, State
from melra_executors.desktop.keyboard import Keyboard, keysyms
from melra_executors.desktop.scene import Scene
from melra_executors.desktop.screen import Window
from melra_executors.desktop.tree import lengths_of, texts_of
from melra_executors.failure import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

MAX_FIELD_CHARS = 500_000
# For a window that has just been given the keyboard to say which of its elements has it.
_FOCUS_SECONDS = 2.0


def can_be_filled(element: Element) -> bool:
    return "EditableText" in element.interfaces and element.has(State.EDITABLE)


def field_of(element: Element) -> Element:
    """A combo box that takes text has a field inside it, with no name."""
    inside = list(element.children) if element.role == "combobox" else []
    inside += [child for each in inside for child in each.children]
    return next((each for each in inside if can_be_filled(each) and each.box), element)


def takes_keys(element: Element) -> bool:
    """Of text that was read from the pixels, nobody can say that it does not."""
    return element.has(State.EDITABLE) or element.role in ("terminal", ocr.ROLE)


def fill(scene: Scene, bus: Bus, field: Element, window: Window | None, text: str) -> Message | None:
    """Replace what it holds. The program is handed the text itself, so no layout plays a part."""
    is_plain, keyboard = not _has_commands(field, text), Keyboard(scene.display, scene.screen)
    scene.begin()
    given, patience = text if is_plain else "", max(scene.seconds_left, SILENCE_SECONDS)
    bus.silent.clear()
    has_focus = bus.ask(method(field.ref, "Component.GrabFocus", "b"), patience)
    if not has_focus and field.box:
        # GTK 4 cannot be asked for it.
        scene.display.fake(x11.MOTION, point=field.box.centre)
        scene.display.tap(x11.BUTTON_PRESS, x11.LEFT_BUTTON)
        keyboard.let_it_catch_up()
    bus.ask(method(field.ref, "EditableText.SetTextContents", "b", "s", given), patience)
    bus.ask(method(field.ref, "Text.SetCaretOffset", "b", "i", len(given)), patience)
    if bus.silent:
        raise Failure("computer_timed_out", "The program stopped answering.", "Raise `timeoutMs`.")
    if is_plain:
        return _expecting(field, text)
    require_keyboard(scene, window)
    keyboard.press(keysyms(text))
    return None


def require_keyboard(scene: Scene, window: Window | None) -> None:
    if window and not window.is_popup and not any(scene.screen.has_keyboard(window) for _ in scene.tries()):
        cause = "The target's window did not get the keyboard, so no key was pressed."
        raise Failure("computer_target_covered", cause, "Take a screenshot, and close what is in the way.")


def type_keys(scene: Scene, text: str, clicked: Element | None = None) -> Message | None:
    """At the caret. What the field must hold is unknown if it cannot be read, or if a key would leave it."""
    keyboard, expected = Keyboard(scene.display, scene.screen), None
    if (field := _focused(scene, clicked)) and scene.bus and not _has_commands(field, text):
        expected = _after_typing(scene.bus, field, text)
    scene.begin()
    keyboard.press(keysyms(text))
    return expected


def _has_commands(field: Element, text: str) -> bool:
    """In a field of one line, Enter and Tab are no characters."""
    return not field.has(State.MULTI_LINE) and ("\n" in text or "\t" in text)


def _focused(scene: Scene, clicked: Element | None) -> Element | None:
    for _ in scene.tries(_FOCUS_SECONDS):
        elements = list(scene.tree())
        focused = [each for each in elements if each.has(State.FOCUSED)]
        if clicked and clicked.parent:
            focused = [each for each in focused if each.ref == clicked.ref]
        # Not every program says which of its windows is active.
        focused = [each for each in focused if each.lineage[1].has(State.ACTIVE)] or focused
        if focused or not elements:
            break
    fields = [each for each in focused if each.has(State.EDITABLE) and "Text" in each.interfaces]
    # A password cannot be read back, and its length would not show a wrong key.
    return fields[0] if len(fields) == 1 and fields[0].role != "password" else None


def _after_typing(bus: Bus, field: Element, text: str) -> Message | None:
    [before] = texts_of(bus, [field.ref], MAX_FIELD_CHARS)
    caret = bus.ask(attribute(field.ref, "Text.CaretOffset", "i"))
    if before is None or caret is None or len(before) + len(text) >= MAX_FIELD_CHARS:
        return None
    start = end = caret
    if bus.ask(method(field.ref, "Text.GetNSelections", "i")):
        start, end = sorted(bus.ask(method(field.ref, "Text.GetSelection", "ii", "i", 0)) or (caret, caret))
    return _expecting(field, before[:start] + text + before[end:])


def _expecting(field: Element, whole: str) -> Message:
    digest = None if field.role == "password" else _digest(whole)
    return {"program": field.ref[0], "path": field.ref[1], "length": len(whole), "sha256": digest}


def holds(bus: Bus, expected: Message) -> bool:
    bus.silent.clear()
    ref = expected["program"], expected["path"]
    if lengths_of(bus, [ref]) != [expected["length"]]:
        return False
    if "sha256" not in expected:
        return True
    [text] = texts_of(bus, [ref], MAX_FIELD_CHARS)
    return text is not None and _digest(text) == expected["sha256"]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
