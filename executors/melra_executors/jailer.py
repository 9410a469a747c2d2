"""Process 1 of a jail. It builds the agent's view, keeps it current, and says how the agent ended.

It keeps the right to mount. The agent starts with no capability, and can neither trace nor signal it.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from contextlib import suppress

from melra_executors import landlock, launch, linux, processes, view
from melra_executors.changes import ancestors, name_of, parent
from melra_executors.command import serve_as_first_process
from melra_executors.failure import Failure, failure_of
from melra_executors.listening import Line
from melra_executors.pipe import Pipe
from melra_executors.screens import Screens, cover_ways_out
from melra_executors.tree import Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

HOME = "/run/agent"
SOCKET = "/run/home/melra/mcp.sock"
INSTRUCTIONS = f"{view.BACKSTAGE}/instructions"
_LOOK_SECONDS = 0.25
_STOP_GRACE_SECONDS = 3.0
_REST_FACTOR = 10


def main() -> None:
    serve_as_first_process(_serve)


def _serve(pipe: Pipe) -> None:
    setup, _ = pipe.receive()
    setup["landlock"] = landlock.version()
    view.prepare(setup)
    pipe.send({"type": "ready", "landlock": setup["landlock"]})
    try:
        if (request := pipe.receive()[0])["type"] == "listen":
            Line(pipe, request)
            request = pipe.receive()[0]
        with socket.socket(fileno=pipe.receive_descriptor()) as handing:
            screens = _furnish(setup, request, pipe)
            linux.prctl(linux.PR_SET_DUMPABLE, 0)
            pid = _start(setup, request, handing)
    except Failure as failure:
        pipe.fail(failure)
    except OSError as error:
        pipe.fail(failure_of(error))
    else:
        pipe.send({"type": "started", "pidNamespace": os.stat("/proc/self/ns/pid").st_ino})
        status = _attend(pipe, screens, pid)
        processes.end_all()
        pipe.send({"type": "result", "status": os.waitstatus_to_exitcode(status)})


def _furnish(setup: Message, request: Message, pipe: Pipe) -> Screens:
    for path, text in request["files"].items():
        with open(path, "x") as file:
            file.write(text)
    _seed(request["seeds"])
    _show_instructions(setup["instructions"])
    screens = Screens(view.LOWER, view.EMPTY, setup, pipe.pulse)
    screens.learn(setup["hidden"], request["hidden"])
    if setup["linked"] and ".git" not in request["hidden"]:
        cover_ways_out(Tree(setup["linked"][0], pulse=pipe.pulse), ".")
        linux.mount(setup["linked"][0], setup["linked"][1], flags=linux.MS_BIND | linux.MS_REC)
    for folder in (view.LOWER, view.EMPTY, view.LINKED_LOWER):
        if os.path.exists(folder):
            linux.cover(folder)
    return screens


def _show_instructions(names: list[str]) -> None:
    """The home is the agent's, and another jail may be at work in it, so no link in it is followed."""
    home = Tree(HOME)
    for number, path in enumerate(names):
        source = f"{INSTRUCTIONS}/{number}"
        try:
            for each in [*reversed(ancestors(path)[:-1]), path]:
                with home.folder(parent(each)) as above, suppress(FileExistsError):
                    is_file = each == path and os.path.isfile(source)
                    (os.mknod if is_file else os.mkdir)(name_of(each), dir_fd=above)
            with home.open(path, os.O_PATH) as fd:
                linux.mount(source, f"/proc/self/fd/{fd}", flags=linux.MS_BIND | linux.MS_REC)
        except OSError as error:
            raise Failure(
                "jail_home_unusable",
                f"Your {path!r} cannot be shown in the jail's home ({error.strerror}), so nothing ran.",
                "Remove what has that name there. The home is in MELRA_HOME, under `jails`.",
            ) from None
    home.close()


def _seed(files: dict[str, str]) -> None:
    """First settings, at the top of a home that has none."""
    for name, text in files.items():
        with suppress(FileExistsError), open(f"{HOME}/{name}", "x") as file:
            file.write(text)


def _start(setup: Message, request: Message, handing: socket.socket) -> int:
    """The supervisor gets the socket, and the other end of each stream. None of its own comes in here."""
    os.mkdir(parent(SOCKET))
    listener = socket.create_server(SOCKET, family=socket.AF_UNIX, backlog=128)
    master, terminal = os.openpty()
    pipes = [os.pipe()[:: 1 if number == 0 else -1] for number in range(3)]
    theirs = [terminal if is_tty else ends[0] for is_tty, ends in zip(request["ttys"], pipes, strict=True)]
    ours = [listener.detach(), master, *(ends[1] for ends in pipes)]
    socket.send_fds(handing, [b"."], ours)
    # By then the supervisor has sized the terminal.
    handing.recv(1)
    if any(request["ttys"]):
        # Held by this process and not by the agent, or Ctrl-Z would be lost on an agent that waits for it.
        linux.ioctl(terminal, launch.TIOCSCTTY, 0)
    for fd in {*ours, terminal, *(ends[0] for ends in pipes)}.difference(theirs):
        os.close(fd)
    os.chdir(request["cwd"])
    setup |= {"writable": [*setup["writable"], HOME], "sockets": [parent(SOCKET)]}
    return launch.start(setup, request, theirs, _settle)


def _settle(request: Message) -> None:
    os.setpgid(0, 0)
    if any(request["ttys"]):
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        os.tcsetpgrp(request["ttys"].index(True), os.getpid())
    linux.empty_bounding_set()
    linux.drop_capabilities()


def _attend(pipe: Pipe, screens: Screens, pid: int) -> int:
    exited, deadline, next_look = os.pidfd_open(pid), float("inf"), 0.0
    while (status := _reap(pid)) is None:
        pipe.pulse()
        if time.monotonic() > deadline:
            return processes.end_all(pid)
        watched = [fd for fd in (pipe.fd, exited, screens.watcher.fd) if fd is not None]
        ready = select.select(watched, [], [], _LOOK_SECONDS)[0]
        order: Message = pipe.receive()[0] if pipe.fd in ready else {"type": ""}
        if order["type"] == "signal":
            with suppress(ProcessLookupError):
                os.killpg(pid, order["number"])
            deadline = min(deadline, time.monotonic() + _STOP_GRACE_SECONDS) if order["last"] else deadline
        elif order["type"] == "refresh":
            screens.learn(order["patterns"], order["hidden"])
            screens.refresh()
            pipe.send({"type": "found"})
        elif screens.watcher.fd in ready or time.monotonic() > next_look:
            # Without inotify each look is a walk, so the next waits in proportion.
            began = time.monotonic()
            screens.refresh()
            next_look = time.monotonic() + (time.monotonic() - began) * _REST_FACTOR
    return status


def _reap(main_pid: int) -> int | None:
    while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
        pid, status = found
        if pid == main_pid and os.WIFSTOPPED(status):
            # There is no shell to go back to, and stopping the supervisor is not the agent's to do.
            os.kill(pid, signal.SIGCONT)
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGCONT)
        elif pid == main_pid:
            return status
    return None
