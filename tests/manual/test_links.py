"""What the manual points at is there."""

import re

import pytest

from tests.manual.pages import PAGES, blocks, prose, read, spans
from tests.support.installing import CHECKOUT

OUR_PATH = re.compile(r"(?<![\w/.-])(?:scripts|benchmarks|tests|deploy|examples|schema|\.ci)/[\w/.*@-]*")
# In a user's own project.
THEIR_PATHS = {"scripts/ci/"}


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def links(text):
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(text))


def broken_links(page, text):
    def is_there(path, anchor):
        target = (CHECKOUT / page).parent / path if path else CHECKOUT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in links(text) if not is_there(*link)]


def missing_files(text):
    code = "\n".join([*spans(text), *blocks(text, "sh")])
    paths = set(OUR_PATH.findall(re.sub(r"\S+::", "", code))) - THEIR_PATHS
    for names in re.findall(r"benchmarks/run((?: [a-z][a-z_]*)+)", code):
        paths |= {f"benchmarks/{name}.py" for name in names.split()}
    return sorted(path for path in paths if not any(CHECKOUT.glob(path)))


def named_tests(text):
    return re.findall(r"(?:tests/)?([\w/]+\.py)::(\w+)", text)


def missing_tests(text):
    def is_there(file, name):
        return file.exists() and f"def {name}(" in file.read_text()

    return [name for path, name in named_tests(text) if not is_there(CHECKOUT / "tests" / path, name)]


@pytest.mark.parametrize("page", PAGES)
def test_each_link_file_and_test_that_a_page_names_exists(page):
    text = read(page)
    assert broken_links(page, text) == []
    assert missing_files(text) == []
    assert missing_tests(text) == []


def test_the_security_page_names_its_tests():
    assert len(named_tests(read("SECURITY.md"))) > 100


def test_the_readme_links_every_page():
    linked = {path for path, _ in links(read("README.md"))}
    assert {page for page in PAGES if page.startswith("docs/")} - linked == set()


def test_what_is_not_there_is_noticed():
    text = "[a](cli.md#the-doctor) [b](#presets) [c](cli.md#the-nurse) [d](#resets) ![e](images/none.png)"
    assert broken_links("docs/policy.md", text) == [
        ("cli.md", "the-nurse"),
        ("", "resets"),
        ("images/none.png", ""),
    ]
    text = "`scripts/test`, `scripts/none`\n```sh\nbenchmarks/run effects none    # and a comment\n```\n"
    assert missing_files(text) == ["benchmarks/none.py", "scripts/none"]
    here = "manual/test_links.py"
    text = f"`{here}::test_what_is_not_there_is_noticed`, `{here}::test_what`, `manual/none.py::test_it`"
    assert missing_tests(text) == ["test_what", "test_it"]
