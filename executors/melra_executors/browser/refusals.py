"""How an action fails."""

from __future__ import annotations

from typing import TYPE_CHECKING

from melra_executors.failure import Failure

if TYPE_CHECKING:
    from melra_executors.pipe import Message


class Refusal(Failure):
    """What was done to the page, if anything, is known. After any other error it is not."""

    def __init__(self, code: str, cause: str, fix: str, found: Message | None = None) -> None:
        super().__init__(f"browser_{code}", cause, fix)
        self.found = found or {}


def in_short(error: BaseException) -> str:
    """Playwright's first line, without the name of its method."""
    line = str(error).partition("\n")[0]
    method, colon, rest = line.partition(": ")
    return rest if colon and " " not in method else line


def origin_changed(now: str | None) -> Refusal:
    return Refusal(
        "origin_changed",
        f"The page is now {now or 'blank'}, and not what the plan was made for, so this was not done.",
        "Inspect the page, and plan again.",
    )


def guards_password(what: str) -> Refusal:
    return Refusal("password_guarded", f"{what} could give away a password.", "Go on without it.")
