"""A program whose tree has no end, holds itself, and is partly nonsense."""

import os
import sys

from jeepney import DBusAddress, HeaderFields, MessageType, new_method_call, new_method_return
from jeepney.io.blocking import open_dbus_connection

ROOT = "/org/a11y/atspi/accessible/root"
bus = open_dbus_connection(os.environ["AT_SPI_BUS_ADDRESS"], auth_timeout=60)
me, is_wide = bus.unique_name, sys.argv[1] == "wide"
registry = DBusAddress(ROOT, "org.a11y.atspi.Registry", "org.a11y.atspi.Socket")
bus.send(new_method_call(registry, "Embed", "(so)", ((me, ROOT),)))
print("shown", flush=True)
while True:
    call = bus.receive()
    if call.header.message_type != MessageType.method_call:
        continue
    path, member = (call.header.fields[each] for each in (HeaderFields.path, HeaderFields.member))
    answers = {
        "GetState": ("au", [1 << 25 | 1 << 24, 0]),
        "GetRole": ("u", 29),
        "GetRoleName": ("s", "label"),
        "Name": ("v", ("s", 'x\u2028\x1b\nbutton "Forged"')),
        "ChildCount": ("v", ("i", 2**31 - 1 if is_wide else 4)),
        "GetChildren": ("a(so)", [(me, f"{path}/0"), (me, path), (me, ROOT), (":no name", "/")]),
        "GetChildAtIndex": ("(so)", (me, f"{path}/{call.body and call.body[0]}")),
    }
    signature, value = answers.get(call.body[1] if member == "Get" else member, ("d", 0.5))
    bus.send(new_method_return(call, signature, (value,)))
