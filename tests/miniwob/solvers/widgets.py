"""Tasks with jQuery's widgets, which open, close and move."""

import calendar
import re

from tests.miniwob.page import elements

# Longer than the widgets' delays, and than any pause in their animations.
_AT_REST = {"settleQuietMs": 400, "settleTimeoutMs": 5000}


def click_tab_2(page):
    """Or the sections of an accordion, which have the same roles."""
    [word] = page.asks('the link "(.+)"')
    for number in range(1, len(page.all("tab")) + 1):
        page.click(page.all("tab")[number - 1], **_AT_REST)
        panel = {"role": "tabpanel", "name": f"#{number}"}
        page.wait_for(panel)
        if f">{word}</span>" in page.html(panel):
            page.click_any({"text": word})
            return


click_collapsible_2 = click_tab_2


def click_menu(page):
    """By keys: a click would choose an item, and there is no action that only hovers."""
    [path] = page.asks("Select (.+)")
    # The pointer was left over the menu, where it would open items.
    page.click({"text": f"Select {path}"}, **_AT_REST)
    above = []
    for name in path.split(">"):
        if above:
            page.press("ArrowRight")
        else:
            page.press("Home", {"role": "menu"})
        page.wait_for({"role": "menuitem", "name": name})
        items = [each.name for each in elements(page.text, "menuitem") if each.name not in above]
        for _ in range(items.index(name)):
            page.press("ArrowDown")
        above += items
    page.press("Enter")


def navigate_tree(page):
    [name] = page.asks('named "(.+)"')
    while not page.labelled(name):
        page.click_any({"selector": ".expandable-hitarea"})
    page.click(page.labelled(name))


def use_autocomplete(page):
    start, end = page.asks('starts with "(.+?)"(?: and ends with "(.+)")?')
    pick_suggestion(page, page.the("textbox"), start, f"{re.escape(start)}.*(?<={re.escape(end or '')})")
    page.submit()


def pick_suggestion(page, field, words, pattern):
    # If the list opened under the pointer, jQuery would choose that item, wherever a click then jumped to.
    page.click(field)
    page.type(field, words)
    page.wait_for({"role": "list"})
    page.click(page.labelled(pattern))


def choose_date(page):
    pick_date(page, page.the("textbox"))
    page.submit()


def pick_date(page, field):
    month, day, _ = map(int, page.asks(r"(\d+)/(\d+)/(\d+)"))
    page.click(field, **_AT_REST)
    page.wait_for({"text": "Prev"})
    [shown] = page.read(rf"({'|'.join(calendar.month_name[1:])}) \d{{4}}")
    ahead = month - list(calendar.month_name).index(shown)
    for _ in range(abs(ahead)):
        page.click({"text": "Next" if ahead > 0 else "Prev"})
    page.click(page.the("link", str(day)))
    page.wait_for({"text": "Prev"}, "hidden")


def use_slider(page):
    [wanted] = page.asks(r"Select (-?\d+)")
    page.click({"selector": "#slider"})
    while ahead := int(wanted) - int(page.read(r"^-?\d+$")[0]):
        page.press("ArrowRight" if ahead > 0 else "ArrowLeft", page.the("button", "icon: slider handle"))
    page.submit()


def use_spinner(page):
    [wanted] = page.asks(r"Select (-?\d+)")
    up, down = page.all("button", "")
    while ahead := int(wanted) - int(page.read(r"= (-?\d+)$")[0]):
        page.click(up if ahead > 0 else down)
    page.submit()
