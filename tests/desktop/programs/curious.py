"""Says what a job can see of the desktop, and whether a descriptor gets through its bus."""

import json
import os
import socket
import sys
from pathlib import Path

from jeepney import DBusAddress, new_method_call
from jeepney.io.blocking import open_dbus_connection

DAEMON = DBusAddress("/org/freedesktop/DBus", "org.freedesktop.DBus", "org.freedesktop.DBus")
found = {}
if sys.argv[1:] != ["bus only"]:
    with socket.socket(socket.AF_UNIX) as line:
        found["display"] = line.connect_ex("/tmp/.X11-unix/X0") == 0
    found["programs"] = sorted(path.read_text().strip() for path in Path("/proc").glob("[0-9]*/comm"))
if address := os.environ.get("AT_SPI_BUS_ADDRESS"):
    bus = open_dbus_connection(address, enable_fds=True, auth_timeout=60)
    found["startable"] = bus.send_and_get_reply(new_method_call(DAEMON, "ListActivatableNames")).body[0]
    try:
        bus.send(new_method_call(DBusAddress("/", bus.unique_name, "a.b"), "Take", "h", (0,)))
        while bus.receive().header.fields.get(3) != "Take":
            pass
        found["descriptor"] = True
    except ConnectionError:
        found["descriptor"] = False
print(json.dumps(found))
