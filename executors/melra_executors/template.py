"""The template of a standing sandbox. It forks executors and never sees a request.

The supervisor sends it one end of a new pipe for each. The fork narrows itself to its request's
footprint and answers. It takes another request only if that would narrow it in just the same way.
"""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from melra_executors import (
    applying,
    collecting,
    grafting,
    landlock,
    linux,
    protection,
    reading,
    reverting,
    searching,
    survey,
    writing,
)
from melra_executors.failure import Failure, failure_of
from melra_executors.job import REPEATABLE, Job, Unfit
from melra_executors.pipe import Pipe, SupervisorGone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_JOBS: dict[str, Callable[[Job], None]] = {
    "greet": lambda job: job.answer({}),
    "list": reading.list_folder,
    "read": reading.read,
    "stat": reading.stat,
    "hash": reading.hash_file,
    "observe": reading.observe,
    "search": searching.search,
    "survey": survey.survey,
    "collect": collecting.collect,
    "revert": reverting.revert,
    "edit": writing.edit,
    "write": writing.write,
    "mkdir": writing.mkdir,
    "delete": writing.delete,
    "move": writing.move,
    "apply": applying.apply,
    "graft": grafting.graft,
}


def main() -> None:
    pipe = Pipe.from_stdin()
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        setup, _ = pipe.receive()
        setup["landlock"] = landlock.version() if setup["confined"] else 0
        setup["umask"] = os.umask(0o077)
        protection.compiled(tuple(setup["protected"]))
        pipe.send({"type": "ready", "landlock": setup["landlock"]})
    except SupervisorGone:
        return
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A collection in a fork would copy every page that it visits.
    gc.freeze()
    control = socket.socket(fileno=pipe.fd)
    while fds := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            os.close(pipe.fd)
            _serve(Pipe(fds[0]), setup)
        os.close(fds[0])


def _serve(pipe: Pipe, setup: Message) -> NoReturn:
    try:
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        request: Message = {}
        try:
            request, blob = pipe.receive()
            job = Job(pipe, setup, request, blob)
            _JOBS[request["type"]](job)
            while request["type"] in REPEATABLE:
                request, blob = pipe.receive()
                if request["type"] not in REPEATABLE:
                    raise Unfit
                job.request, job.blob = request, blob
                _JOBS[request["type"]](job)
        except Unfit:
            pipe.send({"type": "unfit"})
        except Failure as failure:
            pipe.fail(failure)
        except OSError as error:
            pipe.fail(failure_of(error, request.get("path", ".")))
    except SupervisorGone:
        pass
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(0)
