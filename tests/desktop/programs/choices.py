"""A modal dialog with a plain combo box, one that takes text, and a check box that is half set."""

import gi

gi.require_version("Gtk", "3.0")
from gi.repository import Gtk  # noqa: E402

dialog = Gtk.Dialog(title="Order", modal=True)
column = dialog.get_content_area()
size, town, status = Gtk.ComboBoxText(), Gtk.ComboBoxText.new_with_entry(), Gtk.Label()
for name, box in (("Size", size), ("Town", town)):
    column.add(Gtk.Label(label=name, mnemonic_widget=box))
    column.add(box)
for choice in ("Small", "Large"):
    size.append_text(choice)
size.set_active(0)
size.connect("changed", lambda _: status.set_text(f"Chosen:\n{size.get_active_text()}"))
column.add(Gtk.CheckButton(label="Extras", inconsistent=True))
column.add(status)
dialog.connect("map-event", lambda *_: print("shown", flush=True))
dialog.show_all()
Gtk.main()
