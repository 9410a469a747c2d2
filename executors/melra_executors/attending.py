"""Attend to a running command: its input and output, its limits, and its end."""

from __future__ import annotations

import os
import select
import time

from melra_executors import processes
from melra_executors.capture import Capture, Relay
from melra_executors.pipe import is_late

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.guards import Guards
    from melra_executors.listening import Line
    from melra_executors.pipe import Message, Pipe
    from melra_executors.renames import Renames

_WATCH_SECONDS = 0.05
# A look is slow with thousands of processes or guards. The next then waits this many times as long.
_REST_FACTOR = 4
_MAX_REST_SECONDS = 1.0
_STOP_GRACE_SECONDS = 2.0
_READ_BYTES = 1 << 16
_MAX_UNREAD_INPUT = 1 << 20
_END_OF_INPUT = b"\x04"


class Attendant:
    def __init__(
        self,
        pipe: Pipe,
        request: Message,
        private: list[str],
        renames: Renames | None,
        pid: int,
        feed: int,
        outputs: list[int],
    ) -> None:
        self._pipe = pipe
        self._request = request
        self._private = private
        self._guards: Guards | None = request.get("guards") if request["job"] else None
        self._renames = renames
        self._line: Line | None = request.get("line")
        self._pid = pid
        self._feed: int | None = feed
        self._unfed = bytearray(request["input"].encode())
        most = request["maxOutputChars"]
        self._captures = [Capture(most, digest=request.get("digests", False)) for _ in range(2)]
        self._relays = [Relay(pipe, stream, most) for stream in range(2)] if request["job"] else []
        sinks: list[Relay | Capture] = [*(self._relays or self._captures)]
        self._sinks = dict(zip(outputs, sinks, strict=False))
        self._deadline = time.monotonic() + (request["timeoutMs"] or float("inf")) / 1000
        self._at_deadline = "timeout"
        self._poll = select.poll()

    def attend(self, mounted: Message) -> None:
        if self._request["job"]:
            self._pipe.send({"type": "started", "pid": self._pid, "bound": mounted.get("bound", False)})
        ended_by = self._watch()
        status = processes.end_all(self._pid)
        for fd in self._sinks:
            while self._read(fd):
                pass
        if ended_by not in ("hidden", "protected"):
            ended_by = self._relay(last=True) or ended_by
        (out, out_dropped), (err, err_dropped) = (capture.text() for capture in self._captures)
        report = {
            "type": "result",
            "status": os.waitstatus_to_exitcode(status),
            "endedBy": ended_by,
            "stdoutBytes": len(out),
            "dropped": [out_dropped, err_dropped],
            **mounted,
        }
        if digests := [each.sha256.hexdigest() for each in self._captures if each.sha256]:
            report["digests"] = digests
        self._pipe.send(report, out + err)

    def _watch(self) -> str | None:
        """Returns when the command has ended. If it has to be ended, says why."""
        exited = os.pidfd_open(self._pid)
        for fd in (
            self._pipe.fd,
            exited,
            *self._sinks,
            *(each.fd for each in (self._renames, self._line) if each),
        ):
            self._poll.register(fd, select.POLLIN)
        self._begin_input()
        next_look = time.monotonic() + _WATCH_SECONDS
        has_exited = False
        while (now := time.monotonic()) < self._deadline:
            if now >= next_look:
                if limit := self._look():
                    return limit
                if has_exited and not processes.any_alive():
                    break
                rest = min(_MAX_REST_SECONDS, (time.monotonic() - now) * _REST_FACTOR)
                next_look = time.monotonic() + max(_WATCH_SECONDS, rest)
            for fd, _ in self._poll.poll(max(0, min(self._deadline, next_look) - now) * 1000):
                if fd != exited:
                    self._serve(fd)
                elif self._at_deadline == "timeout":
                    return None
                else:
                    # A shell or `npm` goes at once, and the server under it needs the grace too.
                    self._poll.unregister(exited)
                    has_exited, next_look = True, now
        return self._at_deadline

    def _look(self) -> str | None:
        processes.reap_orphans(self._pid)
        self._pipe.pulse()
        return self._relay() or processes.exceeded(self._request["limits"], self._private)

    def _relay(self, *, last: bool = False) -> str | None:
        """Pass a job's output on, unless a guard has been lost: it may then hold what was hidden."""
        if self._guards and (lost := self._guards.lost()):
            return lost
        for relay in self._relays:
            relay.flush(last=last)
        return None

    def _serve(self, fd: int) -> None:
        if fd == self._pipe.fd:
            self._obey(*self._pipe.receive_even_late())
        elif fd == self._feed:
            self._write_input()
        elif fd in self._sinks:
            if self._read(fd) is False:
                self._poll.unregister(fd)
        elif self._renames and fd == self._renames.fd:
            self._renames.serve_one()
        elif self._line and fd == self._line.fd and not self._line.serve_one():
            self._poll.unregister(fd)

    def _obey(self, order: Message, data: bytes) -> None:
        if order["type"] == "stop":
            processes.signal_all()
            self._deadline = min(self._deadline, time.monotonic() + _STOP_GRACE_SECONDS)
            self._at_deadline = "stopped"
            return
        if is_late(order):
            self._pipe.send({"type": "fed", "taken": False, "late": True})
            return
        room = len(self._unfed) + len(data) <= _MAX_UNREAD_INPUT
        self._unfed += data if room else b""
        self._write_input()
        self._pipe.send({"type": "fed", "taken": room and self._feed is not None})

    def _read(self, fd: int) -> bool | None:
        """False at the end of the stream, and None if it has nothing now."""
        try:
            chunk = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            # How a terminal says that nobody has it open.
            return False
        self._sinks[fd].add(chunk)
        return bool(chunk)

    def _begin_input(self) -> None:
        for fd in (*self._sinks, self._feed or 0):
            os.set_blocking(fd, False)
        # A job that is given no input has a terminal where nobody types: watchers quit at the end of theirs.
        is_idle = self._request["job"] and not self._unfed
        if self._request["pty"] and not (self._request["interactive"] or is_idle):
            # The first ends an unfinished line.
            self._unfed += _END_OF_INPUT * (1 if bytes(self._unfed[-1:]) in (b"", b"\n") else 2)
        self._write_input()

    def _write_input(self) -> None:
        if self._feed is None:
            self._unfed.clear()
            return
        is_open = self._request["interactive"]
        try:
            while self._unfed:
                del self._unfed[: os.write(self._feed, self._unfed)]
        except BlockingIOError:
            self._poll.register(self._feed, select.POLLOUT)
            return
        except OSError:
            is_open = False
        # Registered first, since only what is registered can be taken out.
        self._poll.register(self._feed, 0)
        self._poll.unregister(self._feed)
        if not is_open:
            os.close(self._feed)
            self._feed = None
