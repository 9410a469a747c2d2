"""Ports of this machine that are a job's or a supervisor's. Each has a mark, by which any proxy knows it."""

from __future__ import annotations

import errno
import socket

from melra_executors.failure import Failure

LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


def _mark(port: int, holder: str = "job") -> str:
    return f"\0melra-{holder}-port-{port}"


def claim(port: int) -> list[socket.socket]:
    """On both loopbacks, or `localhost` could lead a browser to another program than the job."""
    cause = f"Port {port} of this machine is in use, so nothing was started."
    in_use = Failure("port_unavailable", cause, "Choose another, or stop what uses it.")
    # The mark comes first, and stays until this process ends.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as mark:
        try:
            mark.bind(_mark(port))
        except OSError:
            raise in_use from None
        mark.detach()
    listeners = []
    for family, address in LOOPBACKS:
        try:
            listeners.append(socket.create_server((address, port), family=family))
        except OSError as error:
            # A machine need not have IPv6.
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                raise in_use from None
    return listeners


def is_a_jobs(port: int) -> bool:
    """To be asked once connected, so that no job can take the port in between."""
    return _is_held(_mark(port))


def mark_as_supervisors(mark: socket.socket, port: int) -> None:
    """`mark` is a Unix datagram socket, to be kept open for as long as the port listens."""
    mark.bind(_mark(port, "supervisor"))


def is_a_supervisors(port: int) -> bool:
    """To be asked once connected, as above."""
    return _is_held(_mark(port, "supervisor"))


def _is_held(mark: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as asking:
        return asking.connect_ex(mark) != errno.ECONNREFUSED
