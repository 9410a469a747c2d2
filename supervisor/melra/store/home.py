"""Where MELRA keeps its store and its keys."""

import os
from collections.abc import Mapping
from pathlib import Path


def find_home(environment: Mapping[str, str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(environment.get("MELRA_HOME") or "~/.melra")))
