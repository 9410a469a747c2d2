"""Tasks that are done by finding the right thing and clicking it."""

import re

from tests.miniwob.page import elements


def click_button(page):
    [name] = page.asks('the "(.+)" button')
    page.click(page.all("button", name)[0])


def click_link(page):
    [word] = page.asks('the link "(.+)"')
    page.click(page.all("link", word)[0])


def click_option(page):
    [name] = page.asks("Select (.+) and click")
    page.click(page.the("radio", name))
    page.submit()


def click_dialog_2(page):
    [label] = page.asks('labeled "(.+)"')
    page.click(page.the("button", "Close" if label == "x" else label))


def focus_text_2(page):
    [place] = page.asks(r"the (\d)\w\w input")
    page.click(page.all("textbox")[int(place) - 1])


def odd_or_even(page):
    rows = zip(page.read(r"^-?\d+$"), page.all("button", "Even"), page.all("button", "Odd"), strict=True)
    for number, *buttons in rows:
        page.click(buttons[int(number) % 2])
    page.submit()


def buy_ticket(page):
    [wish] = page.asks("with the (.+)")
    page.click(best_offer(page, wish))


def best_offer(page, wish):
    """The button of the cheapest, most expensive, shortest or longest journey."""
    buttons = [each for each in elements(page.text, "button") if "$" in each.name]
    if re.search("shortest|longest", wish):
        measures = [60 * int(hours) + int(minutes) for hours, minutes in page.read(r"(\d+)h (\d+)m")]
    else:
        measures = [int(each.name.partition("$")[2]) for each in buttons]
    best = min if re.search("shortest|cheapest", wish) else max
    return best(zip(measures, buttons, strict=True), key=lambda offer: offer[0])[1].target
