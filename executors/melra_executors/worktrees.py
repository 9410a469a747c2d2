"""The executor that runs Git for the mesh. Each sandbox takes one request."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from melra_executors import linux, processes
from melra_executors.branching import Branching
from melra_executors.failure import Failure, os_failure
from melra_executors.gitasking import Git
from melra_executors.inspecting import inspect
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
        try:
            pipe.send({"type": "result", **_answer(git, setup, pipe.receive()[0])})
        except Failure as failure:
            pipe.fail(failure)
        except OSError as error:
            pipe.fail(os_failure(error.errno, os.fsdecode(error.filename or ".")))
        pipe.receive()
    os._exit(0)


def _answer(git: Git, setup: Message, request: Message) -> Message:
    match request["type"]:
        case "inspect":
            return inspect(git, setup, request)
        case "create":
            return Branching(git, setup, request).create()
        case "discard":
            return Branching(git, setup, request).discard()
        case _:
            return {"commit": git.commit(request["name"])}
