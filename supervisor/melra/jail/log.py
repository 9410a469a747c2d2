"""The log of every jail's supervisor. It is a file, since the screen is the agent's."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

_MAX_BYTES = 1 << 20


def log_under(home: Path) -> None:
    path = home / "jails.log"
    handler = RotatingFileHandler(path, maxBytes=_MAX_BYTES, backupCount=1, delay=True, encoding="utf-8")
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(process)d %(message)s")
