"""A job's end of the line to its desktop, whose relay serves the sockets that are made here."""

from __future__ import annotations

import os
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message, Pipe

# The same in the desktop's sandbox and in each of its jobs'.
FOLDER = "/tmp/.X11-unix"
X_SOCKET, BUS_SOCKET = SOCKETS = f"{FOLDER}/X0", f"{FOLDER}/bus"
VARIABLES = {
    "DISPLAY": ":0",
    "AT_SPI_BUS_ADDRESS": f"unix:path={BUS_SOCKET}",
    "DBUS_SESSION_BUS_ADDRESS": f"unix:path={BUS_SOCKET}",
    # Qt and Chromium describe themselves only when they are told to.
    "QT_LINUX_ACCESSIBILITY_ALWAYS_ON": "1",
    "ACCESSIBILITY_ENABLED": "1",
}


def join_desktop(pipe: Pipe, setup: Message) -> None:
    # It stays open while this process lives, which is how the relay knows that the job does.
    line = socket.socket(fileno=pipe.receive_descriptor())
    os.makedirs(FOLDER, exist_ok=True)
    listeners = [socket.create_server(path, family=socket.AF_UNIX) for path in SOCKETS]
    socket.send_fds(line, [b"."], [each.fileno() for each in listeners])
    line.detach()
    for each in listeners:
        each.close()
    setup["sockets"] = [FOLDER]
