"""GTK 4 describes itself in another way than GTK 3 does."""

import sys

import gi

gi.require_version("Gtk", "4.0")
from gi.repository import GLib, Gtk  # noqa: E402

column, name, label = Gtk.Box(orientation="vertical"), Gtk.Entry(), Gtk.Label(label="Town")
label.set_mnemonic_widget(name)
button = Gtk.Button(label="Go")
button.connect("clicked", lambda _: button.set_label(f"Off to {name.get_text()}"))
for widget in (label, name, Gtk.PasswordEntry(text="swordfish"), button):
    column.append(widget)
Gtk.Window(title=sys.argv[1], child=column).present()
print("shown", flush=True)
GLib.MainLoop().run()
