"""Open what a command needs, from the process's environment and the global flags."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from melra.cli import shell
from melra.contract.errors import MelraError
from melra.store.home import find_home
from melra.store.store import Store, open_store

if TYPE_CHECKING:
    from melra.contract.request import Request
    from melra.kernel.settings import Settings


def _warn(text: str) -> None:
    shell.tell(f"melra: {text}")


def settings(
    workspace: str | None = None, at_least: str | None = None, *, warn: Callable[[str], None] = _warn
) -> "Settings":
    """`at_least` is a mode, which flags, the environment and the policy can only make stricter."""
    from melra.kernel.settings import UNHINGED_WARNING, load_settings, strictest_mode

    flags = shell.flags
    mode = strictest_mode([flags.mode, at_least])
    loaded = load_settings(os.environ, mode=mode, unsafe_local=flags.unsafe_local, workspace=workspace)
    if loaded.policy.unhinged:
        warn(f"warning: {UNHINGED_WARNING}")
    elif loaded.policy.sandbox.backend == "none":
        warn("warning: the policy's sandbox backend is `none`, so commands run unconfined.")
    return loaded


def existing_store() -> AbstractAsyncContextManager[Store]:
    return open_store(find_home(os.environ), os.environ, create=False)


def require_here(store: Store, site: str | None) -> None:
    """Before a record's path is taken for one of this host's."""
    if site != store.site:
        raise MelraError(
            "workspace_elsewhere",
            f"Its workspace is at the site {site}, and this host is at {store.site}.",
            "Run this on a host there. Approving, answering and cancelling work from any.",
        )


def operator_name() -> str:
    return f"cli:{shell.visible(os.environ.get('MELRA_APPROVER') or 'operator', keep='')[:200]}"


def read_request(path: Path | None) -> "Request":
    from melra.contract.documents import MAX_DOCUMENT_BYTES, parse_document, read_document
    from melra.contract.request import parse_request

    if path is not None and str(path) != shell.STDIN:
        return parse_request(read_document(path, what="request"))
    if sys.stdin.isatty():
        raise MelraError("usage", "There is no request.", "Pass `--request FILE`, or pipe one in.")
    data = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1)
    return parse_request(parse_document(data, what="request", source="stdin"))
