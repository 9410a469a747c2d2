"""A GTK program that prints what is done to it. Its argument is its title."""

import json
import os
import signal
import sys

import gi

gi.require_version("Gtk", "3.0")
gi.require_version("Gdk", "3.0")
from gi.repository import Gdk, GLib, Gtk  # noqa: E402


def say(*words):
    print(*words, flush=True)


def add(widget):
    column.pack_start(widget, False, False, 0)
    return widget


def field(label, widget):
    add(Gtk.Label(label=label)).set_mnemonic_widget(add(widget))
    return widget


def button(label, action):
    made = add(Gtk.Button(label=label))
    made.connect("clicked", lambda _: action())
    return made


def submit():
    say("submitted", json.dumps([name.get_text(), password.get_text(), agree.get_active()]))
    GLib.timeout_add(300, lambda: status.set_text(f"Welcome, {name.get_text()}"))


def draw(_, event):
    scrolled = event.type == Gdk.EventType.SCROLL
    say(
        event.direction.value_nick if scrolled else event.type.value_nick,
        f"{event.x_root:g},{event.y_root:g}",
    )


def greet():
    say("greeted")
    status.set_text("Good morning")


def confirm():
    dialog = Gtk.MessageDialog(parent=window, modal=True, text="Sure?", buttons=Gtk.ButtonsType.YES_NO)
    status.set_text("Confirmed" if dialog.run() == Gtk.ResponseType.YES else "Declined")
    dialog.destroy()


def freeze(_):
    say("frozen")
    os.kill(os.getpid(), signal.SIGSTOP)


title = sys.argv[1]
window, column = Gtk.Window(title=title), Gtk.Box(orientation="vertical")
window.set_default_size(400, 0)
window.add(column)
item = Gtk.MenuItem(label="Export")
item.connect("activate", lambda _: confirm())
menu = Gtk.MenuItem(label="File", submenu=Gtk.Menu())
menu.get_submenu().append(item)
add(Gtk.MenuBar()).append(menu)
name = field("Name:", Gtk.Entry())
name.connect("activate", lambda _: submit())
password = field("Password", Gtk.Entry(visibility=False))
field("Short", Gtk.Entry(max_length=3))
field("Trap", Gtk.Entry()).connect("changed", freeze)
field("Notes", Gtk.TextView(wrap_mode="char"))
agree = add(Gtk.CheckButton(label="I agree"))
button("Submit", submit)
button(f"Greet {title}", greet)
for number in (1, 2):
    button("Remove", lambda number=number: say("removed", number))
button("Locked", lambda: say("unlocked")).set_sensitive(False)
pad = field("Pad", Gtk.DrawingArea(height_request=60))
masks = Gdk.EventMask
pad.add_events(
    masks.BUTTON_PRESS_MASK | masks.BUTTON_RELEASE_MASK | masks.SCROLL_MASK | masks.ENTER_NOTIFY_MASK
)
for event in ("button-press", "button-release", "scroll", "enter-notify"):
    pad.connect(f"{event}-event", draw)
status = add(Gtk.Label(label="Nobody yet"))
rows = Gtk.ListStore(str)
for number in range(8):
    rows.append([f"Row {number}"])
table = Gtk.TreeView(model=rows, headers_visible=False)
table.append_column(Gtk.TreeViewColumn("Rows", Gtk.CellRendererText(), text=0))
add(Gtk.ScrolledWindow(height_request=60)).add(table)
window.connect("map-event", lambda *_: say("shown"))
window.show_all()
Gtk.main()
