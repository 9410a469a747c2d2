"""Find what must not be seen within the folders that a sandbox shows.

This is done for each sandbox, because the user goes on adding and deleting files.
"""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

# As the last part of a pattern.
EVERYTHING_BUT_PROGRAMS = "*"


def to_cover(patterns: Iterable[Path], shown: list[Path]) -> list[Path]:
    found: set[Path] = set()
    for pattern in patterns:
        matches = glob.glob(str(pattern), include_hidden=True)
        if pattern.name == EVERYTHING_BUT_PROGRAMS:
            matches = [path for path in matches if not (os.path.islink(path) or is_program(path))]
        found |= {Path(os.path.realpath(path)) for path in matches if os.path.exists(path)}
    return sorted(path for path in found if any(each in shown for each in path.parents))


def is_program(path: str | Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def stand_in(path: Path) -> bytes:
    """What a tool takes for a file that sets nothing."""
    return b"<settings/>" if path.name == "settings.xml" else b""
