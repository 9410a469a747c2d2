"""Carry the connections of jobs' programs to the desktop's servers.

Only bytes are carried. A descriptor that a program sends is dropped, so no job can give another
a file or a socket of its own sandbox.
"""

from __future__ import annotations

import resource
import select
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from melra_executors.displaying import SOCKETS

# For each job.
MAX_CONNECTIONS = 64
_CHUNK_BYTES = 1 << 17
_STACK_BYTES = 1 << 18


def serve(executor: socket.socket) -> None:
    # Two for each connection would pass the usual soft limit.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    threading.stack_size(_STACK_BYTES)
    while lines := socket.recv_fds(executor, 1, 1)[1]:
        _beside(_serve_job, socket.socket(fileno=lines[0]))


def _beside(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _serve_job(line: socket.socket) -> None:
    room = threading.Semaphore(MAX_CONNECTIONS)
    with line, ExitStack() as listening:
        fds = socket.recv_fds(line, 1, len(SOCKETS))[1]
        doors = {
            fd: (listening.enter_context(socket.socket(fileno=fd)), path)
            for fd, path in zip(fds, SOCKETS, strict=False)
        }
        poll = select.poll()
        for fd in (line.fileno(), *doors):
            poll.register(fd, select.POLLIN)
        # The line closes when the job has ended.
        while line.fileno() not in (ready := dict(poll.poll())):
            for listener, path in map(doors.__getitem__, ready):
                with suppress(OSError):
                    program = listener.accept()[0]
                    if room.acquire(blocking=False):
                        _beside(_connect, program, path, room)
                    else:
                        program.close()


def _connect(program: socket.socket, path: str, room: threading.Semaphore) -> None:
    with suppress(OSError), program, socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        answers = _beside(_copy, server, program)
        _copy(program, server)
        answers.join()
    room.release()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(_CHUNK_BYTES):
            sink.sendall(chunk)
    # This ends the other direction too.
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
