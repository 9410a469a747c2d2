"""Process 1 of a browser's sandbox.

It seals the sandbox, forks the executor that drives Playwright, and then only keeps all to their limits.
"""

from __future__ import annotations

import os
import resource
import select
import sys
from contextlib import suppress

from melra_executors import processes, view
from melra_executors.command import seal_first_process, serve_as_first_process
from melra_executors.failure import Failure
from melra_executors.pipe import Pipe, SupervisorGone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from melra_executors.pipe import Message

PACKAGES = f"{view.BACKSTAGE}/packages"
_LOOK_SECONDS = 1.0


def main() -> None:
    serve_as_first_process(_serve)


def _serve(pipe: Pipe) -> None:
    setup = seal_first_process(pipe)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    pipe.send({"type": "ready", "landlock": setup["landlock"]})
    if (executor := os.fork()) == 0:
        _drive(pipe, setup)
    ended = os.pidfd_open(executor)
    while not select.select([ended], [], [], _LOOK_SECONDS)[0]:
        processes.reap_orphans(executor)
        if limit := processes.exceeded(setup["limits"], setup["writable"]):
            processes.end_all()
            cause = f"The browser passed the limit `{limit}`, and was ended."
            pipe.fail(Failure("browser_limit_exceeded", cause, "The operator can raise `sandbox.limits`."))
            return


def _drive(pipe: Pipe, setup: Message) -> NoReturn:
    try:
        sys.path.append(PACKAGES)
        # Playwright's driver is Node, which any process could otherwise make open its debugger.
        os.environ.update(HOME="/run/home", NODE_OPTIONS="--disable-sigusr1")
        from melra_executors.browser.driving import drive

        with suppress(SupervisorGone):
            drive(pipe, setup)
    finally:
        os._exit(0)
