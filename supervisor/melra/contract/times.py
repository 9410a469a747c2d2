"""Times as the wire spells them: `2026-10-14T05:35:24.666Z`. They sort as text."""

import re
from datetime import UTC, datetime, timedelta

from melra.contract.errors import MelraError

_SPAN = re.compile(r"(?:\d{1,9} ?[smhdw] ?){1,5}", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def now() -> datetime:
    return datetime.now(UTC)


def stamp(moment: datetime | None = None) -> str:
    return (moment or now()).astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def span(text: str) -> timedelta | None:
    """Such as `8h` or `1h30m`."""
    if not _SPAN.fullmatch(spelt := text.strip().lower()):
        return None
    seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+) ?(\w)", spelt))
    return timedelta(seconds=min(seconds, timedelta.max.days * _SECONDS["d"]))


def spelt_span(length: timedelta) -> str:
    """As `span` reads it."""
    left, parts = int(length.total_seconds()), []
    for unit in "dhms":
        count, left = divmod(left, _SECONDS[unit])
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts)


def moment(text: str) -> str:
    """The stamp of a date, of a time, or of so long ago, such as `8h`. With no zone it is UTC."""
    try:
        if (ago := span(text)) is not None:
            return stamp(now() - ago)
        parsed = datetime.fromisoformat(text.strip())
        return stamp(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise MelraError(
            "time_invalid",
            f"{text[:64]!r} is not a date, a time or a span.",
            "Write 8h, 30m, 2027-01-31, or 2027-01-31T18:00+01:00.",
        ) from None
