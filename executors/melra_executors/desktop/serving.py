"""Process 1 of a desktop's sandbox. It holds the pipe, and reads nothing that a program has written.

The servers, the relay and each action are children, in Landlock domains of their own. So an action can
be ended whatever it waits for, and a program that took one over would still not have the pipe.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

from melra_executors import landlock
from melra_executors.command import seal_first_process, serve_as_first_process
from melra_executors.desktop import acting, relay
from melra_executors.displaying import BUS_SOCKET, FOLDER, VARIABLES
from melra_executors.failure import Failure
from melra_executors.pipe import Pipe, SupervisorGone, is_late, lapse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_MEMORY_BYTES = 2 << 30
_START_SECONDS = 60.0
_PULSE_SECONDS = 1.0
# An action's last try may begin just before its time is up.
_OVERRUN_SECONDS = 15.0
_CLEAN_UP_SECONDS = 5.0
_ENVIRONMENT = {**VARIABLES, "HOME": "/run/home", "PATH": "/usr/bin:/bin"}
_X_OPTIONS = (
    *(":0", "-screen", "0", "1280x800x24", "-displayfd", "1", "-noreset", "-s", "0"),
    # Jobs are in other sandboxes, with which no memory can be shared.
    *("-extension", "MIT-SHM"),
    # `local` is the abstract socket, which clients try first and Landlock refuses them.
    *("-nolisten", "tcp", "-nolisten", "local"),
)
_BUS_FILE = "/run/home/bus.conf"
# With no `servicedir`, no message can start a program in this sandbox.
_BUS_CONFIG = f"""<busconfig>
<listen>unix:path={BUS_SOCKET}</listen><auth>EXTERNAL</auth>
<policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy>
<limit name="max_replies_per_connection">50000</limit>
</busconfig>"""
_NOT_STARTED = Failure(
    "desktop_start_failed",
    "Xvfb, dbus-daemon or the AT-SPI registry did not start in the desktop's sandbox.",
    "Check that each of them runs, and that all it needs is under /usr.",
)
_UNANSWERED: Message = {
    "type": "error",
    "code": "computer_timed_out",
    "cause": "The desktop did not answer in time.",
    "fix": "Stop the program that holds it up, or raise `timeoutMs`.",
}


def main() -> None:
    serve_as_first_process(_serve)


def _serve(pipe: Pipe) -> None:
    setup = seal_first_process(pipe)
    pipe.send({"type": "ready", "landlock": setup["landlock"]})
    desktop = _Desktop(pipe, setup)
    # When one of its servers has ended, so does the desktop.
    while select.select([pipe.fd, *desktop.servers], [], [])[0] == [pipe.fd]:
        request, _ = pipe.receive_even_late()
        try:
            if request["type"] == "start":
                desktop.start(request["programs"])
            elif request["type"] == "admit":
                desktop.admit()
            # A `cancel` that crossed its answer has nothing left to do.
            elif request["type"] == "act":
                desktop.act(request)
        except _ServerEnded:
            # In the middle of an action no refusal would be true.
            if request["type"] == "start":
                pipe.fail(_NOT_STARTED)
            return


class _ServerEnded(Exception):
    pass


class _Desktop:
    def __init__(self, pipe: Pipe, setup: Message) -> None:
        self._pipe = pipe
        self._setup = setup
        self._relay, self._relays_end = socket.socketpair()
        # A pidfd for each.
        self.servers: list[int] = []

    def start(self, programs: dict[str, str]) -> None:
        os.mkdir(FOLDER)
        with open(_BUS_FILE, "x") as file:
            file.write(_BUS_CONFIG)
        self._run([programs["x"], *_X_OPTIONS])
        self._run([programs["bus"], f"--config-file={_BUS_FILE}", "--nofork", "--print-address"])
        argv = [programs["registry"]]
        self._keep(self._fork(partial(os.execve, argv[0], argv, _ENVIRONMENT)))
        with self._relays_end as end:
            self._keep(self._fork(partial(relay.serve, end), [end.fileno()]))
        self.act({"action": "greet", "timeoutMs": _START_SECONDS * 1000, "handed": []})

    def _run(self, argv: list[str]) -> None:
        """Returns once the server has printed the line which says that it listens."""

        def become() -> None:
            os.dup2(theirs, 1)
            os.execve(argv[0], argv, _ENVIRONMENT)

        ours, theirs = os.pipe()
        self._keep(self._fork(become, [theirs]))
        os.close(theirs)
        deadline = time.monotonic() + _START_SECONDS
        if not (self._wait([ours], deadline) and os.read(ours, 4096)):
            raise _ServerEnded

    def _keep(self, pid: int) -> None:
        self.servers.append(os.pidfd_open(pid))

    def admit(self) -> None:
        line = self._pipe.receive_descriptor()
        socket.send_fds(self._relay, [b"."], [line])
        os.close(line)
        self._pipe.send({"type": "result"})

    def act(self, request: Message) -> None:
        """A refusal means that no input was sent. Once some may have been, the answer is a result."""
        handed = {name: self._pipe.receive_descriptor() for name in request["handed"]}
        # Only now, since the supervisor may have stalled before it handed those over.
        if is_late(request):
            for fd in handed.values():
                os.close(fd)
            self._pipe.fail(lapse())
            return
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                work = partial(acting.perform, Pipe(theirs.fileno()), request, handed)
                pid = self._fork(work, [theirs.fileno(), *handed.values()])
            for fd in handed.values():
                os.close(fd)
            answer, blob, began = self._attend(pid, Pipe(ours.fileno()), request["timeoutMs"] / 1000)
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        if began and answer["type"] == "error":
            answer = {"type": "result", "cutOff": answer["cause"]}
        self._pipe.send(answer, blob)

    def _attend(self, pid: int, worker: Pipe, seconds: float) -> tuple[Message, bytes, bool]:
        deadline, began, stopping = time.monotonic() + seconds + _OVERRUN_SECONDS, False, False
        while True:
            ready = self._wait([worker.fd] if stopping else [worker.fd, self._pipe.fd], deadline)
            if worker.fd in ready:
                try:
                    answer, blob = worker.receive()
                except SupervisorGone:
                    return _UNANSWERED, b"", began
                if answer["type"] != "began":
                    return answer, blob, began
                began = True
            elif stopping:
                return _UNANSWERED, b"", began
            else:
                if ready:
                    # The only order that can come now is to cancel.
                    self._pipe.receive()
                # So that it lets go of the mouse's button, and puts the keyboard back.
                os.kill(pid, signal.SIGTERM)
                deadline, stopping = time.monotonic() + _CLEAN_UP_SECONDS, True

    def _wait(self, fds: list[int], deadline: float) -> list[int]:
        while (left := deadline - time.monotonic()) > 0:
            ready = select.select([*fds, *self.servers], [], [], min(left, _PULSE_SECONDS))[0]
            if not set(ready) <= set(fds):
                raise _ServerEnded
            if ready:
                return ready
            self._pipe.pulse()
        return []

    def _fork(self, work: Callable[[], object], kept: Sequence[int] = ()) -> int:
        if pid := os.fork():
            return pid
        try:
            os.setsid()
            edges = [2, *sorted(kept), os.sysconf("SC_OPEN_MAX")]
            for below, above in pairwise(edges):
                os.closerange(below + 1, above)
            self._confine()
            work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _confine(self) -> None:
        places = [(folder, landlock.WRITE | landlock.CONNECT_TO_SOCKET) for folder in self._setup["writable"]]
        places.append(("/", landlock.EXECUTE | landlock.READ))
        landlock.restrict(self._setup["landlock"], [(os.open(path, os.O_PATH), may) for path, may in places])
        for which, most in ((resource.RLIMIT_DATA, _MEMORY_BYTES), (resource.RLIMIT_CORE, 0)):
            # A limit that is lower already stays.
            with suppress(ValueError):
                resource.setrlimit(which, (most, most))
