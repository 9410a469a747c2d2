"""Find the one element that a target means."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from playwright.async_api import Error, Frame, Locator, Page

from melra_executors.browser import scripts
from melra_executors.browser.limits import FRAME_SECONDS, MAX_CANDIDATES, MAX_FRAMES
from melra_executors.browser.looking import Looker
from melra_executors.browser.outline import MAX_NAME_CHARS, squeezed
from melra_executors.browser.refusals import Refusal, guards_password, in_short, origin_changed
from melra_executors.browser.tabs import origin_of
from melra_executors.browser.veiling import Veil

if TYPE_CHECKING:
    from melra_executors.pipe import Message

POLL_SECONDS = 0.05
# Some pages copy a field's value to its attribute, where these could guess it a letter at a time.
_MATCHES_A_PART = re.compile(r">>|\[.*[\^$*|~].*=", re.DOTALL)


class Found(NamedTuple):
    frame: Frame
    locator: Locator
    may_be_icon: bool = True


class Match(NamedTuple):
    frame: Frame
    locator: Locator
    size: int
    may_be_icon: bool = True


class Finder:
    """For one action. With `origins`, what it finds can be acted on only while it is in a frame of those."""

    def __init__(
        self, page: Page, looker: Looker, veil: Veil, origins: Sequence[str], timeout_ms: int
    ) -> None:
        self._page, self._looker, self._veil, self._origins = page, looker, veil, origins
        self._deadline = time.monotonic() + timeout_ms / 1000

    @property
    def left_ms(self) -> float:
        # To Playwright, 0 means for ever.
        return max(100, (self._deadline - time.monotonic()) * 1000)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def require_origin(self) -> None:
        if self._origins and (now := origin_of(self._page.main_frame)) != self._origins[0]:
            raise origin_changed(now)

    async def one(self, target: Message, *, hidden_too: bool = False) -> Found:
        while True:
            self.require_origin()
            if found := await self.matches(target, hidden_too=hidden_too):
                break
            if "ref" in target:
                raise _stale(target["ref"])
            if self.is_late:
                cause = "Nothing that is shown fits the target."
                raise Refusal("target_not_found", cause, "Inspect the page, and use a `ref` from it.")
            await asyncio.sleep(POLL_SECONDS)
        # A frame of another origin is acted on only by a reference, since only then does a plan show it.
        allowed = self._origins if "ref" in target else self._origins[:1]
        own = [each for each in found if not allowed or origin_of(each.frame) in allowed]
        if not own:
            self.require_origin()
            cause = f"The target is in a frame of {origin_of(found[0].frame)}, which the plan does not name."
            raise await self._with_candidates("frame_not_planned", cause, found)
        if (count := sum(each.size for each in own)) > 1:
            raise await self._with_candidates("target_ambiguous", f"{count} elements fit the target.", own)
        frame, locator, _, may_be_icon = own[0]
        pinned = locator.locator(f"melra-origin={origin_of(frame)}") if allowed else locator
        return Found(frame, pinned, may_be_icon)

    async def matches(self, target: Message, *, hidden_too: bool = False) -> list[Match]:
        """Exact names before those that hold the words, and what is shown before what is not."""
        if "ref" in target:
            return await self._by_reference(target["ref"])
        named = "name" in target or "text" in target
        for shown in (True, False)[: 1 + hidden_too]:
            for exact in (True, False)[: 1 + named]:
                frames = [frame for frame in self._page.frames[:MAX_FRAMES] if frame.url]
                locators = [self._locator(frame, target, exact=exact, shown=shown) for frame in frames]
                found = await asyncio.gather(*map(self._count, frames, locators))
                if some := [each for each in found if each.size]:
                    return some
        return []

    async def focused(self) -> Found:
        """Where a key would go."""
        frame: Frame | None = self._page.main_frame
        while frame:
            if (origin := origin_of(frame)) not in self._origins:
                cause = f"The focus is in a frame of {origin}, which the plan does not name."
                raise Refusal("frame_not_planned", cause, "Give a `target`, by its `ref`.")
            found = Found(frame, frame.locator("melra-focused=now"))
            if not frame.child_frames:
                break
            frame = await (await found.locator.element_handle(timeout=self.left_ms)).content_frame()
        return found

    async def refuse_other_frames(self, found: Found) -> None:
        """Input that is aimed at a frame's element, or at what holds it, goes into that frame."""
        if all(origin_of(frame) in self._origins for frame in self._page.frames):
            return
        holders = found.frame.locator("iframe, frame, object, embed")
        if await found.locator.locator(holders).or_(found.locator.and_(holders)).filter(visible=True).count():
            cause = "The target is or holds a frame, and this page has frames that the plan does not name."
            raise Refusal("frame_not_planned", cause, "Aim at something in it, by its `ref`.")

    async def _by_reference(self, ref: str) -> list[Match]:
        snapshot = self._looker.latest
        referent = snapshot.referents.get(ref) if snapshot and snapshot.page is self._page else None
        if referent is None or referent.frame.is_detached():
            return []
        frame, role = referent.frame, cast(Any, referent.role)
        locator = same = frame.locator(f"aria-ref={referent.aria_ref}")
        if referent.name and role != "generic":
            # Pages reuse elements. One that now says something else is not the one that was meant.
            shown, any_ = (
                frame.get_by_role(role, name=referent.name, exact=True, include_hidden=each)
                for each in (False, True)
            )
            if (match := await self._count(frame, locator.and_(shown))).size:
                return [Match(frame, locator, 1, match.may_be_icon)]
            same = locator.and_(any_)
        match = await self._count(frame, same)
        return [Match(frame, locator, 1, match.may_be_icon)] if match.size else []

    def _locator(self, frame: Frame, target: Message, *, exact: bool, shown: bool) -> Locator:
        parts, name = [], target.get("name")
        if selector := target.get("selector"):
            if self._veil and _MATCHES_A_PART.search(selector):
                raise guards_password("A selector that matches a part of an attribute")
            parts.append(frame.locator(f"css={selector}" if self._veil else selector))
        if role := target.get("role"):
            parts.append(frame.get_by_role(role, name=name, exact=exact, include_hidden=not shown))
        elif name:
            labelled = frame.get_by_label(name, exact=exact)
            for each in ("button", "link", "textbox"):
                labelled = labelled.or_(frame.get_by_role(cast(Any, each), name=name, exact=exact))
            parts.append(labelled)
        text = target.get("text")
        locator = parts[0] if parts else frame.get_by_text(text or "", exact=exact)
        for part in parts[1:]:
            locator = locator.and_(part)
        if text and parts:
            whole = re.compile(r"^\s*" + r"\s+".join(map(re.escape, text.split())) + r"\s*$")
            locator = locator.filter(has_text=whole if exact else text)
        if self._veil and name and not exact:
            # A cell's name has the value of a field in it, which could be guessed a letter at a time.
            locator = locator.filter(has_not=frame.locator("input[type=password]"))
        return locator.filter(visible=True) if shown else locator

    async def _count(self, frame: Frame, locator: Locator) -> Match:
        seconds = FRAME_SECONDS if frame.parent_frame else max(FRAME_SECONDS, self.left_ms / 1000)
        try:
            async with asyncio.timeout(seconds):
                if (size := await locator.locator("melra-weighed=now").count()) <= 1:
                    return Match(frame, locator, size, may_be_icon=False)
                return Match(frame, locator, await locator.count())
        except TimeoutError:
            # A page that says nothing has not said that the element is absent.
            if frame.parent_frame is None:
                raise
        except Error as error:
            if re.search("selector|Unknown engine|XPath|InvalidSelector", in_short(error)):
                raise Refusal("selector_invalid", in_short(error), "Correct it, or use a `ref`.") from None
        return Match(frame, locator, 0)

    async def _with_candidates(self, code: str, cause: str, found: list[Match]) -> Refusal:
        listed: list[tuple[Message, str | None]] = []
        for match in found:
            with suppress(Error, TimeoutError):
                room = MAX_CANDIDATES - len(listed)
                listed += await asyncio.wait_for(self._candidates(match, room), 3 * FRAME_SECONDS)
        # Looking at a part has made Playwright forget the rest.
        snapshot = await self._looker.look({aria_ref for _, aria_ref in listed if aria_ref})
        refs = {each.aria_ref: ref for ref, each in snapshot.referents.items()}
        known = [snapshot.described[refs[aria_ref]] for _, aria_ref in listed if aria_ref in refs]
        candidates = [({"ref": refs[key]} if key in refs else {}) | each for each, key in listed]
        fix = "Aim at one of `candidates`, by its `ref` or its `selector`."
        return Refusal(code, cause, fix, {"candidates": candidates, "refs": known})

    async def _candidates(self, match: Match, most: int) -> list[tuple[Message, str | None]]:
        listed = []
        # Not by `evaluate_all`, which searches in the page's world, where there are no hints.
        for locator in map(match.locator.nth, range(min(match.size, most))):
            each = await locator.evaluate(scripts.CANDIDATE, timeout=FRAME_SECONDS * 1000)
            tree = await locator.aria_snapshot_json(mode="ai", depth=1, timeout=FRAME_SECONDS * 1000)
            candidate = {
                "selector": self._veil.over(str(each["selector"]), 2000),
                "text": self._veil.over(squeezed(str(each["text"])), MAX_NAME_CHARS),
            }
            is_itself = len(tree) == 1 and isinstance(tree[0], dict)
            listed.append((candidate, tree[0].get("ref") if is_itself else None))
        return listed


def _stale(ref: str) -> Refusal:
    cause = f"What {ref} stood for has changed or gone, so this was not done."
    return Refusal("ref_stale", cause, "Inspect the page, and use a `ref` from that.")
