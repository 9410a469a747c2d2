"""Tasks with fields, lists and keys."""

import re
from datetime import datetime


def click_checkboxes_large(page):
    [names] = page.asks("Select (.+) and click")
    page.submit(*((page.the("checkbox", name), "true") for name in names.split(", ")))


def choose_list(page):
    [option] = page.asks("Select (.+) from the list")
    page.do("select", target=page.the("combobox"), value=option)
    page.submit()


def click_scroll_list(page):
    [options] = page.asks("Select (.+) from the scroll list")
    page.do("select", target=page.the("listbox"), values=options.split(", "))
    page.submit()


def enter_date(page):
    month, day, year = page.asks(r"(\d+)/(\d+)/(\d+)")
    page.submit((page.the("textbox"), f"{year}-{month}-{day}"))


def enter_time(page):
    [time] = page.asks("Enter (.+) as the time")
    page.submit((page.the("textbox"), datetime.strptime(f"{time} Z", "%I:%M %p %z").strftime("%H:%M")))


def enter_password(page):
    [password] = page.asks('password "(.+)"')
    page.submit(*((field, password) for field in page.all("textbox")))


def login_user_popup(page):
    """A field may, when it gets the focus, bring up a box that disables the form."""
    values = page.asks('username "(.+)" and the password "(.+)"')
    for field, value in zip(page.all("textbox"), values, strict=True):
        page.click(field)
        if page.all("button", "Cancel"):
            page.click(page.the("button", "Cancel"))
        page.type(field, value)
    page.submit(button="OK")


def multi_orderings(page):
    values = page.asks(r"for (.+) movies directed by (.+) from year (\d+)")
    for label, value in zip(("Genre", "Director", "Year"), values, strict=True):
        page.type(page.after(label), value, delayMs=1)
    page.click(page.labelled("Submit"))


def read_table_2(page):
    table = dict(page.read(r"^(.+) \| (.+)$"))
    page.submit(*((page.after(f"{label}:"), table[label]) for label in page.read("^(.+):$")))


def copy_paste(page):
    [source], [field] = page.read(r"\[(e\d+)\] = "), page.read(r"^textbox \[(e\d+)\]$")
    page.press("Control+a", {"ref": source})
    page.press("Control+c")
    page.press("Control+v", {"ref": field})
    page.submit()


def scroll_text_2(page):
    [end] = page.asks("to the (top|bottom)")
    page.do("scroll", target=page.the("textbox"), direction=end)
    page.submit()


def sign_agreement(page):
    """The form is disabled until the text has been scrolled through."""
    name, button = page.asks('the name "(.+)" then press "(.+)"|Click the cancel')
    if not name:
        page.submit(button="Cancel")
        return
    agreement, field = page.all("textbox")
    page.do("scroll", target=agreement, direction="bottom")
    page.submit((field, name), button=button)


def guess_number(page):
    low, high = map(int, page.asks(r"between (\d)-(\d)"))
    while low <= high:
        guess = (low + high) // 2
        page.submit((page.the("spinbutton"), str(guess)))
        if page.read(f"higher than {guess}"):
            low = guess + 1
        elif page.read(f"lower than {guess}"):
            high = guess - 1
        else:
            return


def terminal(page):
    """It listens for keys, and keeps its field empty."""
    [extension] = page.asks(r"extension (\.\S+)|no file extension")
    _run(page, "ls")
    listing = page.text.partition("ls\n")[2].partition("user$")[0].split()
    _run(page, "rm " + next(name for name in listing if re.sub(r"^[^.]*", "", name) == (extension or "")))


def _run(page, command):
    for key in (*command, "Enter"):
        page.press(key, page.the("textbox"))
