"""The servers that can be checked. What they write to stderr never reaches the terminal as it is."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from melra.client.transports import (
    SOCKET_URL,
    Clues,
    endpoint,
    headers_with,
    is_loopback,
    over_http,
    over_stdio,
)
from melra.contract.errors import MelraError


@dataclass(frozen=True)
class Target:
    # For the report, so it holds no token.
    label: str
    connect: Callable[[Clues], Any] = field(repr=False)


def on_stdio(argv: Sequence[str], environment: Mapping[str, str], label: str | None = None) -> Target:
    # A command's arguments may hold a secret.
    return Target(label or f"stdio:{shlex.quote(argv[0])}", partial(over_stdio, argv, environment))


def at_socket(path: Path, token: str | None) -> Target:
    return Target(f"unix:{path}", partial(over_http, SOCKET_URL, headers_with(token), str(path)))


def at_url(text: str, token: str | None, local_token: str | None) -> Target:
    """`local_token` is that of this machine's own server, and so goes to no other."""
    if (url := endpoint(text)) is None:
        raise MelraError("usage", "--url is not an HTTP address.", "Write it as http://127.0.0.1:7457/mcp.")
    if is_loopback(url.host):
        token = token or (None if "token" in url.params else local_token)
    elif url.scheme == "http" and (token or url.query or url.userinfo):
        raise MelraError(
            "conformance_token_needs_tls",
            f"{url.host!r} is not loopback, and plain HTTP would show the token to the network.",
            "Use https, or an SSH tunnel.",
        )
    label = f"{url.scheme}://{url.netloc.decode()}{url.path}"
    return Target(label, partial(over_http, str(url), headers_with(token), None))
