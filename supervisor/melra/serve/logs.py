"""The supervisor's log on stderr: lines for a person, or one JSON object a line."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

LogFormat = Literal["text", "json"]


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


def configure_logs(log_format: LogFormat, *, listening: bool) -> None:
    """A client shows its stdio server's stderr to the user, so there only trouble is worth a line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    if listening or log_format == "json":
        logging.getLogger("melra").setLevel(logging.INFO)
    if listening:
        # The SDK warns of each bad message, at whatever rate a caller sends them.
        logging.getLogger("mcp").setLevel(logging.ERROR)


def warn_unconfined(owner: str, reason: str) -> None:
    logging.getLogger(__name__).warning(
        "warning: nothing is seen to confine %s, since %s. Its receipts will say boundary `none`. "
        "Run the agent with `melra jail`, or as another user through a socket.",
        owner,
        reason,
        extra={"fields": {"event": "caller_unconfined", "owner": owner, "reason": reason}},
    )
