"""The executor for one command. It is process 1 of a sandbox that nothing else ever uses.

It starts before the request is known. When that comes it mounts the footprint, gives up every
capability, and only then starts the command. It reports once nothing else in the sandbox lives.
"""

from __future__ import annotations

import os

from melra_executors import landlock, linux, processes, view
from melra_executors.attending import Attendant
from melra_executors.failure import Failure, failure_of
from melra_executors.launch import launch
from melra_executors.pipe import Pipe, SupervisorGone
from melra_executors.renames import Renames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from melra_executors.pipe import Message


def main() -> None:
    serve_as_first_process(_serve)


def serve_as_first_process(serve: Callable[[Pipe], None]) -> None:
    pipe = Pipe.from_stdin()
    processes.refuse_signals()
    try:
        serve(pipe)
    except SupervisorGone:
        pass
    finally:
        processes.end_all()
    os._exit(0)


def seal_first_process(pipe: Pipe) -> Message:
    """For a sandbox that mounts nothing later. Returns its setup; the caller says when it is ready."""
    setup, _ = pipe.receive()
    setup["landlock"] = landlock.version()
    view.prepare(setup)
    linux.empty_bounding_set()
    linux.drop_capabilities()
    # Same user or not, its programs can now neither trace this process nor open its descriptors.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    return setup


def _serve(pipe: Pipe) -> None:
    setup, _ = pipe.receive()
    setup["landlock"] = landlock.version() if setup["confined"] else 0
    # So far only the folders that live in memory are writable.
    private = list(setup.get("writable", ()))
    if setup["confined"]:
        view.prepare(setup)
    else:
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    pipe.send({"type": "ready", "landlock": setup["landlock"]})
    try:
        while (request := pipe.receive()[0])["type"] == "probe":
            pipe.send({"type": "result", "overlay": view.overlay_works()})
        if request["type"] == "listen":
            from melra_executors.listening import Line

            line = Line(pipe, request)
            request = pipe.receive()[0] | {"line": line}
        if request["type"] == "desktop":
            from melra_executors.displaying import join_desktop

            join_desktop(pipe, setup)
            request = pipe.receive()[0] | {"line": request.get("line")}
        if "probe" in request:
            from melra_executors.probing import attempt

            request["instead"] = lambda: attempt(request["probe"])
        for path, text in request.get("files", {}).items():
            with open(path, "x") as file:
                file.write(text)
        mounted = _confine(pipe, setup, request)
        renames = _attend_to_renames(pipe, setup, request)
        started = launch(setup, request)
    except Failure as failure:
        pipe.fail(failure)
    except OSError as error:
        pipe.fail(failure_of(error))
    else:
        # A refusal means that nothing ran, so from here on an error must end the executor instead.
        Attendant(pipe, request, private, renames, *started).attend(mounted)


def _attend_to_renames(pipe: Pipe, setup: Message, request: Message) -> Renames | None:
    if not (setup["confined"] and request["view"] == "overlay"):
        return None
    try:
        return Renames(setup, [setup["workspace"], *(setup["linked"] or ())[1:2]], pipe.pulse)
    except OSError:
        # Renaming a folder then fails as it does between filesystems, and `mv` copies it.
        return None


def _confine(pipe: Pipe, setup: Message, request: Message) -> Message:
    mounted: Message = {"startedNs": 0}
    if setup["confined"]:
        if request["direct"] not in ([], ["."]):
            # Only when needed, since it is slow to load.
            from melra_executors.guards import prepare_places

            prepare_places(view.LOWER, setup["workspace"], request)
        mounted = view.mount_footprint(setup, request, pipe)
        linux.empty_bounding_set()
        linux.drop_capabilities()
    # Same user or not, the command can now neither trace this process nor open its descriptors.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    return mounted
