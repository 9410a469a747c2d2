"""The executor that runs Git for the mesh."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from melra_executors import linux, processes
from melra_executors.gitasking import Git
from melra_executors.gitfiles import Files
from melra_executors.pipe import Pipe, SupervisorGone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

# For this process, and for each Git.
_MAX_MEMORY_BYTES = 4 << 30


def main() -> None:
    pipe = Pipe.from_stdin()
    processes.refuse_signals()
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    # A lower limit may be in force already.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    with suppress(SupervisorGone):
        setup = pipe.receive()[0]
        pipe.send({"type": "ready", "landlock": 0})
        git = Git(setup["workspace"], setup["env"], pipe.pulse)
        files = Files(git)
        pipe.answer_each(lambda request: _answer(git, files, setup, request))
    os._exit(0)


def _answer(git: Git, files: Files, setup: Message, request: Message) -> tuple[Message, bytes]:
    # Each is imported only when needed, since loading takes as long as the work.
    match request["type"]:
        case "inspect":
            from melra_executors.inspecting import inspect

            return inspect(git, setup, request), b""
        case "resolve":
            return {"commit": git.commit(request["name"])}, b""
        case "create" | "discard" as how:
            from melra_executors.branching import Branching

            branching = Branching(git, setup, request)
            return branching.create() if how == "create" else branching.discard(), b""
        case "pin":
            from melra_executors.pinning import Pinning

            return Pinning(git, files, setup, request).lay(), b""
        case "stock":
            from melra_executors.stocking import stock

            return stock(git, request), b""
        case _:
            return files.read(request)
