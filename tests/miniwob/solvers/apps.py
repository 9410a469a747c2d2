"""Small applications. Selectors from their HTML name their icons."""

import re

from tests.miniwob.solvers.pointing import best_offer
from tests.miniwob.solvers.widgets import pick_date, pick_suggestion


def email_inbox(page):
    sender, wish = page.asks("the email by (.+?) and (.+)")
    thread = page.labelled(sender)
    page.do("scroll", target=thread, direction="into_view")
    page.click(thread)
    if icon := re.search(r"the (\w+) icon", wish):
        page.click({"selector": f"#email .{icon[1]}"})
    elif reply := re.search('the text "(.+)"', wish):
        page.click({"text": "Reply"})
        page.type(page.the("textbox"), reply[1])
        page.click({"selector": "#send-reply"})
    else:
        page.click({"text": "Forward"})
        page.type(page.all("textbox")[0], *page.asks(r"that email to (.+)\."))
        page.click({"selector": "#send-forward"})


def search_engine(page):
    words, place = page.asks(r'enter "(.+?)".* the (\d+)\w\w search result')
    page.submit((page.the("textbox"), words), button="Search")
    number, index = divmod(int(place) - 1, 3)
    if number:
        page.click(page.the("link", str(number + 1)))
    page.click(page.all("link")[index])


def phone_book(page):
    name, detail = page.asks(r"Find (.+) in the contact book and click on their (\w+)")
    while not page.read(f'^heading "{name}"'):
        page.click(page.the("link", ">"))
    page.click(page.after(f"{detail.title()}:"))


def order_food(page):
    names, count, kind = page.asks(r"each item: (.+)|Order (\d) items that are (.+)")
    if names:
        dishes = names.split(", ")
    else:
        dishes = page.read(rf'^(?!img|heading)(.+)\n(?:img .*\n)*img "{kind}"')[:1] * int(count)
    for dish in dishes:
        page.click({"selector": f'.food-item:has-text("{dish}") .add'})
    page.submit(button="Order!")


def book_flight(page):
    wish, *places = page.asks("Book the (.+) one-way flight from: (.+) to: (.+) on ")
    for name, place in zip(("From:", "To:"), places, strict=True):
        town_or_code = rf"{re.escape(place)}.*|.*\({re.escape(place)}\)"
        pick_suggestion(page, page.the("textbox", name), place, town_or_code)
    pick_date(page, page.after("Departure Date"))
    page.submit(button="Search")
    page.click(best_offer(page, wish))
