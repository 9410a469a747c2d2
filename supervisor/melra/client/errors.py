"""The SDK's errors, and how the forms in which a supervisor says no become them."""

import re
from typing import Final

from melra.contract.errors import MelraError

ASK_FIRST: Final = "It was not sent again. Ask for the task's or the run's status before you repeat it."

_CODED: Final = re.compile(r"(?:melra: |MCP error -\d+: )?([a-z]+(?:_[a-z0-9]+)*(?::\S+)?): (.+)", re.DOTALL)
_LAST_SENTENCE: Final = re.compile(r"(.*[.?!]) ([A-Z`].*)", re.DOTALL)


class MelraUnavailableError(MelraError):
    """The supervisor could not be started or reached. The call was not sent."""


class MelraNoAnswerError(MelraError):
    """The call was sent, and no usable answer came. It may have taken effect, and is never sent again."""


def refusal(code: str, cause: str, fix: str) -> MelraError:
    # `melra connect` answers with these for a supervisor that cannot.
    kinds = {
        "supervisor_unavailable": MelraUnavailableError,
        "supervisor_connection_lost": MelraNoAnswerError,
    }
    return kinds.get(code, MelraError)(code, cause, fix)


def refusal_advising(code: str, advice: str) -> MelraError:
    """Where the cause and the fix come as one text, its last sentence is taken for the fix."""
    parts = _LAST_SENTENCE.fullmatch(advice)
    return refusal(code, parts[1], parts[2]) if parts else refusal(code, advice, "")


def refusal_in(line: str) -> MelraError | None:
    found = _CODED.fullmatch(line)
    return refusal_advising(found[1], found[2]) if found else None


def unavailable(why: str) -> MelraError:
    fix = "Check that it runs, and check its command or its address."
    return MelraUnavailableError("supervisor_unavailable", f"MELRA could not be reached: {why}.", fix)


def lost(why: str) -> MelraError:
    cause = f"The connection ended before MELRA answered: {why}."
    return MelraNoAnswerError("supervisor_connection_lost", cause, ASK_FIRST)


def unreadable(why: str) -> MelraError:
    return MelraNoAnswerError("supervisor_reply_invalid", f"The answer is not MELRA's: {why}.", ASK_FIRST)
