"""Carry the user's standard streams to the jail and back. The agent never has the real terminal."""

import os
import secrets
import select
import signal
import stat
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from melra.jail.escapes import EscapeFilter

_READ_BYTES = 1 << 16
_END_OF_INPUT = b"\x04"
_OUTPUT_FLAGS, _LOCAL_FLAGS = 1, 3
# Colours, the cursor, the character set, and reports of the mouse, of focus, of pastes and of keys.
_RESET = b"\x18\x1b[0m\x1b[?25h\x1b(B\x1b[?1000;1002;1003;1004;1006;2004;2031;2048l"
_QUIET_SECONDS, _MAX_DRAIN_SECONDS = 0.25, 3.0


class Streams:
    def __init__(self) -> None:
        self.ttys = [os.isatty(fd) for fd in range(3)]
        self._screen = next((fd for fd in (1, 2, 0) if self.ttys[fd]), None)
        self._master: int | None = None
        self._drawing = EscapeFilter(is_plain=True)
        # The real terminal's settings, from when the agent is given its keys.
        self._usual: list[Any] | None = None
        self._as_set_up: list[Any] = []
        self._lending = threading.Lock()

    def resize(self) -> None:
        if self._screen is not None and self._master is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._master, termios.tcgetwinsize(self._screen))

    @contextmanager
    def carried(self, master: int, pipes: Sequence[int]) -> Iterator[Callable[[], None]]:
        """Takes over the descriptors. Gives what waits for the last output, once the jail has ended."""
        self._master, (stop_reading, stop) = master, os.pipe()
        outputs = [_thread(_show, pipes[fd], fd, self._screening_of(fd)) for fd in (1, 2)]
        try:
            if self._screen is not None:
                self._set_up(master)
                outputs.append(_thread(_show, os.dup(master), self._screen, self._drawing.feed))
            if self.ttys[0]:
                os.close(pipes[0])
            _thread(self._pass_input, os.dup(master) if self.ttys[0] else pipes[0], stop_reading)

            def finish() -> None:
                for each in outputs:
                    each.join()

            yield finish
        finally:
            os.close(stop)
            self._take_back()
            os.close(master)

    def _screening_of(self, fd: int) -> Callable[[bytes], bytes]:
        """A pipe may well end on the screen, as with `| tee`. A file is given every byte."""
        is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        return bytes if is_file or self._screen is None else EscapeFilter(is_plain=True).feed

    def _set_up(self, master: int) -> None:
        """Until it is lent, the real terminal goes on editing lines, and ending them."""
        inner = termios.tcgetattr(master)
        inner[_OUTPUT_FLAGS] &= ~termios.OPOST
        inner[_LOCAL_FLAGS] &= ~termios.ECHO
        termios.tcsetattr(master, termios.TCSANOW, inner)
        self._as_set_up = termios.tcgetattr(master)
        self.resize()
        self._lend_if_possible()

    def _lend_if_possible(self) -> None:
        with self._lending:
            if self._usual or self._master is None or not (all(self.ttys[:2]) and _is_in_front(0)):
                return
            self._usual = termios.tcgetattr(0)
            # Unless the agent has made its own, while it was in the background.
            if termios.tcgetattr(self._master) == self._as_set_up:
                termios.tcsetattr(self._master, termios.TCSANOW, self._usual)
            tty.setraw(0, termios.TCSANOW)
            self._drawing.is_plain = False

    def _take_back(self) -> None:
        with self._lending, suppress(OSError, termios.error):
            self._master = None
            if self._usual and _is_in_front(0):
                try:
                    _drain()
                finally:
                    termios.tcsetattr(0, termios.TCSAFLUSH, self._usual)

    def _pass_input(self, target: int, stop: int) -> None:
        with suppress(OSError, termios.error), open(target, "wb", 0), open(stop, "rb", 0):
            while True:
                # A shell does not signal a running job that it brings to the front.
                has_keys = not self.ttys[0] or _is_in_front(0)
                self._lend_if_possible()
                ready = select.select([stop, *[0] * has_keys], [], [], _QUIET_SECONDS)[0]
                with self._lending:
                    if self._master is None or stop in ready:
                        return None
                    data = _read_input() if ready else None
                if data == b"":
                    return _write_all(target, _END_OF_INPUT * self.ttys[0])
                _write_all(target, data or b"")


def _read_input() -> bytes | None:
    with suppress(BlockingIOError):
        return os.read(0, _READ_BYTES) if select.select([0], [], [], 0)[0] else None
    return None


def _is_in_front(fd: int) -> bool:
    """Whether this process may read the terminal. It may if that is not its controlling one."""
    try:
        return os.tcgetpgrp(fd) == os.getpgrp()
    except OSError:
        return True


def _drain() -> None:
    """A terminal answers questions by typing, and the answers to the agent's must not reach the shell.

    Answers come in order, so one more is asked for, with a number that the agent cannot know.
    """
    mode = b"?%d" % (20_000 + secrets.randbelow(10_000))
    os.write(1, _RESET + b"\x1b[" + mode + b"$p")
    heard, deadline = b"", time.monotonic() + _MAX_DRAIN_SECONDS
    while mode + b";" not in heard and time.monotonic() < deadline:
        if not select.select([0], [], [], _QUIET_SECONDS)[0]:
            return
        heard = heard[-16:] + os.read(0, _READ_BYTES)


def _thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    """The streams are shared with other processes, so they stay blocking."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN, signal.SIGTTOU})
        work(*arguments)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _show(source: int, target: int, screened: Callable[[bytes], bytes]) -> None:
    with suppress(OSError), open(source, "rb", buffering=0) as stream:
        while data := stream.read(_READ_BYTES):
            _write_all(target, screened(data))
