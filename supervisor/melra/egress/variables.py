"""The variables that lead a command's programs to its proxy."""

import re
from collections.abc import Mapping, Sequence

from melra.policy.model import Credential
from melra_executors.destinations import Destination

PLACEHOLDER = "melra-placeholder"
# An operator's choice of name for a secret must not decide what a command runs or where it connects.
_NOT_FOR_PLACEHOLDERS = re.compile(r"PATH|HOME|.*_PROXY", re.IGNORECASE)


def proxy_variables(port: int, proxied: Sequence[Destination]) -> dict[str, str]:
    found = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    # Programs take `localhost` here to cover the names below it too.
    if not any(each.is_loopback for each in proxied):
        found["no_proxy"] = "localhost,127.0.0.1,::1"
    return found | {name.upper(): value for name, value in found.items()} | {"NODE_USE_ENV_PROXY": "1"}


def git_variables(proxied: Sequence[Destination]) -> dict[str, str]:
    """A remote in SSH's form goes over HTTPS, since the user's keys stay outside."""
    rules = [
        (f"url.https://{each}/.insteadOf", start)
        for each in proxied
        if not each.host.startswith("*")
        for start in (f"git@{each.host}:", f"ssh://git@{each.host}/", f"ssh://git@{each.host}:22/")
    ]
    found = {"GIT_CONFIG_COUNT": str(len(rules)), "GIT_TERMINAL_PROMPT": "0"}
    for number, (key, value) in enumerate(rules):
        found |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return found


def placeholders(credentials: Mapping[str, Credential]) -> dict[str, str]:
    """For programs that will not start without a token. The proxy replaces whatever header they send."""
    names = (each.source.env for each in credentials.values())
    return {name: PLACEHOLDER for name in names if name and not _NOT_FOR_PLACEHOLDERS.fullmatch(name)}
