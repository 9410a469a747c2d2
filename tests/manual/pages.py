"""The manual's pages, and the parts of their Markdown that the tests look at."""

import re

from tests.support.installing import CHECKOUT

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_ELSEWHERE = ("README.md", "SECURITY.md", "examples/README.md", "sdk-ts/README.md")

PAGES = [*_ELSEWHERE, *sorted(f"docs/{page.name}" for page in CHECKOUT.glob("docs/*.md"))]


def read(page):
    return (CHECKOUT / page).read_text()


def blocks(text, language):
    return [body for named, body in _FENCED.findall(text) if named == language]


def prose(text):
    return _FENCED.sub("", text)


def spans(text):
    """What stands between backticks, outside blocks."""
    return [span.replace("\n", " ").replace("\\|", "|") for span in re.findall(r"`([^`]+)`", prose(text))]


def section(text, heading):
    """With its subsections."""
    found = re.search(rf"^(#+) {re.escape(heading)}\n(.*?)(?=^(?!\1#)#+ |\Z)", text, re.MULTILINE | re.DOTALL)
    assert found, f"no section is called {heading}"
    return found[2]


def column(text, number):
    """That column's cells in every table, less the headers."""
    tables = re.findall(r"^\|[-|]+\n((?:\|.*\n?)+)", prose(text), re.MULTILINE)
    return [re.split(r"(?<!\\)\|", row)[1:-1][number] for table in tables for row in table.splitlines()]
