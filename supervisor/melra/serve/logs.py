"""The supervisor's log on stderr: lines for a person, or one JSON object a line."""

import json
import logging
import select
import sys
from datetime import UTC, datetime
from typing import Literal, TextIO

LogFormat = Literal["text", "json"]

_log = logging.getLogger(__name__)

_PATIENCE_MS = 1000


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # A message can quote a caller, who must not be able to forge a line or steer a terminal.
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in record.message)
        return f"melra: {text}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        own = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        fault = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(own | getattr(record, "fields", {}) | own | fault, default=str)


class _Unhurried(logging.StreamHandler[TextIO]):
    """Drops lines while nobody reads them. A write that waited would stop every caller's work."""

    def __init__(self) -> None:
        super().__init__(sys.stderr)
        self._dropped = 0
        self._room = select.poll()
        self._room.register(sys.stderr, select.POLLOUT)

    def emit(self, record: logging.LogRecord) -> None:
        if not self._room.poll(0 if self._dropped else _PATIENCE_MS):
            self._dropped += 1
        elif dropped := self._dropped:
            self._dropped = 0
            fields = {"event": "lines_dropped", "count": dropped}
            _log.warning("%d lines were dropped, since nobody read them", dropped, extra={"fields": fields})
            self.emit(record)
        else:
            super().emit(record)


def configure_logs(log_format: LogFormat, *, listening: bool) -> None:
    """A client shows its stdio server's stderr to the user, so there only trouble is worth a line."""
    handler = _Unhurried()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    if listening or log_format == "json":
        logging.getLogger("melra").setLevel(logging.INFO)
    if listening:
        # The SDK warns of each bad message, at whatever rate a caller sends them.
        logging.getLogger("mcp").setLevel(logging.ERROR)


def warn_unconfined(owner: str, reason: str) -> None:
    _log.warning(
        "warning: nothing is seen to confine %s, since %s. Its receipts will say boundary `none`. "
        "Run the agent with `melra jail`, or as another user through a socket.",
        owner,
        reason,
        extra={"fields": {"event": "caller_unconfined", "owner": owner, "reason": reason}},
    )
