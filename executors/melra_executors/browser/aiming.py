"""Keys go to whatever has the focus, and a target that cannot take it leaves it where it was."""

from __future__ import annotations

from playwright.async_api import ElementHandle, Locator

from melra_executors.browser import scripts
from melra_executors.browser.refusals import guards_password
from melra_executors.browser.step import Step

# Nothing lies within these that could have the focus in their place.
_HAS_FOCUS = """element => {
  const field = element.localName === 'label' && element.control || element;
  return field.matches('input, textarea, select, button, a') && field.getRootNode().activeElement === field;
}"""
# None of these changes a field, or copies from it.
_LEAVING_KEYS = ("Enter", "Tab", "Shift+Tab", "Escape")


async def aim_at(step: Step, target: ElementHandle, key: str = "") -> None:
    await step.begin()
    if _could_stray(step):
        await target.focus()
    await require_safe_focus(step, target, key)


async def require_safe_focus(step: Step, target: ElementHandle, key: str = "") -> None:
    """It is the target's, or else in a frame that the plan names and in no field that holds a password."""
    step.finder.require_origin()
    if _could_stray(step) and not await target.evaluate(_HAS_FOCUS):
        await spare_password(step, (await step.finder.focused()).locator, key)


async def spare_password(step: Step, field: Locator, key: str) -> None:
    if step.veil and key not in _LEAVING_KEYS:
        held = await field.evaluate(scripts.FIELD, timeout=step.finder.left_ms)
        if step.veil.is_in(str(held["value"])):
            raise guards_password(f"Any key in this field but {', '.join(_LEAVING_KEYS)}")


def _could_stray(step: Step) -> bool:
    return bool(step.veil) or len(step.page.frames) > 1
