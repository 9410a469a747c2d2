"""Carry the user's standard streams to the jail and back. The agent never has the real terminal."""

import os
import secrets
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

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
        self._in_front = self._screen is not None and _is_in_front(self._screen)
        self._master: int | None = None

    def resize(self) -> None:
        if self._screen is not None and self._master is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._master, termios.tcgetwinsize(self._screen))

    @contextmanager
    def carried(self, master: int, pipes: Sequence[int]) -> Iterator[Callable[[], None]]:
        """Takes over the descriptors. Gives what waits for the last output, once the jail has ended."""
        with ExitStack() as stack:
            self._master = master
            stack.callback(self._let_go, master)
            stop_reading, stop = os.pipe()
            stack.callback(os.close, stop_reading)
            if self._screen is not None:
                stack.enter_context(self._terminal_lent(self._screen, master))
            outputs = [_thread(_show, pipes[fd], fd) for fd in (1, 2)]
            if self._screen is not None:
                outputs.append(_thread(_show, os.dup(master), self._screen, EscapeFilter().feed))
            if self.ttys[0]:
                os.close(pipes[0])
            if self._in_front or not self.ttys[0]:
                typing = _thread(_pass_input, os.dup(master) if self.ttys[0] else pipes[0], stop_reading)
                stack.callback(typing.join, _QUIET_SECONDS)
            stack.callback(os.close, stop)

            def finish() -> None:
                for each in outputs:
                    each.join()

            yield finish

    def _let_go(self, master: int) -> None:
        self._master = None
        os.close(master)

    @contextmanager
    def _terminal_lent(self, screen: int, master: int) -> Iterator[None]:
        usual, inner = termios.tcgetattr(screen), termios.tcgetattr(screen)
        is_raw = self._in_front and self.ttys[0] and self.ttys[1]
        if not is_raw:
            # In a pipeline the real terminal goes on editing lines, and ending them.
            inner[_OUTPUT_FLAGS] &= ~termios.OPOST
            inner[_LOCAL_FLAGS] &= ~termios.ECHO
        termios.tcsetattr(master, termios.TCSANOW, inner)
        self.resize()
        try:
            if is_raw:
                tty.setraw(screen, termios.TCSANOW)
            yield
        finally:
            with suppress(OSError, termios.error):
                if self._in_front and _is_in_front(screen):
                    try:
                        _drain(screen)
                    finally:
                        termios.tcsetattr(screen, termios.TCSAFLUSH, usual)


def _is_in_front(fd: int) -> bool:
    """Whether this process may read the terminal. It may if that is not its controlling one."""
    try:
        return os.tcgetpgrp(fd) == os.getpgrp()
    except OSError:
        return True


def _drain(screen: int) -> None:
    """A terminal answers questions by typing, and the answers to the agent's must not reach the shell.

    Answers come in order, so one more is asked for, with a number that the agent cannot know.
    """
    tty.setraw(screen, termios.TCSANOW)
    mode = b"?%d" % (20_000 + secrets.randbelow(10_000))
    os.write(screen, _RESET + b"\x1b[" + mode + b"$p")
    heard, deadline = b"", time.monotonic() + _MAX_DRAIN_SECONDS
    while mode + b";" not in heard and time.monotonic() < deadline:
        if not select.select([screen], [], [], _QUIET_SECONDS)[0]:
            return
        heard = heard[-16:] + os.read(screen, _READ_BYTES)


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


def _show(source: int, target: int, screened: Callable[[bytes], bytes] = bytes) -> None:
    with suppress(OSError), open(source, "rb", buffering=0) as stream:
        while data := stream.read(_READ_BYTES):
            _write_all(target, screened(data))


def _pass_input(target: int, stop: int) -> None:
    with suppress(OSError, ValueError), open(target, "wb", buffering=0):
        while stop not in select.select([0, stop], [], [])[0]:
            with suppress(BlockingIOError):
                if not (data := os.read(0, _READ_BYTES)):
                    _write_all(target, _END_OF_INPUT * os.isatty(target))
                    return
                _write_all(target, data)
