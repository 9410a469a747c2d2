"""Where a client's supervisor is: a command to start, or an address. Nothing here sends anything."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from melra.client.replies import screen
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

StrPath = str | os.PathLike[str]
# A supervisor that is closed first lands what has begun to land, and records how its tasks ended.
_GRACE_SECONDS = 30


@dataclass(frozen=True)
class Route:
    # It holds no token, and no argument of a command.
    label: str
    connect: Callable[[Clues], Any] = field(repr=False)
    is_stdio: bool = False
    token: str = field(default="", repr=False)


def by_command(
    command: StrPath,
    args: Sequence[str] | None,
    workspace: StrPath | None,
    data_directory: StrPath | None,
    environment: Mapping[str, str] | None,
) -> Route:
    if isinstance(args, str):
        raise MelraError("usage", "`args` is one string.", 'Give a list, such as ["serve"].')
    if "" in (workspace, data_directory):
        # It would count as unset, and the supervisor would work in the current folder.
        raise MelraError(
            "usage", "`workspace` or `data_directory` is empty.", "Give a path, or leave it out."
        )
    folders = {"MELRA_WORKSPACE": workspace, "MELRA_HOME": data_directory}
    # All of it is inherited: without MELRA_MODE or MELRA_POLICY, a supervisor might allow more.
    whole = {**os.environ, **(environment or {})}
    whole |= {name: os.fspath(path) for name, path in folders.items() if path is not None}
    program = os.fspath(command)
    if program == "melra" and not shutil.which(program, path=whole.get("PATH")):
        # This package's own, in an environment that has not been activated.
        program = shutil.which(program, path=sysconfig.get_path("scripts")) or program
    argv = [program, *(["serve"] if args is None else args)]
    return Route(program, partial(over_stdio, argv, whole, grace_s=_GRACE_SECONDS), is_stdio=True)


def by_socket(path: StrPath, token: str | None) -> Route:
    if not os.fspath(path):
        raise MelraError("usage", "`socket` is empty.", "Give its path.")
    return _by_http(f"unix:{os.fspath(path)}", SOCKET_URL, os.fspath(path), token)


def by_url(text: str, token: str | None, *, unsafe_plain_http: bool) -> Route:
    # No error quotes the address, which may hold a token.
    if (url := endpoint(str(text))) is None:
        raise MelraError("usage", "`url` is not an HTTP address.", "Write it as http://127.0.0.1:7457.")
    if url.userinfo or url.query or url.fragment:
        raise MelraError("usage", "`url` has a query, a fragment or a user.", "Give a token as `token`.")
    if url.scheme == "http" and not is_loopback(url.host) and unsafe_plain_http is not True:
        raise MelraError(
            "plain_http_refused",
            f"{url.host} is not loopback, and plain HTTP would show the token and all calls to the network.",
            "Use https or an SSH tunnel, or pass `unsafe_plain_http=True`.",
        )
    return _by_http(str(url), str(url), None, token)


def _by_http(label: str, url: str, socket: str | None, token: str | None) -> Route:
    connect = partial(over_http, url, headers_with(token), socket, screen=screen)
    return Route(label, connect, token=(token or "").strip())
