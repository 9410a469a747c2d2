"""Whether a credential may be used for one request. Planning asks, and so does the proxy."""

from __future__ import annotations

import re
from urllib.parse import unquote

from melra_executors.failure import Failure
from melra_executors.globs import glob_matches

_CLIMBS = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)")


def covers(capability: str, asked: str) -> bool:
    """`asked` is such as `http.post:https://example.com/refunds`."""
    # A server may resolve `..`, and so leave the paths that the glob is about.
    return capability == "*" or (
        glob_matches(capability, asked) and not _CLIMBS.search(unquote(unquote(asked)))
    )


def not_covered(name: str, asked: str) -> Failure:
    return Failure(
        f"credential_capability_not_covered:{name}",
        f"The credential {name!r} is not for {asked[:300]}.",
        "The operator can widen its `capability` in the policy.",
    )
