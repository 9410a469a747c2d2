"""Take credentials out of an operation before it is planned, so that not even its sealed plan has them."""

import re
from collections.abc import Collection
from typing import Any, Final

from pydantic import ValidationError

from melra.contract.errors import MelraError
from melra.contract.operations import MemoryOperation
from melra.memory.terms import has_unspaced_script
from melra.receipts.redaction import REDACTED_FIELD, redact_text
from melra.receipts.secret_patterns import CREDENTIAL_NAME
from melra_executors.masking import spellings

_HELD: Final = "[REDACTED_HELD_SECRET]"
_FIELDS: Final = ("key", "value", "source", "speaker", "episodeId")
_MARKER: Final = re.compile(r"\[REDACTED_([A-Z_]{1,40})\]")
_NAMES_A_CREDENTIAL: Final = re.compile(rf"{CREDENTIAL_NAME}\Z", re.IGNORECASE)
# A shorter one would be found in ordinary words.
_MIN_SECRET_CHARS: Final = 8
_MAX_ROUNDS: Final = 4


def cleaned(
    operation: MemoryOperation, secrets: Collection[str]
) -> tuple[MemoryOperation, MelraError | None]:
    """A marker can be longer than what it replaces. A field that outgrows its limit is refused, not cut."""
    needles = {
        each.decode() for secret in secrets if len(secret) >= _MIN_SECRET_CHARS for each in spellings(secret)
    }
    longest_first = sorted(needles, key=len, reverse=True)
    fields: dict[str, Any] = operation.to_json()
    fields |= {name: _clean(fields[name], longest_first) for name in _FIELDS if name in fields}
    fields["tags"] = [_clean(tag, longest_first) for tag in operation.tags]
    if _is_a_credential(fields.get("key", ""), fields.get("value", "")):
        fields["value"] = "[REDACTED_PASSWORD]"
    try:
        return MemoryOperation.model_validate(fields), None
    except ValidationError as error:
        names = [str(each["loc"][0]) for each in error.errors()]
    fields |= {name: [] if name == "tags" else REDACTED_FIELD for name in names}
    return MemoryOperation.model_validate(fields), MelraError(
        f"memory_too_long_once_redacted:{names[0]}",
        f"With its credentials replaced by markers, `{names[0]}` is over its limit.",
        "Leave the credentials out.",
    )


def redactions_in(operation: MemoryOperation) -> list[str]:
    texts = (operation.key, operation.value, operation.source, operation.speaker, operation.episode_id)
    return sorted(
        {label.lower() for text in (*texts, *operation.tags) for label in _MARKER.findall(text or "")}
    )


def _clean(text: str, needles: list[str]) -> str:
    folded = text.casefold()
    for needle in needles:
        if needle.casefold() in folded:
            text = re.sub(re.escape(needle), _HELD, text, flags=re.IGNORECASE)
    # Until nothing changes, since the operation is cleaned again when it runs and must come out the same.
    for _ in range(_MAX_ROUNDS):
        text, before = redact_text(text), text
        if text == before:
            break
    return text


def _is_a_credential(key: str, value: str) -> bool:
    """As with the key "db password". A value of several words is a note about one."""
    if has_unspaced_script(value) or _MARKER.fullmatch(value.strip()):
        return False
    is_one_word = len(value.split(maxsplit=1)) == 1
    return is_one_word and bool(_NAMES_A_CREDENTIAL.search(key.replace(" ", "_")))
