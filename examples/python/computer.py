"""Start a GTK program on a private desktop, press its button, check the outcome, and save a screenshot."""

import base64
from pathlib import Path

from asking import perform

from melra import SyncMelraClient
from melra.client.types import ComputerOperation, TerminalOperation

PROGRAM = """
import gi
gi.require_version("Gtk", "3.0")
from gi.repository import Gtk
button = Gtk.Button(label="Greet")
button.connect("clicked", lambda _: button.set_label("Hello"))
Gtk.Window(child=button).show_all()
Gtk.main()
"""

# The default policy does not admit Python as a command.
with SyncMelraClient(environment={"MELRA_POLICY": str(Path(__file__).with_name("coding.json"))}) as melra:
    start: TerminalOperation = {
        "kind": "terminal",
        "action": "start",
        "command": "/usr/bin/python3",
        "args": ["-c", PROGRAM],
        "desktop": True,
    }
    perform(melra, {"goal": "Open the program", "operation": start})

    click: ComputerOperation = {
        "kind": "computer",
        "action": "click",
        "target": {"role": "button", "name": "Greet"},
        "timeoutMs": 60_000,
    }
    done = perform(
        melra,
        {
            "goal": "Greet",
            "operation": click,
            "requiredEvidence": [{"type": "page_contains", "text": "Hello"}],
        },
    )
    print([(each["type"], each["passed"]) for each in done["receipt"]["evidence"]])

    shot = perform(melra, {"goal": "Look", "operation": {"kind": "computer", "action": "screenshot"}})
    Path("desktop.png").write_bytes(base64.b64decode(shot["images"][0]["data"]))
