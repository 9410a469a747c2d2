"""Which credentials go with one request. Planning asks, and so does the proxy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import unquote

from melra_executors.failure import Failure
from melra_executors.globs import glob_matches

_CLIMBS = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)")


def covering(credentials: Mapping[str, tuple[str, str]], asked: str) -> list[str]:
    """Of a host's credentials, each with its capability and its header. At least one must cover it.

    `asked` is such as `http.post:https://example.com/refunds`.
    """
    names = [name for name, (capability, _) in credentials.items() if _covers(capability, asked)]
    if credentials and not names:
        name = next(iter(credentials))
        raise Failure(
            f"credential_capability_not_covered:{name}",
            f"The credential {name!r} is not for {asked[:300]}.",
            "The operator can widen its `capability` in the policy.",
        )
    if len({credentials[name][1].lower() for name in names}) < len(names):
        raise Failure(
            "credential_ambiguous",
            f"Two of {', '.join(names)[:300]} would set the same header.",
            "The operator can give each a `capability` of its own.",
        )
    return names


def _covers(capability: str, asked: str) -> bool:
    if asked.startswith(("http.trace:", "http.connect:")):
        return False
    # A server may resolve `..` or cut at `#`, and so leave the paths that the glob is about.
    plain = "#" not in asked and not _CLIMBS.search(unquote(unquote(asked)))
    return capability == "*" or (plain and glob_matches(capability, asked))
