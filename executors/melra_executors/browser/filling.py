"""The actions that put values in fields."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from playwright.async_api import ElementHandle, Error, Frame

from melra_executors.browser import scripts
from melra_executors.browser.acting import click_on
from melra_executors.browser.aiming import aim_at, require_safe_focus
from melra_executors.browser.finding import POLL_SECONDS, Found
from melra_executors.browser.outline import squeezed
from melra_executors.browser.refusals import Refusal, guards_password, in_short
from melra_executors.browser.step import Step
from melra_executors.failure import Failure

if TYPE_CHECKING:
    from melra_executors.pipe import Message

_TICKED = {
    "true": True,
    "on": True,
    "yes": True,
    "1": True,
    "false": False,
    "off": False,
    "no": False,
    "0": False,
}
# Playwright says these before it changes anything.
_UNFIT = ("cannot be filled", "Cannot type text into", "Malformed value")
_LISTED_OPTIONS = 20


async def type_in(step: Step) -> Message:
    frame = await _enter(step, step.request["entries"][0])
    return {"typed": True, **await step.looker.after(step.operation, frame)}


async def select(step: Step) -> Message:
    operation = step.operation
    found = await step.finder.one(operation["target"])
    element, field = await _field(step, found)
    values = operation.get("values", [operation.get("value")])
    chosen = await _choose(step, element, field, values)
    return {"selected": chosen, **await step.looker.after(operation, found.frame)}


async def fill_form(step: Step) -> Message:
    operation, filled = step.operation, 0
    try:
        for entry in step.request["entries"]:
            frame = await _enter(step, entry)
            filled += 1
        if "target" in operation:
            found = await step.finder.one(operation["target"])
            # Sending a form often empties it.
            step.checks = [partial(_as_it_was, await check()) for check in step.checks]
            frame = await click_on(step, found)
    except Refusal as refusal:
        refusal.found["filled"] = filled
        raise
    return {"filled": filled, "submitted": "target" in operation, **await step.looker.after(operation, frame)}


async def _as_it_was(held: bool | None) -> bool | None:
    return held


async def _enter(step: Step, entry: Message) -> Frame:
    found = await step.finder.one(entry["target"])
    element, field = await _field(step, found)
    if "password" in entry:
        await _set_password(step, found, entry)
    elif field["kind"] == "select":
        await _choose(step, element, field, [entry["value"]])
    elif field["kind"] in ("checkbox", "radio"):
        await _tick(step, found, element, field, entry["value"])
    else:
        await _write(step, element, field, entry["value"])
    return found.frame


async def _field(step: Step, found: Found) -> tuple[ElementHandle, Message]:
    """The very element, which unlike a locator cannot come to mean another."""
    element = await found.locator.element_handle(timeout=step.finder.left_ms)
    while (field := await element.evaluate(scripts.FIELD))["locked"]:
        if step.finder.is_late:
            raise _unfit("is disabled or read-only")
        await asyncio.sleep(POLL_SECONDS)
    return element, field


async def _write(step: Step, element: ElementHandle, field: Message, text: str) -> None:
    operation = step.operation
    if not field["typable"]:
        raise _unfit("takes no text")
    is_one_line = field["kind"] not in ("textarea", "editable")
    if is_one_line and "\n" in text and operation["clearFirst"] and not operation["delayMs"]:
        fix = "Leave out the line break. To send the text, click a button, or plan a `press` of Enter."
        raise Refusal("target_unfit", "The target takes one line only.", fix)
    kept = "" if operation["clearFirst"] else field["value"]
    if step.veil.is_in(kept):
        raise guards_password("Typing on in this field")
    await aim_at(step, element)
    try:
        if operation["clearFirst"]:
            await element.fill("" if operation["delayMs"] else text, timeout=step.finder.left_ms)
        else:
            await element.press("Control+End", timeout=step.finder.left_ms)
    except Error as error:
        if any(words in in_short(error) for words in _UNFIT):
            raise _unfit(f"does not take this ({in_short(error)})") from None
        raise
    if operation["delayMs"] or not operation["clearFirst"]:
        await _key_in(step, element, text)
    tidy = squeezed if field["kind"] == "editable" else lambda each: each.replace("\r\n", "\n")
    _expect(step, element, lambda now: tidy(now["value"]) == tidy(kept + text))


async def _key_in(step: Step, element: ElementHandle, text: str) -> None:
    for typed, character in enumerate(text):
        try:
            # A key can send the page or the focus elsewhere, and the rest must not follow it there.
            await require_safe_focus(step, element)
        except Refusal as refusal:
            cause = f"Typing stopped after {typed} characters, since the page or the focus had moved."
            raise (Failure(refusal.code, cause, refusal.fix) if typed else refusal) from None
        await step.page.keyboard.type(character, delay=step.operation["delayMs"])


async def _set_password(step: Step, found: Found, entry: Message) -> None:
    gate = found.locator.locator(f"melra-password={entry['origin']}")
    if len(elements := await gate.element_handles()) != 1:
        raise Refusal(
            "password_field_required",
            f"The target is no password field of a document of {entry['origin']}, so nothing was typed.",
            "Aim at one.",
        )
    await step.begin()
    await elements[0].evaluate(scripts.SET_PASSWORD, entry["password"])
    _expect(step, elements[0], lambda now: now["value"] == entry["password"])


async def _choose(step: Step, element: ElementHandle, field: Message, wanted: list[str]) -> int:
    if field["kind"] != "select":
        raise _unfit("is no list of options; click it, and then its option")
    if len(wanted) > 1 and not field["multiple"]:
        raise _unfit("takes one option only")
    values, labels = [each[0] for each in field["options"]], [squeezed(each[1]) for each in field["options"]]
    chosen = set()
    for each in wanted:
        if each not in values and squeezed(each) not in labels:
            cause = f"There is no option {each!r}. The first are: {', '.join(labels[:_LISTED_OPTIONS])}."
            raise Refusal("option_not_found", cause, "Name one by its label or its value.")
        chosen.add(values.index(each) if each in values else labels.index(squeezed(each)))
    await step.begin()
    await element.select_option(index=sorted(chosen), timeout=step.finder.left_ms)
    _expect(step, element, lambda now: {at for at, each in enumerate(now["options"]) if each[2]} == chosen)
    return len(chosen)


async def _tick(step: Step, found: Found, element: ElementHandle, field: Message, word: str) -> None:
    if (wanted := _TICKED.get(word.lower())) is None:
        raise _unfit("takes only true or false")
    if field["checked"] != wanted:
        await click_on(step, found)
    _expect(step, element, lambda now: now["checked"] == wanted)


def _expect(step: Step, element: ElementHandle, holds: Callable[[Message], object]) -> None:
    async def check() -> bool | None:
        try:
            now = await element.evaluate(scripts.FIELD)
        except Error:
            return None
        return bool(holds(now)) if now["connected"] else None

    step.checks.append(check)


def _unfit(why: str) -> Refusal:
    return Refusal("target_unfit", f"The target {why}.", "Inspect the page, and aim at the field itself.")
