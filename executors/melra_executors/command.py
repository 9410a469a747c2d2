"""The executor for one command. It is process 1 of a sandbox that nothing else ever uses.

It starts before the request is known. When that comes it mounts the footprint, gives up every
capability, and only then starts the command. It reports once nothing else in the sandbox lives.
"""

from __future__ import annotations

import os
import select
import time

from melra_executors import landlock, linux, processes, view
from melra_executors.capture import Capture
from melra_executors.failure import Failure, os_failure
from melra_executors.launch import launch
from melra_executors.pipe import CHUNK_BYTES, Pipe, SupervisorGone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_WATCH_SECONDS = 0.05


def main() -> None:
    pipe = Pipe.from_stdin()
    processes.refuse_signals()
    try:
        _serve(pipe)
    except SupervisorGone:
        pass
    finally:
        processes.end_all()
    os._exit(0)


def _serve(pipe: Pipe) -> None:
    setup, _ = pipe.receive()
    setup["landlock"] = landlock.version() if setup["confined"] else 0
    if setup["confined"]:
        view.prepare(setup)
    else:
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    pipe.send({"type": "ready", "landlock": setup["landlock"]})
    try:
        while (request := pipe.receive()[0])["type"] == "probe":
            pipe.send({"type": "result", "overlay": view.overlay_works()})
        mounted = _confine(pipe, setup, request)
        started = launch(setup, request)
    except Failure as failure:
        pipe.fail(failure)
    except OSError as error:
        pipe.fail(os_failure(error.errno, os.fsdecode(error.filename or ".")))
    else:
        # A refusal means that nothing ran, so from here on an error must end the executor instead.
        _attend(pipe, request, mounted, *started)


def _confine(pipe: Pipe, setup: Message, request: Message) -> Message:
    mounted: Message = {"startedNs": 0}
    if setup["confined"]:
        mounted = view.mount_footprint(setup, request, pipe)
        linux.empty_bounding_set()
        linux.drop_capabilities()
    # Same user or not, the command can now neither trace this process nor open its descriptors.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    return mounted


def _attend(pipe: Pipe, request: Message, mounted: Message, pid: int, stdout: int, stderr: int) -> None:
    deadline = time.monotonic() + request["timeoutMs"] / 1000
    captures = {fd: Capture(request["maxOutputChars"]) for fd in (stdout, stderr)}
    ended_by = _watch(pipe, pid, captures, deadline, request["limits"])
    status = processes.end_all(pid)
    for fd, capture in captures.items():
        os.set_blocking(fd, False)
        while _read_into(capture, fd):
            pass
    (out, out_dropped), (err, err_dropped) = (capture.text() for capture in captures.values())
    report = {
        "type": "result",
        "status": os.waitstatus_to_exitcode(status),
        "endedBy": ended_by,
        "stdoutBytes": len(out),
        "dropped": [out_dropped, err_dropped],
        **mounted,
    }
    pipe.send(report, out + err)


def _watch(
    pipe: Pipe, pid: int, captures: dict[int, Capture], deadline: float, limits: dict[str, int]
) -> str | None:
    """Gather output until the command ends. If it has to be stopped, say why."""
    exited = os.pidfd_open(pid)
    poll = select.poll()
    for fd in (pipe.fd, exited, *captures):
        poll.register(fd, select.POLLIN)
    next_look = time.monotonic() + _WATCH_SECONDS
    while (now := time.monotonic()) < deadline:
        if now >= next_look:
            processes.reap_orphans(pid)
            if limit := processes.exceeded(limits):
                return limit
            pipe.pulse()
            next_look = time.monotonic() + _WATCH_SECONDS
        for fd, _ in poll.poll(max(0, min(deadline, next_look) - now) * 1000):
            if fd == exited:
                return None
            if fd == pipe.fd:
                raise SupervisorGone
            if not _read_into(captures[fd], fd):
                poll.unregister(fd)
    return "timeout"


def _read_into(capture: Capture, fd: int) -> bool:
    try:
        chunk = os.read(fd, CHUNK_BYTES // 16)
    except BlockingIOError:
        return False
    capture.add(chunk)
    return bool(chunk)
