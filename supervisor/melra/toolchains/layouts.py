"""The layouts in `melra_profiles/toolchains.json`."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.sandbox.profiles import read_data


@cache
def layouts() -> JsonObject:
    return read_data("toolchains")


def located(host: Mapping[str, str], *spellings: str) -> Path | None:
    """The first that is set, of paths that start with `$VARIABLE` or `~`, or are absolute."""
    for spelling in spellings:
        first, slash, rest = spelling.partition("/")
        if first == "~" or first.startswith("$"):
            # GOPATH is a list, and its first entry has the cache.
            first = host.get(first[1:] or "HOME", "").split(os.pathsep)[0]
            if not first:
                continue
        if os.path.isabs(path := first + slash + rest):
            return Path(os.path.normpath(path))
    return None
